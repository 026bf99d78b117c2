"""Tunes a whole model into a folder, which gets only libraries that have passed their check."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from time import monotonic
from typing import Any

import tvm

from loopcast.base.errors import (
    ToolchainError,
    VerificationError,
)
from loopcast.base.progress import Progress
from loopcast.checking.check import ModelCheck
from loopcast.checking.source import Source
from loopcast.engine.budget import Budget
from loopcast.engine.building import (
    ModelBuild,
    Prepared,
    prepare_source,
    ready_to_link,
    refusing,
    scratch_in,
)
from loopcast.engine.entries import describe_whole
from loopcast.engine.folder import Folder, Summary
from loopcast.engine.parallel import map_in_threads
from loopcast.engine.ranged import Point, points_to_check
from loopcast.engine.records import file_choices
from loopcast.engine.run import Run
from loopcast.engine.task import FASTEST, NO_CHOICE, Task
from loopcast.engine.verify import MOST_EMULATED_OPERATIONS
from loopcast.graph.prepare import prepare
from loopcast.wording.summaries import describe_reference

# While trials go on, publishing better libraries takes at most this share of the time.
_PUBLISHING_SHARE = 1 / 8
# Some minutes' worth.
_MOST_INTERPRETED_OPERATIONS = 2e11


def _operations(tasks: Sequence[Task]) -> float:
    return sum(each.demand.calls * each.original.operations for each in tasks)


class _Publisher:
    def __init__(
        self, source: Source, check: ModelCheck, build: ModelBuild, run: Run, folder: Folder
    ) -> None:
        self._source, self._check, self._build = source, check, build
        self._run, self._folder, self._tasks = run, folder, build.engine.tasks
        self._published: Sequence[object] = ()
        self._points: list[Point] = []
        self._due = 0.0

    def _blame(self) -> str:
        """Parts of the model are compiled in the same way, with no trials."""
        run = self._run
        assert run.checker
        run.progress.stage("Finding the first node that differs")
        with contextlib.ExitStack() as stack:
            changes = {"budget": Budget(0, None), "progress": Progress(quiet=True)}
            aside = dataclasses.replace(run, folder=scratch_in(stack), **changes)  # type: ignore[arg-type]

            def compile_part(module: tvm.IRModule) -> Path:
                prepared = ready_to_link(prepare(module, run.target, None, run.algorithms), run)
                build = ModelBuild(prepared, aside, None, stack)
                build.engine.tune()
                return build.link()

            return self._check.first_difference(compile_part, run.checker, run.threads)

    def _checked(self, library: Path, is_timed: bool) -> Summary:
        check, run = self._check, self._run
        operations = _operations(self._tasks)
        if not run.checker:
            return {"unverified_reason": run.unchecked_reason}
        is_emulated = bool(run.checker.emulator)
        most = MOST_EMULATED_OPERATIONS if is_emulated else _MOST_INTERPRETED_OPERATIONS
        if not run.checker.gives_times and operations > most:
            own = [each.is_verified for each in self._tasks if not each.demand.obstacle]
            passed = f"{sum(own)} of its {len(own)} kernels passed their own checks"
            verb = "emulate" if is_emulated else "interpret"
            return {"unverified_reason": f"it is too large to {verb} whole, though {passed}"}
        run.progress.stage("Checking the model")
        ranges, plans = self._source.ranges, self._build.linker.plans
        points = self._points = points_to_check(ranges, plans, self._points) if ranges else []
        is_timed = is_timed and bool(run.executor)
        verdict = check.judge(library, run.checker, run.threads, is_timed, points)
        if verdict.unjudged:
            return {"unverified_reason": verdict.unjudged}
        if not verdict.passed:
            against = describe_reference(check.reference, check.reference_reason)
            earlier = " The folder keeps an earlier one, which passed another check."
            earlier = earlier if self._folder.has_result else ""
            raise VerificationError(
                f"{self._source.name} fails its check against {against}, so this library is not "
                f"published. {verdict.failure} {self._blame()}{earlier}"
            )
        return {
            "verified": True,
            "compared": 1.0,
            "reference": check.reference,
            "reference_reason": check.reference_reason,
            "error": verdict.error,
            "tolerance": verdict.tolerance,
            "seconds": verdict.seconds,
            "gflops": verdict.seconds and operations / verdict.seconds / 1e9,
            "original_seconds": verdict.reference_seconds,
            "speedup": verdict.speedup,
            "checked_sizes": points,
        }

    def _require_a_schedule(self) -> None:
        """An unscheduled model is tens of times slower than onnxruntime, and so no fallback."""
        failed = [each for each in self._tasks if (each.reason or "").startswith(NO_CHOICE)]
        settled = [each for each in self._tasks if each.choice or each.reason == FASTEST]
        if failed and (not settled or _operations(failed) > _operations(settled)):
            heaviest = max(failed, key=lambda each: _operations([each]))
            lack = "Most of the work" if settled else "No kernel"
            raise ToolchainError(
                f"{lack} of {self._source.name} got {'no' if settled else 'a'} schedule, so no "
                f"library is published. For {heaviest.name}, {heaviest.reason}."
            )

    def publish(self, is_finished: bool) -> Summary:
        run, tasks = self._run, self._tasks
        self._require_a_schedule()
        for task in tasks if is_finished else ():
            task.verify_original()
        run.progress.stage("Linking the model")
        with refusing(self._source.name):
            library = self._build.link()
        entries = {
            "workload": self._source.name,
            "input_digest": self._source.digest,
            "shapes": (shapes := _shapes(self._source)),
            "ranges": {name: [*each] for name, each in self._source.ranges.items()},
            "timed_sizes": self._source.point,
            "general_kernels": self._build.linker.general_kernels,
            "arguments": [
                {"name": name, "dtype": each.dtype.name, "shape": shapes[name], "use": "input"}
                for name, each in self._source.inputs.items()
            ],
            "results": _named(self._build.results, self._source),
            **describe_whole(tasks),
            "sites": self._build.describe_sites(),
            **self._checked(library, is_finished),
        }
        run.progress.stage("Writing the folder")
        return self._folder.publish(
            library, entries, lambda own: file_choices(own, tasks, run.target), is_finished
        )

    def publish_standing(self) -> None:
        if (start := monotonic()) < self._due:
            return
        for task in self._tasks:
            task.review()
        choices = [each.choice for each in self._tasks]
        state = [*choices, any(each.is_measured for each in self._tasks)]
        if state != self._published and any(choices):
            self.publish(False)
            if self._published:  # The first trials' result does not wait.
                self._due = start + (monotonic() - start) / _PUBLISHING_SHARE
            self._published = state


def _shapes(source: Source) -> dict[str, list[int | str]]:
    """A size in a range is given by its name, or its formula."""
    ports = source.graph.inputs
    return {p.name: [n if isinstance(n, int) else str(n) for n in p.shape or ()] for p in ports}


def _named(results: list[Summary], source: Source) -> list[Summary]:
    """Those within nested tuples have no names."""
    names = [port.name for port in source.graph.outputs()]
    names = names if len(names) == len(results) else [f"output{n}" for n in range(len(results))]
    return [{"name": name, **each} for name, each in zip(names, results, strict=True)]


def _check_and_prepare(source: Source, run: Run, folder: Path) -> tuple[ModelCheck, Prepared]:
    """Side by side, unless each would hold large weights."""
    stage = "Running the reference, and importing the model"
    steps: list[Callable[[], Any]] = [
        lambda: ModelCheck(source, folder),
        lambda: prepare_source(source, run),
    ]
    workers = 1 if source.is_large else len(steps)
    check, prepared = map_in_threads(lambda step: step(), steps, run.progress, stage, workers)
    return check, prepared


def tune_model(source: Source, run: Run, folder: Folder, reuse: Path | None) -> Summary:
    earlier = folder.earlier or {}
    folder.begin(
        (earlier.get("input_digest"), earlier.get("shapes")) == (source.digest, _shapes(source))
    )
    with contextlib.ExitStack() as stack:
        check, prepared = _check_and_prepare(source, run, scratch_in(stack))
        build = ModelBuild(prepared, run, reuse, stack)
        publisher = _Publisher(source, check, build, run, folder)
        build.engine.tune(publisher.publish_standing)
        return publisher.publish(True)
