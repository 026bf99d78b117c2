"""What a run of tuning is given, for a kernel or for a model."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

from tvm.target import Target

from loopcast.base.progress import Progress
from loopcast.bundles.folder import Bundle
from loopcast.bundles.results import Results
from loopcast.engine.budget import Budget
from loopcast.lowering.algorithms.programs import Algorithms
from loopcast.measure.executor import Executor
from loopcast.measure.machine import Machine
from loopcast.search.searcher import Settings
from loopcast.targets.hardware import target_threads

TABLE = "measurements.parquet"
_NO_GPU_ADVICE = (
    "Take the model's choice unmeasured with --trials 0, or measure on another machine with"
)


class Errand(NamedTuple):
    """A bundle that measures in the executor's place, and what has come back of it."""

    bundle: Bundle
    results: Results


@dataclasses.dataclass(frozen=True)
class Run:
    folder: Path
    machine: Machine
    settings: Settings
    budget: Budget
    seed: int
    libm: bool
    progress: Progress
    policy: str = "gain"
    errand: Errand | None = None  # Then nothing is timed here.

    @property
    def target(self) -> Target:
        return self.machine.targets[0]

    @property
    def threads(self) -> int:
        return target_threads(self.target)

    def __post_init__(self) -> None:
        if self.budget.trials != 0 and not self.errand:
            self.machine.require_executor(_NO_GPU_ADVICE)
        settings = dataclasses.replace(self.settings, checked_on_device=self.executor is not None)
        object.__setattr__(self, "settings", settings)

    @property
    def executor(self) -> Executor | None:
        """None if the device is absent: then nothing is timed."""
        return None if self.errand else self.machine.executor

    @property
    def checker(self) -> Executor | None:
        return self.machine.checker

    @property
    def unchecked_reason(self) -> str | None:
        """Why nothing can be checked."""
        if self.checker:
            return None
        missing = self.machine.missing_checker
        return f"{self.machine.absence} {missing or ''}".strip() if self.threads else missing

    @property
    def approximates(self) -> bool:
        """On a GPU, math functions are always CUDA's accurate ones."""
        return self.threads > 0 and not self.libm

    @property
    def algorithms(self) -> Algorithms:
        return Algorithms(self.settings.device, self.settings.mappings is not None, not self.libm)

    @property
    def table(self) -> Path:
        return self.folder / TABLE
