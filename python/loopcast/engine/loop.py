"""Tasks under one budget."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from time import monotonic

from loopcast.base.progress import duration
from loopcast.engine.bundled import BundledTask, write_round
from loopcast.engine.cache import KernelCache
from loopcast.engine.history import History
from loopcast.engine.parallel import map_in_threads
from loopcast.engine.run import Run
from loopcast.engine.task import HOPELESS_TRIALS, Demand, Task
from loopcast.engine.trial import Trial
from loopcast.measure.trial_log import TrialLog
from loopcast.search.allocation import Allocator, Share, Turn, spent_share
from loopcast.search.searcher import batch_size

# With no limit given.
_LONE_TRIALS, _TRIALS_A_TASK = 32, 8
# A turn is idle if it is expected to save less of the whole time. Its trials may still find leads.
_LEAST_GAIN, _MOST_IDLE_TURNS = 5e-4, 3
_UNLIMITED = 2**40
# The last publishing also times the result, and the machine may be busier by then.
_PUBLISHING_MARGIN = 1.5


def total_seconds(tasks: Sequence[Task]) -> float:
    return sum(each.demand.calls * each.expected_seconds for each in tasks)


def _is_hopeless(tasks: Sequence[Task]) -> bool:
    failed = sum(len(each.trials) for each in tasks) >= HOPELESS_TRIALS
    return failed and not any(each.best_seconds for each in tasks)


class Engine:
    """`stack` owns the kernels' files. A task that comes from the cache has no verifier."""

    def __init__(
        self,
        demands: Sequence[Demand],
        run: Run,
        stack: contextlib.ExitStack,
        reuse: Path | None = None,
        caches: bool = True,
    ) -> None:
        history, budget = History(run, reuse), run.budget
        settings = dataclasses.replace(run.settings, network=history.adapted(run.settings.network))
        self._run = run = dataclasses.replace(run, settings=settings)
        # Parts of a model are compiled with no trials, to find the one that is wrong.
        kind = BundledTask if run.errand and budget.trials != 0 else Task
        self.tasks = [kind(each, run, history, stack) for each in demands]
        self._open = [each for each in self.tasks if not each.is_closed]
        self._is_lone = any(each.is_lone for each in demands)
        self._may_stop_early = budget.trials is None  # A number that was asked for is kept to.
        if budget.trials is None and budget.seconds is None:
            budget.trials = _LONE_TRIALS if self._is_lone else _TRIALS_A_TASK * len(self._open)
        # A run with trials needs each task's search and reference anyway.
        is_cached = caches and budget.trials == 0 and run.checker
        self._cache = stack.enter_context(KernelCache(run)) if is_cached else None

    def _batch(self) -> int:
        budget = self._run.budget
        return batch_size((budget.trials or budget.done) // max(len(self._open), 1))

    def _spent(self) -> float | None:
        """The share of the budget that is used, if that is ample enough for the search to plan."""
        budget = self._run.budget
        if math.isinf(total := budget.done + budget.trials_left):
            return 0.0 if self._is_lone else None
        return spent_share(budget.done, int(total), len(self._open))

    def _first_batch(self) -> int:
        """Two build in the time of one, so only a short budget gives a task of many just one."""
        left = self._run.budget.trials_left
        return int(min(left, self._batch() if self._is_lone else 1 + (left >= 2 * len(self._open))))

    def _open_tasks(self) -> None:
        run = self._run
        run.budget.resume(sum(each.spent for each in self.tasks))
        count = self._first_batch()
        spent = self._spent() if count and self._is_lone else None
        # The longest first, so that no core is left waiting at the end.
        order = sorted(self._open, key=lambda each: -each.original.operations)
        stage = "Searching, building and verifying"
        map_in_threads(
            lambda task: task.open(count, spent, self._cache), order, run.progress, stage
        )
        run.budget.resume(sum(each.spent for each in self.tasks))  # A task may be redefined.
        if run.budget.done:
            run.progress.line(f"Resuming after {run.budget.done} trials.")
        self._open = [each for each in self._open if not each.is_closed]

    def _allocator(self, tasks: Sequence[Task]) -> Allocator:
        shares = [
            Share(t.demand.calls, t.original.operations, len(t.prospects), t.least_seconds)
            for t in tasks
        ]
        allocator = Allocator(self._run.policy, shares, _UNLIMITED, self._batch(), self._run.seed)
        for number, task in enumerate(tasks):
            allocator.offer(number, task.prospects)
            if task.best_seconds:
                allocator.charge(number, 0, task.best_seconds)
        return allocator

    def _turn_trials(self, turn: Turn, task: Task) -> int:
        wanted = self._batch() if self._is_lone else max(turn.trials, self._first_batch())
        return int(min(task.waiting or wanted, self._run.budget.trials_left))

    def _report(self, task: Task, trials: Sequence[Trial]) -> None:
        progress, budget = self._run.progress, self._run.budget
        if self._is_lone:
            earlier = [row.seconds for row in task.rows[: -len(trials)]]
            log = TrialLog(task.original.operations, earlier)
            for each in trials:
                progress.line(log.describe(each.outcome))
            return
        model = f"model about {duration(total_seconds(self.tasks))}"
        left = f"{budget.trials_left * (budget.pace or 0):.0f} s of search left"
        best = duration(task.best_seconds) if task.best_seconds else "no time yet"
        progress.line(f"Trial {budget.done:4}: {model}, {left}; {task.name} {best}")

    def _spend_trials(self, publish: Callable[[], None]) -> None:
        budget, tasks = self._run.budget, [each for each in self._open if each.prospects]
        if not tasks:
            return
        allocator = self._allocator(tasks)
        budget.start_trials()
        idle = 0
        while budget.trials_left >= 1 and not _is_hopeless(tasks):
            if not (turn := allocator.next_turn()):
                break
            idle = idle + 1 if self._may_stop_early and turn.gain < _LEAST_GAIN else 0
            if idle > _MOST_IDLE_TURNS:
                self._run.progress.line("No further trial is likely to gain, so the search stops.")
                break
            self._run.progress.stage("Measuring", budget.done, budget.trials)
            task = tasks[turn.task]
            results = task.take_turn(self._turn_trials(turn, task), self._spent(), turn.restriction)
            for arm, trial in results:
                allocator.charge(turn.task, arm, trial.outcome.seconds)
            allocator.offer(turn.task, task.prospects)
            if task.is_closed or _is_hopeless([task]):
                allocator.close(turn.task)
            elif not results:
                allocator.close(turn.task, turn.restriction)
            if results:
                budget.done += len(results)
                budget.closing_trials = sum(each.closing_trials for each in tasks)
                self._report(task, [trial for _, trial in results])
                publish()

    def tune(self, publish: Callable[[], None] = lambda: None) -> None:
        """Leaves each task its choice. Before each turn, `publish` may save the best so far."""
        budget = self._run.budget

        def timed_publish() -> None:
            start = monotonic()
            publish()
            seconds = _PUBLISHING_MARGIN * (monotonic() - start)
            budget.closing_seconds = max(budget.closing_seconds, seconds)

        self._open_tasks()
        if bundled := [each for each in self._open if isinstance(each, BundledTask)]:
            write_round(bundled, self._run)
        elif self._open and budget.trials_left >= 1:
            timed_publish()
            self._spend_trials(timed_publish)
        for number, task in enumerate(self.tasks):
            if task.entrants:
                self._run.progress.stage("Timing the finalists", number, len(self.tasks))
            task.settle()
