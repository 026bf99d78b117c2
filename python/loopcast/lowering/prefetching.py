"""Has a tile ask for its packed weights before it needs them.

In a model they come from memory. A tile of a few rows multiplies for about as long as it would
wait for them, and the CPU's own prefetcher overlaps the two only in part.
"""

from typing import Any

import tvm_ffi
from tvm import s_tir, tirx

from loopcast.formats.modules import nodes_of
from loopcast.lowering.nests import substituted

# A page ahead, for reading, into L2, as data.
_DISTANCE_BYTES, _HINTS = 4096, (0, 2, 1)


def _prefetch(loop: Any, packed: Any) -> Any:
    """For one step of a sum, around a tile that has rows; else None."""
    inner, statement = [], loop.body
    while isinstance(statement, tirx.For):
        inner.append(statement.loop_var)
        statement = statement.body
    if not isinstance(statement, s_tir.SBlockRealize):
        return None
    block = statement.block
    region = next((each.region for each in block.reads if each.source.same_as(packed)), None)
    values = dict(zip((each.var for each in block.iter_vars), statement.iter_values, strict=True))
    summed = [values[e.var] for e in block.iter_vars if e.iter_type == tirx.IterVar.CommReduce]
    if region is None or loop.loop_var not in (steps := _variables(summed)) or steps & {*inner}:
        return None
    indices = [substituted(each.min, values) for each in region]
    if {*inner} <= _variables(indices):  # With no rows it reads several streams, which is faster.
        return None
    zeros = {each: tirx.const(0, str(each.ty.dtype)) for each in inner}
    start = tirx.address_of(tirx.BufferLoad(packed, [substituted(each, zeros) for each in indices]))
    ahead = tirx.handle_add_byte_offset(start, _DISTANCE_BYTES)
    return tirx.Evaluate(tirx.call_intrin("void", "tirx.prefetch", ahead, *_HINTS))


def _variables(expressions: list[Any]) -> set[Any]:
    return {variable for each in expressions for variable in tirx.analysis.undefined_vars(each)}


def has_dots(function: tirx.PrimFunc) -> bool:
    """Integer dot products are so fast that any tile of them is like one of a few rows."""
    return any("loopcast.dot" in each.annotations for each in nodes_of(function, s_tir.SBlock))


def with_prefetching(function: tirx.PrimFunc, position: int) -> tirx.PrimFunc:
    """Of the packed parameter at `position`."""

    def step(loop: Any) -> Any:
        if (prefetch := _prefetch(loop, function.params[position])) is None:
            return loop
        parts = loop.loop_var, loop.min, loop.extent, loop.kind, tirx.SeqStmt([prefetch, loop.body])
        return tirx.For(*parts, annotations=loop.annotations)

    return tvm_ffi.structural_map(function, (tirx.For, step))
