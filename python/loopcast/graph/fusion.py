"""Fusion past one contraction, where an algorithm takes the whole and is predicted to gain.

- Attention, with the transposes around it.
- A depthwise convolution, with the pointwise ones before and after it.
- A convolution, with the concatenation or the shuffle that makes its image.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import tvm
from tvm import tirx
from tvm.target import Target

from loopcast.graph.bindings import is_constant, relax_functions
from loopcast.graph.merging import Flow, Merged, Step, merged, with_merged
from loopcast.graph.rewriting import tidied
from loopcast.lowering.algorithms.programs import Algorithms, Plans, plans_for, problem_of
from loopcast.lowering.algorithms.stages import Problem
from loopcast.lowering.algorithms.vectors import moves_vectors
from loopcast.targets.devices import uncalibrated

_PRODUCT, _SOFTMAX = (tirx.Add,), (tirx.Max, tirx.Add)
# Element-wise steps that may stand between two sums, or before or after them.
_MOST_BETWEEN = 3


class _Fuser:
    def __init__(self, flow: Flow, target: Target, algorithms: Algorithms) -> None:
        self._flow, self._where = flow, (target, algorithms)
        self._order = {variable: n for n, variable in enumerate(flow.steps)}
        self._taken: set[Any] = set()
        self._known: dict[object, tuple[Problem | None, Plans | None]] = {}
        self.groups: list[Merged] = []

    def _merged(self, steps: Sequence[Step]) -> Merged:
        distinct = {each.variable: each for each in steps}.values()
        return merged(sorted(distinct, key=lambda each: self._order[each.variable]), self._flow)

    def _judged(self, steps: Sequence[Step]) -> tuple[Problem | None, Plans | None]:
        """A model repeats most of its groups."""
        places: dict[Any, int] = {}
        values = (value for each in steps for value in (*each.operands, each.variable))
        wiring = [
            (is_constant(e), self._flow.is_result(e), places.setdefault(e, len(places)))
            for e in values
        ]
        if (key := (*(each.name for each in steps), *wiring)) not in self._known:
            group = self._merged(steps)
            problem = problem_of(group.function, group.constants)
            self._known[key] = problem, plans_for(problem, *self._where)
        return self._known[key]

    def _plans(self, steps: Sequence[Step], algorithm: str) -> Plans | None:
        problem, plans = self._judged(steps)
        return plans if problem and problem.algorithm == algorithm else None

    def _take(self, steps: Sequence[Step]) -> None:
        self._taken.update(each.variable for each in steps)
        self.groups += [self._merged(steps)] if steps[1:] else []

    def _is_free(self, step: Step | None) -> bool:
        return step is not None and step.variable not in self._taken

    def _back(self, step: Step, sums: tuple[type, ...], room: int = _MOST_BETWEEN) -> list[Step]:
        """The steps from one with such sums to just before this, if nothing else uses them."""
        for each in self._flow.producers(step):
            if not (self._is_free(each) and self._flow.only_user(each)):
                continue
            if each.sums == sums:
                return [each]
            if room and not each.sums and (earlier := self._back(each, sums, room - 1)):
                return [*earlier, each]
        return []

    def _forth(self, step: Step) -> list[Step]:
        """The free steps that it alone flows through, up to the first with a sum."""
        steps: list[Step] = []
        while len(steps) <= _MOST_BETWEEN and not (steps and step.sums):
            if (user := self._flow.only_user(step)) is None or not self._is_free(user):
                break
            steps.append(step := user)
        return steps

    def _feeders(self, steps: Sequence[Step]) -> list[Step]:
        """The element-wise steps that make their operands, and that nothing else needs."""
        inside = {each.variable for each in steps}
        producers = {p.variable: p for each in steps for p in self._flow.producers(each)}
        return [
            each
            for each in producers.values()
            if not (each.sums or each.variable in inside)
            and self._is_free(each)
            and all(user and user.variable in inside for user in self._flow.users(each))
        ]

    def _fed(self, steps: list[Step], accepts: Callable[[Problem], bool]) -> list[Step]:
        """With the feeders that leave a problem which is accepted."""

        def fits(more: list[Step]) -> bool:
            problem = self._judged(steps + more)[0]
            return problem is not None and accepts(problem)

        for _ in range(_MOST_BETWEEN):
            feeders = self._feeders(steps)
            for more in [feeders] if feeders and fits(feeders) else ([each] for each in feeders):
                steps = steps + more if fits(more) else steps
        return steps

    def attention(self, softmax: Step) -> None:
        before, after = self._back(softmax, _PRODUCT), self._forth(softmax)
        if not (before and after and after[-1].sums == _PRODUCT):
            return
        steps = [*before, softmax, *after]
        if (plans := self._plans(steps, "attention")) and plans.gain > 1:
            # Keys are gathered one by one, so what makes them must be simple.
            steps = self._fed(steps, lambda problem: len(problem.ports["key"].loads) <= 2)
            for each in itertools.takewhile(lambda each: not each.sums, self._forth(after[-1])):
                if not self._plans([*steps, each], "attention"):
                    break
                steps.append(each)
            self._take(steps)

    def separable(self, depthwise: Step) -> None:
        if not self._plans([depthwise], "separable"):
            return
        before = self._back(depthwise, _PRODUCT)
        after = self._forth(depthwise)
        after = after if after and after[-1].sums == _PRODUCT else []
        # What each saves against its kernels apart, of which the depthwise one has its algorithm.
        savings = [(0.0, [depthwise])]
        for steps in ([*before, depthwise, *after], [*before, depthwise], [depthwise, *after]):
            if steps[1:] and (plans := self._plans(steps, "separable")):
                savings.append((plans.plain_seconds - plans.ranked[0][1], steps))
        self._take(max(savings, key=lambda each: each[0])[1])

    def convolution(self, step: Step) -> None:
        plans = self._plans([step], "winograd")
        if plans and plans.gain > 1:
            lanes = plans.ranked[0][0]["lanes"]
            self._take(self._fed([step], lambda each: moves_vectors(each.ports["image"], lanes)))

    def fuse(self) -> None:
        rules = (_SOFTMAX, self.attention), (_PRODUCT, self.separable), (_PRODUCT, self.convolution)
        for (sums, rule), step in itertools.product(rules, self._flow.steps.values()):
            if step.sums == sums and self._is_free(step):
                rule(step)


def with_algorithms(module: tvm.IRModule, target: Target, algorithms: Algorithms) -> tvm.IRModule:
    # A model's kernels must not change with a reading, or its folder's records would not fit them.
    algorithms = algorithms._replace(device=uncalibrated(algorithms.device))
    for name, function in relax_functions(module) if target.kind.name == "llvm" else ():
        fuser = _Fuser(Flow(module, function), target, algorithms)
        fuser.fuse()
        module = tidied(with_merged(module, name, fuser.groups)) if fuser.groups else module
    return module
