"""Small questions about Relax expressions."""

import threading
from collections.abc import Iterator, Sequence
from typing import Any

import tvm
from tvm import relax

from loopcast.base.terminal import escaped
from loopcast.formats.modules import nodes_of
from loopcast.workloads.sizes import Extent, extent_of

# Held while operators are imported or lowered. TVM's Python keeps its current block builder and
# its current operator's tag for the whole process, and not for each thread.
BUILDING = threading.RLock()


def bindings_of(function: relax.Function) -> Iterator[tuple[Any, Any]]:
    for block in function.body.blocks:
        for binding in block.bindings:
            yield binding.var, binding.value


def relax_functions(module: tvm.IRModule) -> list[tuple[tvm.ir.GlobalVar, relax.Function]]:
    return [pair for pair in module.functions_items() if isinstance(pair[1], relax.Function)]


def operator_of(value: Any) -> str:
    """As in "nn.conv2d"; empty for anything but a call of an operator."""
    is_call = isinstance(value, tvm.ir.Call) and isinstance(value.op, tvm.ir.Op)
    return str(value.op.name).removeprefix("relax.") if is_call else ""


def shape_of(value: Any) -> list[int] | None:
    """None unless it is a tensor whose sizes are all known."""
    shape = value.ty.shape if isinstance(value.ty, relax.TensorType) else None
    if not isinstance(shape, relax.ShapeExpr):
        return None
    is_known = all(isinstance(size, tvm.tirx.IntImm) for size in shape.values)
    return [size.value for size in shape.values] if is_known else None


def sizes_of(value: Any) -> list[Extent] | None:
    """As `shape_of`, but a size may also be in a range."""
    shape = value.ty.shape if isinstance(value.ty, relax.TensorType) else None
    sizes: Any = [*map(extent_of, shape.values)] if isinstance(shape, relax.ShapeExpr) else [None]
    return None if None in sizes else sizes


def is_constant(value: Any) -> bool:
    return isinstance(value, tvm.ir.GenericConst) and isinstance(value.ty, relax.TensorType)


def calls_of(module: tvm.IRModule) -> list[Any]:
    """In all its Relax functions, also within branches."""
    return [call for _, each in relax_functions(module) for call in nodes_of(each, tvm.ir.Call)]


def describe_node(position: int, operator: str, name: str, results: Sequence[str]) -> str:
    """`position` counts from 1."""
    return escaped(
        f"node {position} ({operator}, " + (f"'{name}')" if name else f"making '{results[0]}')")
    )
