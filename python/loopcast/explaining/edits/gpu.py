"""Edits for a GPU."""

from collections.abc import Iterator

from loopcast.explaining.edits import common
from loopcast.explaining.edits.blocks import (
    BLOCK,
    CACHE,
    FUSED,
    INNER,
    LOOPS,
    OUTER,
    REST,
    UNUSED,
    Block,
    Loop,
    fuse,
    listed,
    split,
)
from loopcast.explaining.edits.steps import Edit, step

_THREADS = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
_BLOCKS = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
_BANKS = 32


def _first_bindings(block: Block) -> Iterator[Edit]:
    spatial = [loop for loop in block.loops if not loop.reduces]
    if not spatial:
        return
    order = [*spatial, *(loop for loop in block.loops if loop.reduces)]
    moves = [step("reorder", *order)] if order != block.loops else []
    fusing, fused = fuse(spatial)
    for threads in (64, 256, 1024):
        yield block.edit(
            "bind",
            f"Spread {listed(spatial)} over blocks of {threads} threads",
            *moves,
            *fusing,
            split(fused, threads),
            step("bind", OUTER, _BLOCKS[0]),
            step("bind", INNER, _THREADS[0]),
        )


def _spare(block: Block, axes: tuple[str, ...]) -> str | None:
    return next((axis for axis in axes if not block.marked(axis)), None)


def _further_bindings(block: Block, last: Loop) -> Iterator[Edit]:
    """New threads take threadIdx.x, so that a warp's elements lie side by side."""
    inside, grid_axis, thread_axis = (
        block.after(last),
        *map(_spare, [block] * 2, (_BLOCKS, _THREADS)),
    )
    displaced = [step("bind", loop, thread_axis) for loop in block.marked(_THREADS[0])]
    for place, loop in enumerate(inside):
        if loop.reduces or loop.mark:
            continue
        for count in [*loop.factors((2, 4, 8, 16, 32, 64, 128, 256)), loop.extent]:
            if thread_axis:
                yield block.edit(
                    "bind",
                    f"Give {count} steps of {loop} a thread each",
                    split(loop, count),
                    step("reorder", INNER, *inside[:place], OUTER),
                    *displaced,
                    step("bind", INNER, _THREADS[0]),
                )
            if grid_axis:
                yield block.edit(
                    "bind",
                    f"Spread {loop} over {count} times as many blocks",
                    step("split", loop, [count, None], into=(OUTER, INNER)),
                    step("reorder", OUTER, *block.loops[: block.loops.index(loop)]),
                    step("bind", OUTER, grid_axis),
                )


def _swaps(block: Block) -> Iterator[Edit]:
    for fastest in block.marked(_THREADS[0]):
        for other in block.nontrivial_loops:
            if other.mark in (*_THREADS[1:], *_BLOCKS):
                yield block.edit(
                    "bind",
                    f"Let neighbouring threads differ in {other}, and not in {fastest}",
                    step("bind", fastest, other.mark),
                    step("bind", other, _THREADS[0]),
                )


def _stagings(block: Block, last: Loop) -> Iterator[Edit]:
    """Stages an operand in shared memory, with a cooperative fetch."""
    threads = [loop for axis in reversed(_THREADS) for loop in block.marked(axis)]
    extents = [None, *(loop.extent for loop in threads)]
    binds = [step("bind", REST.item(i), loop.mark) for i, loop in enumerate(threads, 1)]
    for operand in (each for each in block.operands if threads and each.scope == "global"):
        cache = step("cache_read", BLOCK, operand.position, "shared", into=CACHE)
        for loop in (each for each in block.after(last) if each.reduces):
            depth = block.loops.index(loop) + 1
            splits = {
                f"{factor} steps of {loop}": [
                    step("split", loop, [None, factor], into=(loop, UNUSED))
                ]
                for factor in loop.factors((8, 32))
            }
            for part, splitting in {f"each {loop}": [], **splits}.items():
                yield block.edit(
                    "cache",
                    f"Stage {operand.name} in shared memory for {part}",
                    *splitting,
                    cache,
                    step("compute_at", CACHE, loop),
                    step("get_loops", CACHE, into=LOOPS),
                    step("fuse", LOOPS.items_from(depth), into=FUSED),
                    step("split", FUSED, extents, into=REST),
                    *binds,
                )


def _paddings(block: Block) -> Iterator[Edit]:
    for operand in block.operands:
        if operand.scope.startswith("shared") and operand.rank > 1 and operand.producer:
            yield block.edit(
                "cache",
                f"Pad the rows of {operand.name}, so that a column lies in all banks",
                step("get_sblock", operand.producer, into=CACHE),
                step("storage_align", CACHE, 0, axis=-2, factor=_BANKS, offset=1),
            )


def gpu_edits(block: Block) -> Iterator[Edit]:
    bound = [loop for loop in block.loops if loop.mark in (*_THREADS, *_BLOCKS)]
    if not bound:
        yield from _first_bindings(block)
        return
    yield from _swaps(block)
    yield from _further_bindings(block, bound[-1])
    yield from common.reorders(block)
    yield from common.splits(block)
    yield from common.unrolls(block)
    yield from common.sums(block, "local")
    yield from _stagings(block, bound[-1])
    yield from _paddings(block)
    yield from common.inlinings(block)
