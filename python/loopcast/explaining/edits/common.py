"""Edits that suit any device."""

from collections.abc import Iterator

from loopcast.explaining.edits.blocks import Block, Edit, Loop, listed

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
            line = f"sch.reorder({listed([*between, inner, outer])})"
            yield block.edit("reorder", f"Move {outer} inside {inner}", line)
            if between:
                line = f"sch.reorder({listed([inner, outer, *between])})"
                yield block.edit("reorder", f"Move {inner} outside {outer}", line)


def splits(block: Block) -> Iterator[Edit]:
    """Splits a loop and moves one part, to tile for registers or a cache.

    The inner part keeps the loop's annotation.
    """
    loops = _serial_loops(block)
    for place, loop in enumerate(loops):
        inside = [each for each in loops[place + 1 :] if each.mark != "vectorize"]
        starts = [start for start in range(place) if start == 0 or loops[start].reduces]
        mark = [f"sch.{loop.mark}(inner)"] if loop.mark and not loop.is_bound else []
        for factor in loop.factors(_TILES):
            split = f"outer, inner = sch.split({loop}, [None, {factor}])"
            for passed in filter(None, (inside, inside[:-1])):
                text = f"Split {loop} by {factor}, and move the {factor} inside {passed[-1]}"
                reorder = f"sch.reorder({listed([*passed, 'inner'])})"
                yield block.edit("split", text, split, reorder, *mark)
            for start in starts:
                text = f"Split {loop} by {factor}, and move the rest outside {loops[start]}"
                reorder = f"sch.reorder({listed(['outer', *loops[start:place]])})"
                yield block.edit("split", text, split, reorder, *mark)


def unrolls(block: Block) -> Iterator[Edit]:
    for loop in [each for each in _serial_loops(block) if not each.mark][-3:]:
        if loop.extent <= _LONGEST_UNROLLED:
            yield block.edit("unroll", f"Unroll {loop}", f"sch.unroll({loop})")
        for factor in loop.factors((4, 8)):
            split = f"outer, inner = sch.split({loop}, [None, {factor}])"
            yield block.edit("unroll", f"Unroll {loop} by {factor}", split, "sch.unroll(inner)")


def sums(block: Block, scope: str) -> Iterator[Edit]:
    """Edits that keep a reduction's accumulators in registers, or in a buffer of this `scope`."""
    first = next((loop for loop in block.loops if loop.reduces), None)
    if first is None:
        return
    text = f"Start the sums before {first}, and not in its first step"
    yield block.edit("decompose", text, f"sch.decompose_reduction(block, {first})")
    for loop in block.loops[: block.loops.index(first)][-2:]:
        yield block.edit(
            "cache",
            f"Keep the sums in a buffer of their own inside {loop}",
            f"cache = sch.cache_write(block, 0, {scope!r})",
            f"sch.reverse_compute_at(cache, {loop})",
        )


def inlinings(block: Block) -> Iterator[Edit]:
    head = f"block = sch.get_sblock({block.name!r})"
    for primitive, where in (("compute", "is read"), ("reverse_compute", "has its operand made")):
        lines = [head, f"sch.{primitive}_inline(block)"]
        yield Edit("inline", block.name, f"Compute it where it {where}", lines)
