"""Tunes one kernel into a folder, which holds the best verified result at every moment."""

import contextlib
import tempfile
from pathlib import Path
from typing import Any

import tvm

from loopcast.base.cleanup import scratch_folder
from loopcast.base.errors import InputError
from loopcast.database.contents import schedule_digest
from loopcast.engine.entries import describe_task
from loopcast.engine.folder import Folder, Summary
from loopcast.engine.loop import Engine
from loopcast.engine.memory import require_memory
from loopcast.engine.original import Original
from loopcast.engine.records import file_trials
from loopcast.engine.run import Run
from loopcast.engine.task import WIDE_SUMS, Demand, Task
from loopcast.engine.trial import Trial
from loopcast.engine.verify import Untunable
from loopcast.lowering.marks import marked, unmarked
from loopcast.lowering.safety import link_guarded
from loopcast.lowering.widening import widened
from loopcast.tuning.general import general_library
from loopcast.tuning.ranged_kernel import tune_ranged_kernel
from loopcast.workloads.program import Program
from loopcast.workloads.signature import describe_arguments
from loopcast.workloads.sizes import Range
from loopcast.workloads.values import Binding, bind_values, read_ranges
from loopcast.workloads.workload import Workload


def _is_result_of(workload: Workload, summary: Summary | None) -> bool:
    """A summary of the first release names only the kernel with its values put in."""
    if summary is None or "input_digest" in summary:
        return summary is not None and summary["input_digest"] == workload.digest
    module = workload.module
    with contextlib.suppress(InputError):
        if summary.get("values"):
            binding = bind_values(module, summary["values"])
            module = binding.fixing(binding.constants)
    return Workload("", unmarked(module)).digest == summary.get("digest")


class _Publisher:
    def __init__(
        self,
        workload: Workload,
        binding: Binding | None,
        task: Task,
        run: Run,
        folder: Folder,
        stack: contextlib.ExitStack,
    ) -> None:
        self._workload, self._binding, self._task = workload, binding, task
        self._run, self._folder, self._stack = run, folder, stack
        self._linked: dict[tuple[str, Trial | None], Path] = {}

    def _general_library(self, binding: Binding) -> Path:
        task = self._task
        if task.variant.name == WIDE_SUMS:
            binding = bind_values(tvm.IRModule({"main": widened(binding.function)}), binding.values)
        if task.choice:
            verifier = task.verifier if task.is_verified else None
            return general_library(binding, task.choice, task.original, verifier, self._stack)
        unbound = Workload(task.name, binding.fixing({}))
        return Original(unbound, self._run.target, self._stack).library

    def _link(self) -> Path:
        task = self._task
        if self._binding:
            built = self._general_library(self._binding)
        else:
            built = task.choice.kernel.path if task.choice else task.original.library
        if not self._run.threads:
            return built
        folder = self._stack.enter_context(tempfile.TemporaryDirectory(dir=scratch_folder()))
        return link_guarded([built.with_suffix(".o")], self._run.target, Path(folder))

    def _library(self) -> Path:
        if (key := (self._task.variant.name, self._task.choice)) not in self._linked:
            self._linked[key] = self._link()
        return self._linked[key]

    def _verification(self, is_finished: bool) -> Summary:
        task = self._task
        if is_finished:
            task.verify_original()
        if self._binding and not self._run.checker:  # A bundle has run it only for its values.
            return {"unverified_reason": self._run.unchecked_reason}
        if not (task.is_verified and task.check):
            reason = task.check.fault if task.check else self._run.unchecked_reason
            return {"unverified_reason": reason}
        entries = {"verified": True, "reference": task.reference, "tolerance": task.tolerance}
        if task.check.is_from_bundle and not self._binding:
            entries["verified_on"] = "device"
        return entries | {"error": task.check.error, "compared": task.check.compared}

    def publish(self, is_finished: bool) -> Summary:
        task = self._task
        try:
            library = self._library()
        except Untunable as reason:
            task.give_up(str(reason))
            library = self._library()
        choice, entries = task.choice, describe_task(task)
        entries |= {
            "workload": task.name,
            "input_digest": self._workload.digest,
            "schedule_digest": schedule_digest(choice.steps) if choice else None,
            "values": self._binding.values if self._binding else {},
            "arguments": describe_arguments(self._workload.module["main"]),
            "search": task.search,
        }
        if seconds := entries["seconds"]:
            entries["gflops"] = task.original.operations / seconds / 1e9
            entries["speedup"] = (entries["original_seconds"] or 0) / seconds or None
        entries |= self._verification(is_finished)
        return self._folder.publish(
            library, entries, lambda own: file_trials(own, task, self._run.target), is_finished
        )

    def publish_standing(self) -> None:
        self._task.review()
        self.publish(False)


def tune_kernel(workload: Workload, run: Run, folder: Folder, values: dict[str, Any]) -> Summary:
    """With no values, a kernel that the folder has been tuned for takes the earlier ones."""
    is_same = _is_result_of(workload, folder.earlier)
    if not values and is_same and folder.earlier:
        values = folder.earlier["values"] | folder.earlier.get("ranges", {})
    values = read_ranges(values)
    if any(isinstance(each, Range) for each in values.values()):
        return tune_ranged_kernel(workload, run, folder, values)
    module = marked(workload.module, run.approximates)
    binding = bind_values(module, values) if values else None
    fixed = Workload(workload.name, binding.fixing(binding.constants) if binding else module)
    Program(fixed.module)  # It refuses what is past the limits of the analysis.
    if run.checker:
        require_memory(fixed)
    folder.begin(is_same)
    with contextlib.ExitStack() as stack:
        # The library for all values is built here, and checking it takes the task's verifier.
        engine = Engine([Demand(fixed)], run, stack, caches=binding is None)
        publisher = _Publisher(workload, binding, engine.tasks[0], run, folder, stack)
        if run.threads:  # For a GPU, even the original has a schedule, which is yet to be checked.
            run.progress.stage("Building the original")
            publisher.publish(False)
        engine.tune(publisher.publish_standing)
        return publisher.publish(True)
