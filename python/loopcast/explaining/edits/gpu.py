"""Edits for a GPU."""

from collections.abc import Iterator

from loopcast.explaining.edits import common
from loopcast.explaining.edits.blocks import Block, Edit, Loop, listed

_THREADS = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
_BLOCKS = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
_BANKS = 32


def _first_bindings(block: Block) -> Iterator[Edit]:
    spatial = [loop for loop in block.loops if not loop.reduces]
    if not spatial:
        return
    order = [*spatial, *(loop for loop in block.loops if loop.reduces)]
    moves = [f"sch.reorder({listed(order)})"] if order != block.loops else []
    fused = f"sch.fuse({listed(spatial)})" if spatial[1:] else spatial[0]
    for threads in (64, 256, 1024):
        yield block.edit(
            "bind",
            f"Spread {listed(spatial)} over blocks of {threads} threads",
            *moves,
            f"outer, inner = sch.split({fused}, [None, {threads}])",
            "sch.bind(outer, 'blockIdx.x')",
            "sch.bind(inner, 'threadIdx.x')",
        )


def _spare(block: Block, axes: tuple[str, ...]) -> str | None:
    return next((axis for axis in axes if not block.marked(axis)), None)


def _further_bindings(block: Block, last: Loop) -> Iterator[Edit]:
    """New threads take threadIdx.x, so that a warp's elements lie side by side."""
    inside, grid_axis, thread_axis = (
        block.after(last),
        *map(_spare, [block] * 2, (_BLOCKS, _THREADS)),
    )
    displaced = [f"sch.bind({loop}, {thread_axis!r})" for loop in block.marked(_THREADS[0])]
    for place, loop in enumerate(inside):
        if loop.reduces or loop.mark:
            continue
        for count in [*loop.factors((2, 4, 8, 16, 32, 64, 128, 256)), loop.extent]:
            if thread_axis:
                yield block.edit(
                    "bind",
                    f"Give {count} steps of {loop} a thread each",
                    f"outer, inner = sch.split({loop}, [None, {count}])",
                    f"sch.reorder({listed(['inner', *inside[:place], 'outer'])})",
                    *displaced,
                    "sch.bind(inner, 'threadIdx.x')",
                )
            if grid_axis:
                yield block.edit(
                    "bind",
                    f"Spread {loop} over {count} times as many blocks",
                    f"outer, inner = sch.split({loop}, [{count}, None])",
                    f"sch.reorder({listed(['outer', *block.loops[: block.loops.index(loop)]])})",
                    f"sch.bind(outer, {grid_axis!r})",
                )


def _swaps(block: Block) -> Iterator[Edit]:
    for fastest in block.marked(_THREADS[0]):
        for other in block.nontrivial_loops:
            if other.mark in (*_THREADS[1:], *_BLOCKS):
                yield block.edit(
                    "bind",
                    f"Let neighbouring threads differ in {other}, and not in {fastest}",
                    f"sch.bind({fastest}, {other.mark!r})",
                    f"sch.bind({other}, 'threadIdx.x')",
                )


def _stagings(block: Block, last: Loop) -> Iterator[Edit]:
    """Stages an operand in shared memory, with a cooperative fetch."""
    threads = [loop for axis in reversed(_THREADS) for loop in block.marked(axis)]
    extents = listed(["None", *(str(loop.extent) for loop in threads)])
    binds = [f"sch.bind(rest[{i}], {loop.mark!r})" for i, loop in enumerate(threads, 1)]
    for operand in (each for each in block.operands if threads and each.scope == "global"):
        cache = f"cache = sch.cache_read(block, {operand.position}, 'shared')"
        for loop in (each for each in block.after(last) if each.reduces):
            depth = block.loops.index(loop) + 1
            splits = {
                f"{factor} steps of {loop}": [f"{loop}, _ = sch.split({loop}, [None, {factor}])"]
                for factor in loop.factors((8, 32))
            }
            for steps, split in {f"each {loop}": [], **splits}.items():
                yield block.edit(
                    "cache",
                    f"Stage {operand.name} in shared memory for {steps}",
                    *split,
                    cache,
                    f"sch.compute_at(cache, {loop})",
                    f"rest = sch.split(sch.fuse(*sch.get_loops(cache)[{depth}:]), [{extents}])",
                    *binds,
                )


def _paddings(block: Block) -> Iterator[Edit]:
    for operand in block.operands:
        if operand.scope.startswith("shared") and operand.rank > 1:
            producer = f"writes[0].source.name == {operand.name!r}"
            yield block.edit(
                "cache",
                f"Pad the rows of {operand.name}, so that a column lies in all banks",
                f"cache = next(b for b in sch.get_producers(block) if sch.get(b).{producer})",
                f"sch.storage_align(cache, 0, axis=-2, factor={_BANKS}, offset=1)",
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
