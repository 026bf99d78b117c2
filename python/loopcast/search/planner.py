"""The search of an algorithm: its plans, in the order in which src/algorithms ranks them."""

import math
import statistics
from collections.abc import Iterable
from typing import Any

import tvm
from tvm.target import Target

from loopcast.lowering.algorithms.programs import Plan, Plans
from loopcast.lowering.schedules import as_candidate, planned
from loopcast.search.searcher import ANY_ARM, Proposal
from loopcast.tensorize.records import INTRINSICS
from loopcast.workloads.program import Program

# Of the logarithm of a plan's time around its prediction, once another plan has set the scale.
_SPREAD = 0.05


def _mapping(plan: Plan, target: Target) -> dict[str, Any] | None:
    """None if the plan has no multiply-adds, or the target none of its vectors."""
    fitting = (
        each
        for each in INTRINSICS.values()
        if each.factors == ["float32"] * 2 and each.lanes == plan["lanes"] and each.runs_on(target)
    )
    if plan["algorithm"] == "boxes" or (intrinsic := next(fitting, None)) is None:
        return None
    rows = plan["rows"] if plan["rows"] > 1 else plan["run"]
    tile = [rows, plan["vectors"] * plan["lanes"]]
    return {
        "intrinsic": intrinsic.name,
        "rows": [],
        "lanes": [],
        "depth": [],
        "tile": tile,
        "plan": plan,
    }


class Planner:
    """It has one arm, and is used as a `Searcher` is."""

    def __init__(self, module: tvm.IRModule, target: Target, plans: Plans) -> None:
        self._module, self._target, self._plans = module, target, plans.ranked
        self._next, self._seen = 0, set[int]()
        self._errors: list[float] = []  # Logarithms of measured over predicted times.

    def exclude(self, fingerprints: Iterable[int]) -> None:
        self._seen.update(fingerprints)

    def prospects(self) -> list[list[float]]:
        if self._next == len(self._plans):
            return [[0.0, 0.0]]
        scale = math.exp(statistics.median(self._errors or [0]))
        return [[self._plans[self._next][1] * scale, _SPREAD]]

    def propose(self, count: int, spent: float | None = None, arm: int = ANY_ARM) -> list[Proposal]:
        proposals: list[Proposal] = []
        while len(proposals) < count and self._next < len(self._plans):
            plan, seconds = self._plans[self._next]
            schedule = planned(self._module, plan)
            if (fingerprint := Program(schedule).fingerprint) not in self._seen:
                self._seen.add(fingerprint)
                mapping = _mapping(plan, self._target)
                proposals.append(Proposal(self._next, as_candidate(schedule), seconds, 0, mapping))
            self._next += 1
        return proposals

    def tell(self, proposal: Proposal, seconds: float | None, timed_out: bool = False) -> None:
        if seconds:
            self._errors.append(math.log(seconds / proposal.predicted_seconds))

    def report(self) -> None:
        """It looks at no candidates but those that it proposes."""
