"""Measure callbacks for stock MetaSchedule. They mix freely with TVM's and with your own."""

import os
import sys
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule as ms

from loopcast.base.errors import InputError
from loopcast.database.stock import commit
from loopcast.formats.measurements import append_measurements
from loopcast.formats.outcome import Outcome
from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.executor import Executor
from loopcast.measure.machine import describe_executor
from loopcast.measure.rows import make_row
from loopcast.measure.trial_log import TrialLog
from loopcast.targets.devices import Device, describe_device
from loopcast.targets.hardware import describe_local, target_threads
from loopcast.workloads.program import Program
from loopcast.workloads.workload import Workload

__all__ = [
    "AddToDatabase",
    "EchoStatistics",
    "RemoveBuildArtifact",
    "UpdateCostModel",
    "WriteParquet",
    "default",
]


class _Batch(NamedTuple):
    """The arguments of `apply`."""

    scheduler: Any
    task_id: int
    candidates: list[ms.MeasureCandidate]
    built: list[ms.builder.BuilderResult]
    ran: list[ms.runner.RunnerResult]

    @property
    def context(self) -> ms.TuneContext:
        return self.scheduler.tasks_[self.task_id].ctx

    @property
    def trials(self) -> list[tuple[ms.MeasureCandidate, Outcome]]:
        outcomes = map(Outcome.from_tvm, self.built, self.ran)
        return list(zip(self.candidates, outcomes, strict=True))


@derived_object
class AddToDatabase(ms.measure_callback.PyMeasureCallback):
    """Commits each trial to the run's database."""

    def apply(self, *arguments: Any) -> None:
        batch = _Batch(*arguments)
        if batch.scheduler.database_ is not None:
            records = [(each.sch.trace, each.args_info, it.seconds) for each, it in batch.trials]
            commit(batch.scheduler.database_, batch.context.mod, batch.context.target, records)


@derived_object
class UpdateCostModel(ms.measure_callback.PyMeasureCallback):
    """Shows the run's cost model every trial. TVM's own callback hides those that did not build."""

    def apply(self, *arguments: Any) -> None:
        batch = _Batch(*arguments)
        if batch.scheduler.cost_model_ is not None:
            batch.scheduler.cost_model_.update(batch.context, batch.candidates, batch.ran)


@derived_object
class RemoveBuildArtifact(ms.measure_callback.PyMeasureCallback):
    """Removes each built file. TVM's own callback removes its whole folder, neighbours included."""

    def apply(self, *arguments: Any) -> None:
        for built in _Batch(*arguments).built:
            if built.artifact_path:
                remove_artifact(Path(built.artifact_path))


@derived_object
class WriteParquet(ms.measure_callback.PyMeasureCallback):
    """Adds each trial to a file of measurements, as taken on `device` or on this machine."""

    def __init__(self, path: str | os.PathLike[str], device: Device = None) -> None:
        super().__init__()
        self.path = Path(path)
        self._device = describe_device(device)

    def apply(self, *arguments: Any) -> None:
        batch = _Batch(*arguments)
        workload = Workload(str(batch.context.task_name), batch.context.mod)
        target = batch.context.target
        threads = target_threads(target)
        hardware = self._device or (
            describe_local() if threads else describe_executor(Executor(gpu=True))
        )
        if hardware is None:
            raise InputError("No GPU is here. Name the one that ran, as WriteParquet(device=...).")
        rows = [
            make_row(workload, each.sch, "tune", outcome, target, threads, hardware)
            for each, outcome in batch.trials
        ]
        append_measurements(self.path, rows)


@derived_object
class EchoStatistics(ms.measure_callback.PyMeasureCallback):
    """Prints each trial's number, time, GFLOP/s and the best so far, or else its error."""

    def __init__(self, file: TextIO | None = None) -> None:
        super().__init__()
        self.file = file
        self._logs: dict[ms.TuneContext, TrialLog] = {}

    def apply(self, *arguments: Any) -> None:
        batch = _Batch(*arguments)
        context = batch.context
        if context not in self._logs:
            self._logs[context] = TrialLog(sum(Program(context.mod).counts().operations.values()))
        for _, outcome in batch.trials:
            line = f"[{context.task_name}] {self._logs[context].describe(outcome)}"
            print(line, file=self.file or sys.stdout, flush=True)


def default() -> list[ms.MeasureCallback]:
    """A replacement for TVM's default list, which passing any list of your own turns off."""
    return [AddToDatabase(), RemoveBuildArtifact(), UpdateCostModel(), EchoStatistics()]
