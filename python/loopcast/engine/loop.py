"""A model's tasks under one budget."""

import contextlib
import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from time import monotonic
from typing import Any

import tvm

from loopcast.base.progress import duration
from loopcast.database.storage import take_over, write_database
from loopcast.engine.history import History
from loopcast.engine.original import build_originals
from loopcast.engine.run import Run
from loopcast.engine.task import TaskRun
from loopcast.graph.tasks import extract_tasks
from loopcast.lowering.marks import unmarked
from loopcast.search.allocation import Allocator, Share, spent_share
from loopcast.workloads.program import Program

_DEFAULT_TRIALS_A_TASK = 8
_TURN_TRIALS = 4
# Even the lightest task is searched this hard.
_LEAST_EFFORT = 0.25
# A task's full first search takes a second or two, and all of them may take a third of the time.
_SECONDS_A_FULL_SEARCH = 5.0
# To verify a task's finalists and time them again; and the same with a choice still to build.
_FINAL_SECONDS, _CHOICE_SECONDS = 0.4, 0.8
_UNLIMITED = 2**40


def model_seconds(tasks: Sequence[TaskRun]) -> float:
    return sum(each.task.calls * each.expected_seconds for each in tasks)


def describe_tasks(tasks: Sequence[TaskRun]) -> list[dict[str, Any]]:
    total = model_seconds(tasks) or 1
    return [t.describe() | {"share": t.task.calls * t.expected_seconds / total} for t in tasks]


def _efforts(tasks: Sequence[TaskRun], seconds: float) -> list[float]:
    """By each one's part in the model's work, and less for all if time is short."""
    counts = [Program(each.task.workload.module).counts() for each in tasks]
    works = [
        each.task.calls * (sum(own.operations.values()) + sum(own.stored_bytes.values()))
        for each, own in zip(tasks, counts, strict=True)
    ]
    shares = [min(len(works) * work / (sum(works) or 1), 1) for work in works]
    efforts = [max(math.sqrt(share), _LEAST_EFFORT) for share in shares]
    scale = min(max(seconds / _SECONDS_A_FULL_SEARCH / (sum(efforts) or 1), _LEAST_EFFORT), 1)
    return [scale * each for each in efforts]


class _Rounds:
    """Gives out turns until the trials are spent, or only the time to finish is left."""

    def __init__(self, tasks: Sequence[TaskRun], run: Run, closing_seconds: float) -> None:
        self._all, self._run, self._closing_seconds = tasks, run, closing_seconds
        self._tasks = [each for each in tasks if each.status == "open" and each.prospects]
        self._done = sum(each.spent for each in tasks)
        self._trials = run.budget.trials
        if self._trials is None and math.isinf(run.budget.seconds_left()):
            self._trials = _DEFAULT_TRIALS_A_TASK * len(self._tasks)
        shares = [Share(t.task.calls, t.operations, len(t.prospects)) for t in self._tasks]
        self._allocator = Allocator(run.policy, shares, _UNLIMITED, _TURN_TRIALS, run.seed)
        for number, task in enumerate(self._tasks):
            self._allocator.offer(number, task.prospects)
            if task.best_seconds:
                self._allocator.charge(number, 0, task.best_seconds)

    def _seconds_left(self) -> float:
        finals = (_FINAL_SECONDS if each.best_seconds else _CHOICE_SECONDS for each in self._tasks)
        compiling = sum(each.build_seconds for each in self._tasks)
        return self._run.budget.seconds_left() - sum(finals) - compiling - self._closing_seconds

    def _trials_left(self) -> int:
        return _UNLIMITED if self._trials is None else self._trials - self._done

    def _report(self, task: TaskRun, pace: float) -> None:
        searching = min(max(self._seconds_left(), 0), pace * self._trials_left())
        model = (
            f"model about {duration(model_seconds(self._all))}, {searching:.0f} s of search left"
        )
        best = duration(task.best_seconds) if task.best_seconds else "no time yet"
        self._run.progress.line(f"Trial {self._done:4}: {model}; {task.task.workload.name} {best}")
        self._run.progress.stage(f"Tuning: {model}", self._done, self._trials)

    def play(self) -> None:
        start, before = monotonic(), self._done
        while self._trials_left() > 0 and self._seconds_left() > 0:
            if not (turn := self._allocator.next_turn()):
                break
            task = self._tasks[turn.task]
            # Two build in the time of one, so only a short budget gives a first turn just one.
            is_ample = self._trials_left() >= 2 * sum(not t.best_seconds for t in self._tasks)
            count = min(max(turn.trials, 1 + is_ample), self._trials_left())
            spent = (
                spent_share(self._done, self._trials, len(self._tasks)) if self._trials else None
            )
            results = task.take_turn(turn._replace(trials=count), spent, self._seconds_left())
            if not results:
                self._allocator.close(turn.task, turn.restriction)
                continue
            for proposal, outcome in results:
                self._allocator.charge(turn.task, proposal.arm, outcome.seconds)
            self._allocator.offer(turn.task, task.prospects)
            self._done += len(results)
            self._report(task, (monotonic() - start) / (self._done - before))


def tune_tasks(
    module: tvm.IRModule,
    run: Run,
    reuse: Path | None,
    stack: contextlib.ExitStack,
    closing_seconds: float = 0.0,
) -> list[TaskRun]:
    """Tunes a prepared module's kernels, and files each one's choice in the folder's database.

    `closing_seconds` of the time are left over, beside what the kernels take to compile.
    """
    history, database = History(run, reuse), take_over(run.folder, run.progress)
    settings = dataclasses.replace(run.settings, network=history.adapted(run.settings.network))
    run = dataclasses.replace(run, settings=settings)
    found = extract_tasks(module, run.threads > 0, run.approximates)
    recalled = history.recall([each.workload for each in found])
    tasks = [TaskRun(*pair, run, stack) for pair in zip(found, recalled, strict=True)]
    tunable = [each for each in tasks if each.status == "open"]
    run.progress.line(f"The model has {len(tasks)} tasks, in {sum(t.calls for t in found)} calls.")
    libraries = build_originals([each.task.workload for each in tunable], run.target, stack)
    for number, effort in enumerate(_efforts(tunable, run.budget.seconds_left())):
        run.progress.stage("Surveying the tasks", number, len(tunable))
        tunable[number].start(effort, libraries[number])
    if run.site:
        _Rounds(tasks, run, closing_seconds).play()
    for number, task in enumerate(tunable):
        run.progress.stage("Verifying the tasks", number, len(tunable))
        task.settle()
    # Tasks that differ only in which arguments are constant are one workload to the database.
    earlier = set(database.records)
    for each in tunable:
        module = unmarked(each.task.workload.module)
        database.file(module, run.target, each.records, lambda record: record not in earlier)
    write_database(run.folder, database)
    return tasks
