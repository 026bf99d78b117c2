"""Dual-task scheduling, as a task scheduler that stock MetaSchedule accepts."""

import dataclasses
import logging
import weakref
from collections.abc import Collection, Sequence
from typing import Any

from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule as ms

from loopcast.base.errors import ToolchainError
from loopcast.database.contents import UNMEASURED_SECONDS
from loopcast.database.stock import commit
from loopcast.formats.outcome import Outcome
from loopcast.search.allocation import Allocator, Share, policy_number, spent_share, turn_size
from loopcast.search.strategy import find_search, seconds_of
from loopcast.workloads.program import Program

_LOGGER = logging.getLogger("loopcast")
# A stock strategy gives nothing when all that it drew for a small batch was invalid.
_DRAWS = 4
# If this many trials fail before any works, the builder or runner is broken, so tuning stops.
_MOST_EARLY_FAILURES = 16


@dataclasses.dataclass(frozen=True)
class _Run:
    tasks: Sequence[ms.TuneContext]
    weights: Sequence[float]
    budget: int
    task_budget: int
    batch: int
    policy: str


@derived_object
class _Turns(ms.task_scheduler.PyTaskScheduler):
    """TVM's own loop, which builds, runs and calls back, with the allocator choosing the task."""

    def __init__(self, run: _Run) -> None:
        self.run = run
        self.searches = [find_search(task.search_strategy) for task in run.tasks]
        self.trials = [0] * len(run.tasks)
        self.failed: list[list[int]] = [[] for _ in run.tasks]  # By fingerprint.
        self.allocator: Allocator | None = None
        self.running: int | None = None
        self.first_fault = ""

    @property
    def failures_before_success(self) -> int:
        """The number of trials if all have failed, and otherwise 0."""
        return sum(self.trials) if sum(self.trials) == sum(map(len, self.failed)) else 0

    def _start(self) -> Allocator:
        """The searches exist only once TVM has called `pre_tuning`."""
        run = self.run
        prospects = [search.prospects() if search else [[0.0, 0.0]] for search in self.searches]
        shares = [
            Share(weight, sum(Program(task.mod).counts().operations.values()), len(arms))
            for task, weight, arms in zip(run.tasks, run.weights, prospects, strict=True)
        ]
        seed = sum(task.rand_state for task in run.tasks[:1])
        allocator = Allocator(run.policy, shares, run.budget, run.batch, seed)
        for number, arms in enumerate(prospects):
            allocator.offer(number, arms)
        return allocator

    def charge(
        self,
        number: int,
        candidates: Sequence[ms.MeasureCandidate],
        results: Sequence[ms.runner.RunnerResult],
    ) -> None:
        assert self.allocator
        search = self.searches[number]
        arms = search.pending_arms() if search else [0] * len(results)
        for arm, candidate, seconds in zip(arms, candidates, map(seconds_of, results), strict=True):
            self.allocator.charge(number, arm, seconds)
            if not seconds:
                self.failed[number].append(Program(candidate).fingerprint)
        self.trials[number] += len(results)

    def note_fault(self, message: str) -> None:
        self.first_fault = self.first_fault or message

    def _settle(self, allocator: Allocator, number: int) -> None:
        if self._outer().tasks_[number].is_terminated:
            allocator.close(number)
            return
        self.join_running_task(number)
        if search := self.searches[number]:
            allocator.offer(number, search.prospects())

    def next_task_id(self) -> int:
        allocator = self.allocator = self.allocator or self._start()
        if self.running is not None:
            self._settle(allocator, self.running)
        self.running = None
        if self.failures_before_success >= _MOST_EARLY_FAILURES:
            return -1
        spent = spent_share(sum(self.trials), self.run.budget, len(self.trials))
        while self.running is None and (turn := allocator.next_turn()):
            search = self.searches[turn.task]
            room = min(
                self.run.task_budget - self.trials[turn.task], self.run.budget - sum(self.trials)
            )
            # Another strategy proposes a whole batch, whatever the turn says.
            if room < (1 if search else self.run.batch):
                allocator.close(turn.task)
            elif search and not search.take_turn(min(turn.trials, room), spent, turn.restriction):
                allocator.close(turn.task, turn.restriction)
            else:
                self.running = turn.task
        return -1 if self.running is None else self.running


@derived_object
class _Charges(ms.measure_callback.PyMeasureCallback):
    """Sees every batch, even the last, which TVM joins by itself."""

    def __init__(self, turns: Any) -> None:
        self._turns = turns

    def apply(self, _scheduler: Any, task: int, candidates: Any, builds: Any, results: Any) -> None:
        self._turns.charge(task, candidates, results)
        faults = filter(None, (each.message for each in map(Outcome.from_tvm, builds, results)))
        self._turns.note_fault(next(faults, ""))


def _file_unmeasured(
    task: ms.TuneContext, failed: Collection[int], database: ms.Database, cost_model: Any
) -> None:
    """Gives a task with no time a record: the strategy's first choice that has not failed."""
    draws = _DRAWS + len(failed)
    task.pre_tuning(draws, 1, None, database, cost_model)
    batches = (task.generate_measure_candidates() or [] for _ in range(draws))
    fresh = (each for batch in batches for each in batch if Program(each).fingerprint not in failed)
    if choice := next(fresh, None):
        record = (choice.sch.trace, choice.args_info, UNMEASURED_SECONDS)
        commit(database, task.mod, task.target, [record])
    task.post_tuning()
    if failed or not choice:
        outcome = "gets an untried schedule" if choice else "stays as it is"
        _LOGGER.warning("No schedule of %s ran, so it %s.", task.task_name, outcome)


@derived_object
class TaskScheduler(ms.task_scheduler.PyTaskScheduler):
    """Gives trials to the tasks, and with `Search` to the mappings, that gain most from them.

    It never passes the budget. A task that gets no time still gets a record, marked unmeasured.
    `policy` may be "uniform" or "gta", for comparison.
    """

    def __init__(self, policy: str = "gain") -> None:
        policy_number(policy)
        self._policy = policy

    def next_task_id(self) -> int:
        return -1

    def tune(
        self,
        tasks: Sequence[ms.TuneContext],
        task_weights: Sequence[Any],
        max_trials_global: int,
        max_trials_per_task: int,
        num_trials_per_iter: int,
        builder: ms.Builder,
        runner: ms.Runner,
        measure_callbacks: Sequence[ms.MeasureCallback],
        database: ms.Database | None,
        cost_model: ms.CostModel | None,
    ) -> None:
        batch = min(num_trials_per_iter, turn_size(max_trials_global, len(tasks)))
        if not all(find_search(task.search_strategy) for task in tasks):
            batch = min(batch, max_trials_global // len(tasks), max_trials_per_task)
        weights = [float(weight) for weight in task_weights]
        run = _Run(
            tasks, weights, max_trials_global, max_trials_per_task, max(batch, 1), self._policy
        )
        turns = _Turns(run)
        limits = (max_trials_global, max_trials_per_task, run.batch)
        callbacks = [*measure_callbacks, _Charges(weakref.proxy(turns))]  # No cycle through C++.
        turns.tune(tasks, weights, *limits, builder, runner, callbacks, database, cost_model)
        if count := turns.failures_before_success:
            raise ToolchainError(f"All {count} trials failed. The first: {turns.first_fault}")
        for number, task in enumerate(tasks):
            if database is not None and turns.trials[number] == len(turns.failed[number]):
                _file_unmeasured(task, turns.failed[number], database, cost_model)
