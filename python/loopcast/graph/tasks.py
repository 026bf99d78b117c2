"""A prepared model's distinct kernels."""

import dataclasses
from typing import Any, NamedTuple

import tvm
from tvm import relax, tirx

from loopcast.formats.modules import as_main, identity_of
from loopcast.graph.bindings import is_constant, operator_of, relax_functions
from loopcast.lowering.marks import marked
from loopcast.workloads.workload import Workload


class Callee(NamedTuple):
    """A TIR function, and the positions at which a call gives it constants."""

    name: str
    constants: tuple[int, ...]


@dataclasses.dataclass
class ModelKernel:
    """`obstacle` says why it is not to be tuned."""

    workload: Workload
    obstacle: str | None
    calls: int = 0
    callees: list[Callee] = dataclasses.field(default_factory=list)


def kernel_of(module: tvm.IRModule, call: Any) -> tvm.IRModule | None:
    """What a Relax call runs, as a workload; None if that is no TIR function."""
    function = module[call.args[0]] if operator_of(call) == "call_tir" else None
    return (
        as_main(function, call.args[0].name_hint) if isinstance(function, tirx.PrimFunc) else None
    )


def callee_of(call: Any) -> Callee:
    constants = tuple(i for i, each in enumerate(call.args[1].fields) if is_constant(each))
    return Callee(str(call.args[0].name_hint), constants)


def _obstacle(function: tirx.PrimFunc) -> str | None:
    if function.attrs.get("tirx.is_scheduled"):
        return "it is scheduled already"
    is_view = relax.analysis.has_reshape_pattern(function)
    return "it only reshapes, which needs no kernel" if is_view else None


def extract_kernels(module: tvm.IRModule, approximate: bool) -> list[ModelKernel]:
    """In the order of their first calls."""
    kernels: dict[object, ModelKernel] = {}
    known: dict[Callee, ModelKernel] = {}

    def count(call: Any) -> None:
        if (function := kernel_of(module, call)) is None:
            return
        if (callee := callee_of(call)) not in known:
            own = marked(function, approximate, callee.constants)
            fresh = ModelKernel(Workload(callee.name, own), _obstacle(function["main"]))
            known[callee] = kernels.setdefault(identity_of(own), fresh)
            known[callee].callees.append(callee)
        known[callee].calls += 1

    for _, function in relax_functions(module):
        relax.analysis.post_order_visit(function, count)
    return [*kernels.values()]
