"""Edits that suit any device."""

from collections.abc import Iterator

from loopcast.explaining.edits.blocks import BLOCK, CACHE, INNER, OUTER, Block, Loop, split
from loopcast.explaining.edits.steps import Edit, step

# Only this many innermost loops are edited, as outer ones seldom decide the time.
_MOST_LOOPS = 8
_TILES = (2, 3, 4, 6, 7, 8, 16, 32, 64, 128)
_LONGEST_UNROLLED = 16


def _serial_loops(block: Block) -> list[Loop]:
    """The innermost loops that lie within every parallel or thread-bound loop."""
    loops: list[Loop] = []
    for loop in block.nontrivial_loops:
        is_spread = loop.mark == "parallel" or (loop.is_bound and "Idx" in loop.mark)
        loops = [] if is_spread else [*loops, loop]
    return loops[-_MOST_LOOPS:]


def reorders(block: Block) -> Iterator[Edit]:
    loops = [loop for loop in _serial_loops(block) if loop.mark != "vectorize"]
    for first, outer in enumerate(loops):
        for last, inner in enumerate(loops[first + 1 :], first + 1):
            between = loops[first + 1 : last]
            reorder = step("reorder", *between, inner, outer)
            yield block.edit("reorder", f"Move {outer} inside {inner}", reorder)
            if between:
                reorder = step("reorder", inner, outer, *between)
                yield block.edit("reorder", f"Move {inner} outside {outer}", reorder)


def splits(block: Block) -> Iterator[Edit]:
    """Splits a loop and moves one part, to tile for registers or a cache.

    The inner part keeps the loop's annotation.
    """
    loops = _serial_loops(block)
    for place, loop in enumerate(loops):
        inside = [each for each in loops[place + 1 :] if each.mark != "vectorize"]
        starts = [start for start in range(place) if start == 0 or loops[start].reduces]
        mark = [step(loop.mark, INNER)] if loop.mark and not loop.is_bound else []
        for factor in loop.factors(_TILES):
            for passed in filter(None, (inside, inside[:-1])):
                text = f"Split {loop} by {factor}, and move the {factor} inside {passed[-1]}"
                reorder = step("reorder", *passed, INNER)
                yield block.edit("split", text, split(loop, factor), reorder, *mark)
            for start in starts:
                text = f"Split {loop} by {factor}, and move the rest outside {loops[start]}"
                reorder = step("reorder", OUTER, *loops[start:place])
                yield block.edit("split", text, split(loop, factor), reorder, *mark)


def unrolls(block: Block) -> Iterator[Edit]:
    for loop in [each for each in _serial_loops(block) if not each.mark][-3:]:
        if loop.extent <= _LONGEST_UNROLLED:
            yield block.edit("unroll", f"Unroll {loop}", step("unroll", loop))
        for factor in loop.factors((4, 8)):
            steps = split(loop, factor), step("unroll", INNER)
            yield block.edit("unroll", f"Unroll {loop} by {factor}", *steps)


def sums(block: Block, scope: str) -> Iterator[Edit]:
    """Edits that keep a reduction's accumulators in registers, or in a buffer of this `scope`."""
    first = next((loop for loop in block.loops if loop.reduces), None)
    if first is None:
        return
    text = f"Start the sums before {first}, and not in its first step"
    yield block.edit("decompose", text, step("decompose_reduction", BLOCK, first))
    for loop in block.loops[: block.loops.index(first)][-2:]:
        yield block.edit(
            "cache",
            f"Keep the sums in a buffer of their own inside {loop}",
            step("cache_write", BLOCK, 0, scope, into=CACHE),
            step("reverse_compute_at", CACHE, loop),
        )


def inlinings(block: Block) -> Iterator[Edit]:
    head = step("get_sblock", block.name, into=BLOCK)
    for primitive, where in (("compute", "is read"), ("reverse_compute", "has its operand made")):
        steps = [head, step(f"{primitive}_inline", BLOCK)]
        yield Edit("inline", block.name, f"Compute it where it {where}", steps)
