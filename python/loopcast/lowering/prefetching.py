"""Has a tile ask for packed weights before they are needed.

In a model they come from memory. Several tiles use one stretch of them in turn: the first would
wait for all of it, while memory idles for the others. So each asks for its share of the next.
"""

from typing import Any, NamedTuple

import tvm
import tvm_ffi
from tvm import s_tir, sym, tirx

from loopcast.lowering.nests import substituted

_LINE_BYTES, _LEAST_DISTANCE_BYTES = 64, 4096
# A longer stretch would be out of the caches again before its turn.
_MOST_DISTANCE_BYTES = 1 << 20
_HINTS = (0, 2, 1)  # For reading, into L2, as data.


class _Loop(NamedTuple):
    loop: Any
    extent: int
    stride: int  # In bytes of the weights.


def prefetch(element: Any, offset: Any) -> Any:
    """Of what lies so many bytes on. Past the end, those are the next kernel's weights."""
    ahead = tirx.handle_add_byte_offset(tirx.address_of(element), offset)
    return tirx.call_intrin("void", "tirx.prefetch", ahead, *_HINTS)


def _path(statement: Any, packed: Any) -> list[Any] | None:
    """The loops around the block that reads the weights, and then that."""
    if isinstance(statement, tirx.For):
        inner = _path(statement.body, packed)
        return inner and [statement, *inner]
    if isinstance(statement, tirx.SeqStmt):
        return next(filter(None, (_path(each, packed) for each in statement.seq)), None)
    is_block = isinstance(statement, s_tir.SBlockRealize)
    reads = is_block and any(each.source.same_as(packed) for each in statement.block.reads)
    return [statement] if reads else None


def _offset(realize: Any, packed: Any) -> Any:
    """Of the first byte that the block reads."""
    block = realize.block
    values = dict(zip((each.var for each in block.iter_vars), realize.iter_values, strict=True))
    region = next(each.region for each in block.reads if each.source.same_as(packed))
    offset: Any = 0
    for side, size in zip(region, packed.ty.shape, strict=True):
        offset = offset * size + substituted(side.min, values)
    return offset * tvm.DataType(str(packed.ty.dtype)).itemsize


def _strides(loops: list[Any], offset: Any) -> list[_Loop]:
    def at(moved: Any) -> int:
        values = {e.loop_var: tirx.const(e is moved, str(e.loop_var.ty.dtype)) for e in loops}
        return int(sym.Analyzer().simplify(substituted(offset, values)))

    real = [each for each in loops if int(each.extent) > 1]
    return [_Loop(each, int(each.extent), at(each) - at(None)) for each in real]


def _requests(loops: list[_Loop], step: int, offset: Any) -> list[Any]:
    """The offsets to ask for, in each pass through the loops up to `step`."""

    def pinned(own: list[_Loop], base: Any = offset) -> Any:
        return substituted(base, {e.loop.loop_var: e.loop.min for e in own})

    step_bytes = loops[step].stride
    # From the inside out: the loops over a stretch, those that use it again, and the next one's.
    end = next((n + 1 for n in range(step, -1, -1) if not loops[n].stride), 0)
    start = next((n + 1 for n in range(end - 1, -1, -1) if loops[n].stride), 0)
    run, contiguous = step_bytes, list[_Loop]()
    for each in loops[end : step + 1][::-1]:
        if each.stride == run:
            run, contiguous = run * each.extent, [*contiguous, each]
    if not start or run > _MOST_DISTANCE_BYTES:
        lines = range(0, step_bytes, _LINE_BYTES)
        return [pinned(loops[step + 1 :]) + _LEAST_DISTANCE_BYTES + line for line in lines]
    user, users = 0, 1
    for each in loops[start:end]:
        user, users = user * each.extent + each.loop.loop_var, users * each.extent
    pace = -(-step_bytes // users)
    within = sum(each.loop.loop_var * (each.stride // step_bytes * pace) for each in contiguous)
    ahead = loops[start - 1].stride
    ahead *= -(-_LEAST_DISTANCE_BYTES // ahead)
    first = pinned(loops[step + 1 :] + contiguous) + ahead + user * (run // users) + within
    return [first + line for line in range(0, pace, _LINE_BYTES)]


def with_prefetching(function: tirx.PrimFunc, position: int) -> tirx.PrimFunc:
    """Of the packed parameter at `position`, if a tile with rows reads it."""
    packed = function.params[position]
    if (path := _path(function.body.block.body, packed)) is None:
        return function
    *around, realize = path
    units = {each.loop_var: each.min for each in around if int(each.extent) == 1}
    offset = substituted(_offset(realize, packed), units)
    loops = _strides(around, offset)
    rolled = [
        n for n, each in enumerate(loops) if each.loop.kind == tirx.ForKind.SERIAL and each.stride
    ]
    # With no rows it reads several streams at once, which is faster.
    if not rolled or all(each.stride for each in loops[rolled[-1] :]):
        return function
    origin = packed[tuple(0 for _ in packed.ty.shape)]
    requests = [
        tirx.Evaluate(prefetch(origin, each)) for each in _requests(loops, rolled[-1], offset)
    ]

    def step(loop: Any) -> Any:
        if not loop.loop_var.same_as(loops[rolled[-1]].loop.loop_var):
            return loop
        parts = (
            loop.loop_var,
            loop.min,
            loop.extent,
            loop.kind,
            tirx.SeqStmt([*requests, loop.body]),
        )
        return tirx.For(*parts, annotations=loop.annotations)

    return tvm_ffi.structural_map(function, (tirx.For, step))
