"""A kernel with ranges of sizes, as a task for each size of its pieces."""

import dataclasses
import functools
import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tvm
from tvm.target import Target

from loopcast.base.errors import InputError
from loopcast.base.native import library
from loopcast.engine.task import Demand, Task
from loopcast.engine.trial import Trial
from loopcast.formats.modules import parse_plan, plan_text_in
from loopcast.lowering.algorithms.programs import packing_of
from loopcast.lowering.marks import SHARES_PACKING, marked
from loopcast.lowering.piece_tables import Ladder
from loopcast.lowering.pieces import Axis, Pieces
from loopcast.workloads.sizes import Range, at, bounds_of
from loopcast.workloads.workload import Workload

Choice = tuple[int, ...]
Point = dict[str, int]

# Before any time is known, a piece is taken to cost as much again as so many steps of its axis.
_OVERHEAD_STEPS = 4
_SAMPLES = 64


def require_cpu(target: Target) -> None:
    if target.kind.name == "cuda":
        raise InputError("Ranges of sizes are only for CPUs. For a GPU, give each size.")


@functools.lru_cache(1 << 14)
def _cover(ladder: Ladder, extent: int) -> list[int]:
    return [*library.cover(ladder.sizes, ladder.costs, extent)]


def _expected_counts(axis: Axis) -> dict[int, float]:
    """How often each size runs in one call at the middle of the range.

    All orders of magnitude in it are as likely, and a gain counts by its share of that call.
    """
    ladder = Ladder(axis.sizes, tuple(float(n + _OVERHEAD_STEPS) for n in axis.sizes), False)
    low, high = limits = bounds_of(axis.extent)
    extents = np.geomspace(max(low, 1), high, _SAMPLES).round().astype(int).tolist()
    counts = np.array([_cover(ladder, each) for each in (*extents, limits.middle)])
    costs = counts @ ladder.costs
    means = (counts / costs[:, None]).mean(0) * costs[-1]
    return dict(zip(axis.sizes, np.maximum(means, 1 / _SAMPLES).tolist(), strict=True))


def piece_demands(
    name: str, pieces: Pieces, calls: float, approximate: bool, constants: Sequence[int] = ()
) -> dict[Choice, Demand]:
    """`constants` are positions among the whole kernel's arguments."""
    own = [place for place, each in enumerate(pieces.operands) if each.argument in constants]
    counts, demands = [*map(_expected_counts, pieces.axes)], {}
    for sizes in pieces.choices:
        function = pieces.program(sizes).with_attr("global_symbol", "main")
        if own and pieces.choices[1:]:
            function = function.with_attr(SHARES_PACKING, 1)
        module = marked(tvm.IRModule({"main": function}), approximate, own)
        workload = Workload(f"{name} at {'x'.join(map(str, sizes))}", module)
        share = math.prod(each[size] for each, size in zip(counts, sizes, strict=True))
        demands[sizes] = Demand.to_link(workload, calls * share)
    return demands


def _layout(choice: Trial) -> Any:
    """Of its packed constant, if it has one."""
    if (position := choice.kernel.packed) is None:
        return None
    if plan := plan_text_in(choice.steps[0]):
        return position, packing_of(parse_plan(plan))
    factors = (choice.mapping or {}).get("factors", ())
    layouts = [each["layout"] for each in factors if each["site"] == "compiled"]
    return position, choice.kernel.signature[position][0], layouts or choice


@dataclasses.dataclass(frozen=True)
class Plan:
    """The sizes that a library runs, and their programs in the order of its table."""

    pieces: Pieces
    ladders: list[Ladder]
    programs: list[Trial]

    def uses(self, point: Point) -> set[Any]:
        """The pieces of one call: along each axis a size, and whether it runs past the end."""
        along = []
        for axis, ladder in zip(self.pieces.axes, self.ladders, strict=True):
            extent = at(axis.extent, point)
            pairs = zip(ladder.sizes, _cover(ladder, extent), strict=True)
            used = [(size, count) for size, count in pairs if count]
            is_padded = sum(size * count for size, count in used) > extent
            along.append([(size, is_padded and size == used[0][0]) for size, _ in used])
        return {*itertools.product(*along)}


def plan_of(pieces: Pieces, tasks: Mapping[Choice, Task]) -> Plan | None:
    """It leaves out a size that has no program, or needs another copy of the weights.

    None if that leaves an axis with no size.
    """
    chosen = {sizes: task.choice for sizes, task in tasks.items() if task.choice}
    shared = _layout(chosen[max(chosen)]) if chosen else None
    kept = [[*each.sizes] for each in pieces.axes]
    while unfit := [
        each
        for each in itertools.product(*kept)
        if each not in chosen or _layout(chosen[each]) != shared
    ]:
        axis = max(range(len(kept)), key=lambda each: len(kept[each]))
        kept[axis].remove(unfit[0][axis])
    if not all(kept):
        return None

    # Times from different turns drift apart with the machine, while predictions keep their ratios.
    has_all = all(each.predicted_seconds for each in chosen.values())
    seconds = {
        sizes: each.predicted_seconds or 0 if has_all else tasks[sizes].expected_seconds
        for sizes, each in chosen.items()
    }

    def cost(axis: int, size: int) -> float:
        others = (each for each in itertools.product(*kept) if each[axis] == size)
        return statistics.geometric_mean(seconds[each] for each in others)

    ladders = [
        Ladder((*sizes,), tuple(cost(place, size) for size in sizes), axis.is_summed)
        for place, (axis, sizes) in enumerate(zip(pieces.axes, kept, strict=True))
    ]
    return Plan(pieces, ladders, [chosen[each] for each in itertools.product(*kept)])


def points_to_check(
    ranges: Mapping[str, Range], plans: Sequence[Plan], earlier: Sequence[Point] = ()
) -> list[Point]:
    """Both ends, an odd size, and a few more at which every program runs, whole and padded.

    The `earlier` ones stay, as their references are at hand.
    """

    def point(size: int, shift: int = 0) -> Point:
        """Unequal sizes show if one is taken for another."""
        return {name: each.clamp(size + shift * n) for n, (name, each) in enumerate(ranges.items())}

    lowest, highest = point(0), {name: each.high for name, each in ranges.items()}
    odd = {
        name: each.clamp(each.middle + 2 * n + 2) for n, (name, each) in enumerate(ranges.items())
    }
    # Past twice the largest piece, a longer axis brings no new mixture of pieces.
    largest = max((each.sizes[-1] for plan in plans for each in plan.ladders), default=0)
    candidates = [
        each
        for size in range(2 * largest + 2)
        for each in (
            point(size, 1),
            *(lowest | {name: min(own.low + size, own.high)} for name, own in ranges.items()),
        )
    ]
    points = [*{str(each): each for each in (lowest, highest, odd, *earlier)}.values()]
    uses = [
        {(n, use) for n, plan in enumerate(plans) for use in plan.uses(each)}
        for each in points + candidates
    ]
    left = set().union(*uses) - set().union(*uses[: len(points)])
    options = [*zip(candidates, uses[len(points) :], strict=True)]
    while left:
        best, own = max(options, key=lambda each: len(each[1] & left))
        points.append(best)
        left -= own
    return points
