"""Tunes a whole model into a folder."""

import collections
import contextlib
import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
import tvm

from loopcast.base.cleanup import scratch_folder
from loopcast.base.errors import TVM_ERRORS, InputError, ToolchainError, gist
from loopcast.checking.check import ModelCheck
from loopcast.database.storage import read_database
from loopcast.engine.loop import describe_tasks, model_seconds, tune_tasks
from loopcast.engine.run import Run
from loopcast.engine.summary import has_result, publish
from loopcast.engine.task import TaskRun
from loopcast.graph.apply import apply_database
from loopcast.graph.bindings import relax_functions
from loopcast.graph.inputs import complete_inputs, read_inputs
from loopcast.graph.onnx_file import Shapes, read_onnx
from loopcast.graph.prepare import export, lower_plainly, prepare
from loopcast.measure.trials import require_toolchain
from loopcast.targets.hardware import cpu_target

# For the rounding in what was folded, and in tasks with no tolerance of their own.
_LEAST_TOLERANCE = 1e-5
# Compiling a model takes far longer than anyone waits after Ctrl-C.
_CUT_SHORT = {
    "status": "original",
    "reason": "the run was interrupted; --trials 0 compiles the best of its trials",
    **{"trials": 0, "earlier_trials": 0, "failures": {}, "tasks": [], "hits": 0, "kernels": 0},
}


class Model(NamedTuple):
    name: str
    module: tvm.IRModule
    inputs: list[np.ndarray]


def is_model(workload: Any) -> bool:
    if isinstance(workload, str | os.PathLike):
        return Path(workload).suffix.lower() == ".onnx"
    return isinstance(workload, tvm.IRModule) and bool(relax_functions(workload))


def load_model(workload: Any, shapes: Shapes | None, inputs: Any) -> Model:
    """Given inputs also settle their shapes."""
    given = read_inputs(inputs)
    if isinstance(workload, tvm.IRModule):
        if shapes or "main" not in [name.name_hint for name, _ in relax_functions(workload)]:
            raise InputError("A Relax module needs a function `main`, with its shapes bound.")
        name, module = "main", workload
    else:
        sizes = {name: values.shape for name, values in given.items()} | {**(shapes or {})}
        name, module = Path(workload).name, read_onnx(Path(workload), sizes)
    return Model(name, module, complete_inputs(module["main"], given))


@contextlib.contextmanager
def _refusing(name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, ToolchainError):
        raise
    except TVM_ERRORS as error:
        require_toolchain(cpu_target())
        raise InputError(f"TVM cannot compile {name}: {gist(error)}") from error


def _prepared(model: Model, run: Run) -> tvm.IRModule:
    try:
        return prepare(model.module, run.target)
    except TVM_ERRORS as error:
        run.progress.line(f"Its operators are tuned one by one, as fusing fails: {gist(error)}")
        return lower_plainly(model.module, run.target)


def _tolerance(tasks: Sequence[TaskRun]) -> float:
    """The kernels' own errors add up like a random walk."""
    squares = sum(each.task.calls * each.verifier.tolerance**2 for each in tasks if each.verifier)
    return min(max(math.sqrt(squares), _LEAST_TOLERANCE), 0.45)


def _verdict(
    check: ModelCheck, library: Path, tasks: Sequence[TaskRun], run: Run
) -> dict[str, Any]:
    if not run.machine.site:
        return {}
    error, seconds = check.measure(library, run.machine.site, run.threads)
    tolerance = _tolerance(tasks)
    if not seconds or error > tolerance:
        fault = f"has an error of {error:.3g}, over {tolerance:.3g}" if seconds else "does not run"
        return {"status": "original", "reason": f"the tuned model {fault}"}
    verdict = {"verified": True, "error": error, "tolerance": tolerance, "seconds": seconds}
    verdict["gflops"] = sum(each.task.calls * each.operations for each in tasks) / seconds / 1e9
    if run.threads and not run.machine.site.tracker:  # Only then did both run on one device.
        original = check.original_seconds
        verdict |= {"original_seconds": original, "speedup": original / seconds}
    return verdict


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


def tune_model(model: Model, run: Run, reuse: Path | None) -> dict[str, Any]:
    """Gives the summary."""
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=scratch_folder())))
        library = scratch / "module.so"
        run.progress.stage("Running the untuned model", 0, None)
        start = monotonic()
        with _refusing(model.name):
            check = ModelCheck(model.module, model.inputs, scratch)
            closing_seconds = monotonic() - start  # The tuned one goes through as much.
            prepared = _prepared(model, run)
        if not has_result(run.folder) and run.threads and not (run.site and run.site.tracker):
            publish(run, check.library, {"workload": model.name, **_CUT_SHORT}, False)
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
            export(lower_plainly(model.module, run.target), run.target, library)
        elif not applied.hits:
            summary |= {"status": "original", "reason": "none of its tasks got a schedule"}
        return publish(run, library, summary, True)
