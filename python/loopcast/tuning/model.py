"""Tunes a whole model into a folder."""

import collections
import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import monotonic
from typing import Any

import tvm

from loopcast.base.cleanup import scratch_folder
from loopcast.base.errors import TVM_ERRORS, InputError, ToolchainError, gist
from loopcast.checking.check import ModelCheck
from loopcast.checking.source import Source
from loopcast.database.storage import read_database
from loopcast.engine.loop import describe_tasks, model_seconds, tune_tasks
from loopcast.engine.run import Run
from loopcast.engine.summary import publish
from loopcast.engine.task import TaskRun
from loopcast.graph.apply import apply_database
from loopcast.graph.prepare import export, lower_plainly, prepare
from loopcast.measure.trials import require_toolchain
from loopcast.targets.hardware import cpu_target


@contextlib.contextmanager
def _refusing(name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, ToolchainError):
        raise
    except TVM_ERRORS as error:
        require_toolchain(cpu_target())
        raise InputError(f"TVM cannot compile {name}: {gist(error)}") from error


def _prepared(model: Source, run: Run) -> tvm.IRModule:
    try:
        return prepare(model.import_module(), run.target)
    except InputError:
        raise
    except TVM_ERRORS as error:
        run.progress.line(f"Its operators are tuned one by one, as fusing fails: {gist(error)}")
        return lower_plainly(model.import_module(), run.target)


def _verdict(
    check: ModelCheck, library: Path, tasks: Sequence[TaskRun], run: Run
) -> dict[str, Any]:
    if not run.machine.site:
        return {}
    verdict = check.judge(library, run.machine.site, run.threads)
    if not verdict.seconds:
        reason = f"the tuned model has an error of {verdict.error:.3g}. {verdict.failure}"
        return {"status": "original", "reason": reason}
    operations = sum(each.task.calls * each.operations for each in tasks)
    return {
        **{key: getattr(verdict, key) for key in ("error", "tolerance", "seconds")},
        **{"verified": True, "gflops": operations / verdict.seconds / 1e9},
    }


def _coverage(tasks: Sequence[TaskRun]) -> dict[str, Any]:
    trials = [trial for each in tasks for trial in each.trials]
    return {
        "status": "tuned" if any(each.status == "tuned" for each in tasks) else "predicted",
        "predicted_seconds": model_seconds(tasks),
        "trials": sum(each.spent for each in tasks),
        "earlier_trials": sum(len(each.rows) for each in tasks),
        "failures": collections.Counter(filter(None, (each.outcome.failure for each in trials))),
        "tasks": describe_tasks(tasks),
    }


def tune_model(model: Source, run: Run, reuse: Path | None) -> dict[str, Any]:
    """Gives the summary."""
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=scratch_folder())))
        library = scratch / "module.so"
        run.progress.stage("Running the untuned model", 0, None)
        start = monotonic()
        with _refusing(model.name):
            check = ModelCheck(model, scratch)
            closing_seconds = monotonic() - start  # The tuned one goes through as much.
            prepared = _prepared(model, run)
        tasks = tune_tasks(prepared, run, reuse, stack, closing_seconds)
        run.progress.stage("Compiling the model", 0, None)
        with ThreadPoolExecutor(1) as pool:  # The kernels' assembly is checked on another core.
            coverage = pool.submit(_coverage, tasks)
            applied = apply_database(
                prepared, read_database(run.folder), run.target, run.approximates
            )
            try:
                export(applied.module, run.target, library)
                failure = None
            except TVM_ERRORS as error:
                reason = f"TVM cannot compile the tuned model: {gist(error)}"
                failure = {"status": "original", "reason": reason}
        summary = {"workload": model.name, **coverage.result()}
        summary |= {"hits": applied.hits, "kernels": applied.kernels}
        summary |= failure or _verdict(check, library, tasks, run)
        if summary["status"] == "original":
            export(lower_plainly(model.import_module(), run.target), run.target, library)
        elif not applied.hits:
            summary |= {"status": "original", "reason": "none of its tasks got a schedule"}
        return publish(run, library, summary, True)
