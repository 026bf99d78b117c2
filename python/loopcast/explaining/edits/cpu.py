"""Edits for a CPU."""

from collections.abc import Iterator

from loopcast.explaining.edits import common
from loopcast.explaining.edits.blocks import Block, Edit, Loop, listed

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
        lines = [f"{old}, _ = sch.split({old}, [None, 1])" for old in marked if old != loop]
        inside = block.after(loop)
        where = ", innermost" if inside else ""
        if loop not in marked and loop.extent <= _MOST_REGISTERS * lanes:
            moves = [f"sch.reorder({listed([*inside, loop])})"] if inside else []
            steps = [*lines, *moves, f"sch.vectorize({loop})"]
            yield block.edit("vectorize", f"Vectorize {loop}{where}", *steps)
        for width in _widths(loop, lanes):
            moves = [f"sch.reorder({listed([*inside, 'inner'])})"] if inside else []
            split = f"outer, inner = sch.split({loop}, [None, {width}])"
            steps = [*lines, split, *moves, "sch.vectorize(inner)"]
            yield block.edit("vectorize", f"Vectorize {width} steps of {loop}{where}", *steps)


def _widenings(block: Block, lanes: int) -> Iterator[Edit]:
    """A vector that is too short takes more lanes from a loop around it."""
    if not block.loops or block.loops[-1].mark != "vectorize":
        return
    vector = block.loops[-1]
    for loop in [each for each in block.nontrivial_loops[:-1] if not (each.reduces or each.mark)][
        -3:
    ]:
        between = block.after(loop)[:-1]
        for factor in loop.factors([lanes // vector.extent or 2, 4 * lanes // vector.extent or 4]):
            yield block.edit(
                "vectorize",
                f"Widen the vectors of {vector} by {factor} steps of {loop}",
                f"outer, inner = sch.split({loop}, [None, {factor}])",
                *([f"sch.reorder({listed([*between, 'inner'])})"] if between else []),
                f"sch.vectorize(sch.fuse(inner, {vector}))",
            )


def _partial_sums(block: Block, lanes: int) -> Iterator[Edit]:
    if block.loops and (loop := block.loops[-1]).reduces:
        for width in _widths(loop, lanes):
            yield block.edit(
                "vectorize",
                f"Reduce {loop} in {width} lanes, and combine them afterwards",
                f"outer, inner = sch.split({loop}, [None, {width}])",
                "block = sch.rfactor(inner, factor_axis=-1)",
                "sch.vectorize(sch.get_loops(block)[-1])",
            )


def _parallelizations(block: Block) -> Iterator[Edit]:
    for count in range(1, min(len(block.loops), 3) + 1):
        outer = block.loops[:count]
        line = f"sch.parallel({f'sch.fuse({listed(outer)})' if count > 1 else outer[0]})"
        yield block.edit("parallel", f"Run {listed(outer)} in parallel", line)
    if block.marked("parallel"):
        return
    for place, loop in enumerate(block.loops[:4]):
        if place and not (loop.reduces or loop.mark):
            reorder = f"sch.reorder({listed([loop, *block.loops[:place]])})"
            text = f"Run {loop} in parallel, outermost"
            yield block.edit("parallel", text, reorder, f"sch.parallel({loop})")


def _packings(block: Block) -> Iterator[Edit]:
    for operand in block.operands:
        cache = f"cache = sch.cache_read(block, {operand.position}, 'global')"
        for loop in block.nontrivial_loops[:-1][:4]:
            text = f"Copy the part of {operand.name} that each {loop} needs"
            yield block.edit("cache", text, cache, f"sch.compute_at(cache, {loop})")
        if operand.rank > 1:
            axes = [f"a{axis}" for axis in range(operand.rank)]
            swap = f"lambda {listed(axes)}: ({listed([*axes[:-2], axes[-1], axes[-2]])})"
            line = f"sch.transform_layout(cache, ('write', 0), {swap})"
            yield block.edit("cache", f"Read a transposed copy of {operand.name}", cache, line)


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
