"""Times built kernels against each other and against a reference."""

import dataclasses
import math
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from loopcast.base.cleanup import scratch_folder
from loopcast.formats.outcome import Outcome
from loopcast.measure import board
from loopcast.measure.arguments import Signature
from loopcast.measure.executor import LOCAL_CPU, Executor, blamed
from loopcast.measure.worker import Job


class Effort(NamedTuple):
    """How long a race goes on. See src/base/race.h."""

    rounds: int
    slot_seconds: float
    contender_seconds: float
    loser_seconds: float
    patience_seconds: float


SURVEY = Effort(
    rounds=9, slot_seconds=3e-4, contender_seconds=0.06, loser_seconds=0.015, patience_seconds=2
)
CAREFUL = Effort(
    rounds=15, slot_seconds=5e-4, contender_seconds=0.1, loser_seconds=0.03, patience_seconds=1
)
# A model has dozens of tasks, which cannot each wait for a calm machine.
BRISK = Effort(
    rounds=15, slot_seconds=4e-4, contender_seconds=0.06, loser_seconds=0.004, patience_seconds=0.1
)
FINAL = Effort(
    rounds=41, slot_seconds=1e-3, contender_seconds=0.3, loser_seconds=0.05, patience_seconds=1
)

# What the gauge reads on the calm machine, by thread count. A slow spell can outlast a race.
_best_gauges: dict[int, float] = {}


@dataclasses.dataclass(frozen=True)
class Kernel:
    path: Path
    signature: Signature
    index_bound: int | None = None  # As in Counts; None if the program is unknown.
    probe: float = 0.0  # The time of a call, if one is known.
    packed: int | None = None  # The argument that the library's packing makes of a constant.
    scalars: Sequence[tuple[int, float]] = ()  # Arguments, by position, that only a check passes.
    constants: Sequence[int] = ()  # Arguments that are timed as a model meets them: in no cache.
    symbol: str = "main"  # Its own name in the library, where `main` also calls it.


def signature_of(args_info: Sequence[Any]) -> Signature:
    return [(str(info.dtype), [int(extent) for extent in info.shape]) for info in args_info]


class _Heat:
    """Kernels that are timed together, in one process. One that fails costs a restart."""

    def __init__(self, kernels: dict[int, Kernel]) -> None:
        self.waiting = kernels
        self.outcomes: dict[int, Outcome] = {}

    def job(self, threads: int, effort: Effort, reference: int | None) -> Job:
        return {
            "kind": "race",
            "timed": True,
            "kernels": [{**vars(each), "path": str(each.path)} for each in self.waiting.values()],
            "threads": threads,
            "effort": effort,
            "best_gauge": _best_gauges.get(threads, 0.0),
            "reference": [*self.waiting].index(reference) if reference in self.waiting else -1,
        }

    def take(self, reply: Job, threads: int) -> None:
        if timed := reply.get("value"):
            _best_gauges[threads] = timed["best_gauge"]
            rows = zip(self.waiting, timed["samples"], timed["seconds"], strict=True)
            self.outcomes |= {i: Outcome(tuple(samples or [time])) for i, samples, time in rows}
            self.waiting = {}
            return
        guilty = [*self.waiting][blamed(reply)]
        self.outcomes[guilty] = Outcome((), f"run_{reply['failure']}", reply["detail"])
        probes = reply["board"][board.PROBES : board.ALLOWANCE]
        self.waiting = {
            i: dataclasses.replace(kernel, probe=probe)
            for (i, kernel), probe in zip(self.waiting.items(), probes, strict=True)
            if i != guilty
        }


def race(
    kernels: Sequence[Kernel],
    threads: int,
    effort: Effort,
    timeout: float,
    reference: int | None = None,
    executor: Executor = LOCAL_CPU,
) -> list[Outcome]:
    """Times kernels round-robin. With a reference, each server times a share of them beside it."""
    common = [] if reference is None else [reference]
    others = [i for i in range(len(kernels)) if i != reference]
    shares = max(min(executor.servers(), len(others)), 1) if common else 1
    heats = [_Heat({i: kernels[i] for i in common + others[n::shares]}) for n in range(shares)]
    while running := [heat for heat in heats if heat.waiting]:
        replies = executor.run([heat.job(threads, effort, reference) for heat in running], timeout)
        for heat, reply in zip(running, replies, strict=True):
            heat.take(reply, threads)
    outcomes = heats[0].outcomes
    for heat in heats[1:]:
        beside, seconds = heat.outcomes.pop(common[0]), outcomes[common[0]].seconds
        outcomes |= {i: each.paired(beside, seconds) for i, each in heat.outcomes.items()}
    return [outcomes[i] for i in range(len(kernels))]


class Stopwatch:
    """Keeps the times of one workload's batches comparable, however the machine drifts.

    The first batch's winner becomes the reference. It runs in every later batch, whose times are
    scaled so that the reference's stays what it was. A reference that changed with each new best
    would hand every winner's good luck on to all later batches.
    """

    def __init__(
        self, threads: int, effort: Effort, timeout: float, executor: Executor = LOCAL_CPU
    ) -> None:
        self._threads, self._effort, self._timeout, self._executor = (
            threads,
            effort,
            timeout,
            executor,
        )
        self._reference: tuple[Kernel, float] | None = None

    def set_reference(self, kernel: Kernel, seconds: float) -> None:
        folder = tempfile.mkdtemp(prefix="reference-", dir=scratch_folder())
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self._reference = (
            dataclasses.replace(kernel, path=Path(shutil.copy(kernel.path, folder))),
            seconds,
        )

    def time(self, kernels: Sequence[Kernel]) -> list[Outcome]:
        if not kernels:
            return []
        settings = (self._threads, self._effort, self._timeout)
        if self._reference is None:
            # One server finds the reference, and then all share what is left.
            share = math.ceil(len(kernels) / self._executor.servers())
            outcomes = race(kernels[:share], *settings, executor=self._executor)
            seconds, best = min((each.seconds or math.inf, i) for i, each in enumerate(outcomes))
            if seconds < math.inf:
                self.set_reference(kernels[best], seconds)
            return outcomes + self.time(kernels[share:])
        reference, seconds = self._reference
        beside, *outcomes = race(
            [reference, *kernels], *settings, reference=0, executor=self._executor
        )
        return [each.paired(beside, seconds) for each in outcomes]
