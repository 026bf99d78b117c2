"""Turns a trace that C wrote into TVM's, and replays it."""

import functools
from typing import Any

import tvm
from tvm.s_tir import Schedule
from tvm.s_tir.schedule import Trace

from loopcast.tensorize.intrinsics import register_named

# The old axes' extents; then [bits of the old axes fused, divisor, extent] for each new one.
_Layout = tuple[tuple[int, ...], tuple[tuple[int, ...], ...]]


@functools.lru_cache(maxsize=1024)
def _index_map(layout: _Layout, dtype: str) -> str:
    extents, axes = layout

    def new_axis(old: tuple[Any, ...], sources: int, divisor: int, extent: int) -> Any:
        fused, size = 0, 1
        for position, (axis, own) in enumerate(zip(old, extents, strict=True)):
            if sources >> position & 1:
                fused, size = fused * own + axis, size * own
        return fused // divisor if divisor * extent >= size else fused // divisor % extent

    index_map = tvm.tirx.IndexMap.from_func(
        lambda *old: [new_axis(old, *axis) for axis in axes], ndim=len(extents), index_dtype=dtype
    )
    return str(tvm.ir.save_json(index_map))


def _index_dtype(module: tvm.IRModule, block: str) -> str:
    scratch = Schedule(module, debug_mask=0)
    return str(scratch.get(scratch.get_sblock(block, "main")).iter_vars[0].var.ty.dtype)


def apply_transcript(module: tvm.IRModule, block: str | None, trace: list[Any]) -> Schedule:
    """`block` is the contraction's, whose index type every index map must have."""
    schedule = Schedule(module, debug_mask=0, error_render_level="none")
    dtype = block and _index_dtype(module, block)
    for instruction in trace[0]:
        if instruction[0] in ("TransformBlockLayout", "TransformLayout"):
            extents, axes = instruction[2]
            instruction[2] = [_index_map((tuple(extents), tuple(map(tuple, axes))), dtype)]
        if instruction[0] == "TransformLayout":  # Of the first written buffer, with no padding.
            instruction[1] += instruction[2]
            instruction[2] = [0, 1, None, True]
    register_named(trace[0])
    Trace.apply_json_to_schedule(trace, schedule)
    return schedule
