"""Kernels that copy a tensor of integers, and raise an error if an element is out of its range."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import s_tir, tirx

from loopcast.graph.bindings import operator_of, relax_functions
from loopcast.graph.rewriting import tidied

_MARK = "loopcast.assertion"
_OPAQUE = 8  # TVM's pattern of a kernel that fuses with nothing.


def asserting(
    shape: Sequence[int | None],
    dtype: str,
    ranges: Sequence[tuple[int, int]],
    inside: bool,
    message: str,
) -> tirx.PrimFunc:
    """Elements take turns at the closed `ranges`. All must be `inside`, or else none."""
    sizes = [tirx.Var("size", "int64") if n is None else tirx.const(n, "int64") for n in shape]
    source, target = (tirx.decl_buffer(sizes, dtype, name) for name in ("values", "checked"))
    turn, limits, statements = tirx.Var("turn", "int64"), np.iinfo(dtype), []
    for place, (low, high) in enumerate(ranges):
        flat = turn * len(ranges) + place
        index = [flat // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes)]
        value = tirx.BufferLoad(source, index)
        low, high = (tirx.const(n, dtype) for n in (max(low, limits.min), min(high, limits.max)))
        holds = (
            tirx.all(low <= value, value <= high) if inside else tirx.any(value < low, high < value)
        )
        statements += [
            # The condition comes first, whatever TVM's Python calls its parameters.
            tirx.AssertStmt(holds, tvm.ir.StringImm("ValueError"), [tvm.ir.StringImm(message)]),
            tirx.BufferStore(target, value, index),
        ]
    bounds = tirx.const(0, "int64"), math.prod(sizes, start=tirx.const(1, "int64")) // len(ranges)
    body = tirx.For(turn, *bounds, tirx.ForKind.SERIAL, tirx.SeqStmt(statements))
    body = s_tir.SBlockRealize([], True, s_tir.SBlock([], [], [], "root", body))
    attributes = {_MARK: True, "tirx.is_scheduled": True, "op_pattern": _OPAQUE, "s_tir": True}
    return tirx.PrimFunc([source, target], body).with_attrs(attributes)


def is_assertion(module: tvm.IRModule, call: Any) -> bool:
    return operator_of(call) == "call_tir" and _MARK in module[call.args[0]].attrs


def without_assertions(module: tvm.IRModule) -> tvm.IRModule:
    """For a GPU, where the host would have to wait for each."""

    def skipped(call: Any) -> Any:
        return call.args[1].fields[0] if is_assertion(module, call) else call

    module = module.clone()
    for name, function in relax_functions(module):
        module[name] = tvm_ffi.structural_map(function, (tvm.ir.Call, skipped))
    return tidied(module)
