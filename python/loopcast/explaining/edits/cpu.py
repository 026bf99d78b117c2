"""Edits for a CPU."""

from collections.abc import Iterator

from loopcast.explaining.edits import common
from loopcast.explaining.edits.blocks import (
    BLOCK,
    CACHE,
    FUSED,
    INNER,
    LOOPS,
    UNUSED,
    Block,
    Loop,
    fuse,
    listed,
    split,
)
from loopcast.explaining.edits.steps import Edit, step

# A vector of more registers than this leaves none for the other operands.
_MOST_REGISTERS = 8


def _widths(loop: Loop, lanes: int) -> list[int]:
    """Vector widths to try. They are powers of two, since LLVM splits other wide vectors."""
    wanted = [2**power for power in range(1, 10) if lanes <= 4 * 2**power]
    return loop.factors(each for each in wanted if each <= _MOST_REGISTERS * lanes)


def _vectorizations(block: Block, lanes: int) -> Iterator[Edit]:
    # Splitting by 1 is the only way to take `vectorize` off a loop.
    marked = block.marked("vectorize")
    for loop in [each for each in block.nontrivial_loops if not each.reduces][-4:]:
        if loop.mark == "parallel":
            continue
        first = [step("split", old, [None, 1], into=(old, UNUSED)) for old in marked if old != loop]
        inside = block.after(loop)
        where = ", innermost" if inside else ""
        if loop not in marked and loop.extent <= _MOST_REGISTERS * lanes:
            moves = [step("reorder", *inside, loop)] if inside else []
            steps = [*first, *moves, step("vectorize", loop)]
            yield block.edit("vectorize", f"Vectorize {loop}{where}", *steps)
        for width in _widths(loop, lanes):
            moves = [step("reorder", *inside, INNER)] if inside else []
            steps = [*first, split(loop, width), *moves, step("vectorize", INNER)]
            yield block.edit("vectorize", f"Vectorize {width} steps of {loop}{where}", *steps)


def _widenings(block: Block, lanes: int) -> Iterator[Edit]:
    """A vector that is too short takes more lanes from a loop around it."""
    if not block.loops or block.loops[-1].mark != "vectorize":
        return
    vector = block.loops[-1]
    free = [each for each in block.nontrivial_loops[:-1] if not (each.reduces or each.mark)]
    for loop in free[-3:]:
        between = block.after(loop)[:-1]
        for factor in loop.factors([lanes // vector.extent or 2, 4 * lanes // vector.extent or 4]):
            yield block.edit(
                "vectorize",
                f"Widen the vectors of {vector} by {factor} steps of {loop}",
                split(loop, factor),
                *([step("reorder", *between, INNER)] if between else []),
                step("fuse", INNER, vector, into=FUSED),
                step("vectorize", FUSED),
            )


def _partial_sums(block: Block, lanes: int) -> Iterator[Edit]:
    if block.loops and (loop := block.loops[-1]).reduces:
        for width in _widths(loop, lanes):
            yield block.edit(
                "vectorize",
                f"Reduce {loop} in {width} lanes, and combine them afterwards",
                split(loop, width),
                step("rfactor", INNER, factor_axis=-1, into=BLOCK),
                step("get_loops", BLOCK, into=LOOPS),
                step("vectorize", LOOPS.item(-1)),
            )


def _parallelizations(block: Block) -> Iterator[Edit]:
    for count in range(1, min(len(block.loops), 3) + 1):
        steps, fused = fuse(outer := block.loops[:count])
        text = f"Run {listed(outer)} in parallel"
        yield block.edit("parallel", text, *steps, step("parallel", fused))
    if block.marked("parallel"):
        return
    for place, loop in enumerate(block.loops[:4]):
        if place and not (loop.reduces or loop.mark):
            reorder = step("reorder", loop, *block.loops[:place])
            text = f"Run {loop} in parallel, outermost"
            yield block.edit("parallel", text, reorder, step("parallel", loop))


def _packings(block: Block) -> Iterator[Edit]:
    for operand in block.operands:
        cache = step("cache_read", BLOCK, operand.position, "global", into=CACHE)
        for loop in block.nontrivial_loops[:-1][:4]:
            text = f"Copy the part of {operand.name} that each {loop} needs"
            yield block.edit("cache", text, cache, step("compute_at", CACHE, loop))
        if (rank := operand.rank) > 1:
            swap = {"permutation": [*range(rank - 2), rank - 1, rank - 2]}
            transpose = step("transform_layout", CACHE, {"tuple": ["write", 0]}, swap)
            yield block.edit("cache", f"Read a transposed copy of {operand.name}", cache, transpose)


def cpu_edits(block: Block, vector_bytes: int, threads: int) -> Iterator[Edit]:
    lanes = vector_bytes // block.element_bytes
    yield from common.reorders(block)
    yield from _vectorizations(block, lanes)
    yield from _widenings(block, lanes)
    yield from _partial_sums(block, lanes)
    yield from _parallelizations(block) if threads > 1 else ()
    yield from common.splits(block)
    yield from common.unrolls(block)
    yield from common.sums(block, "global")
    yield from _packings(block)
    yield from common.inlinings(block)
