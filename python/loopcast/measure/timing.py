"""Times built kernels against each other and against a reference."""

import dataclasses
import math
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from loopcast.errors import ToolchainError
from loopcast.measure.arguments import Signature
from loopcast.measure.jobs import BOARD_KERNEL, BOARD_PROBES
from loopcast.measure.outcome import Outcome
from loopcast.measure.worker import shared_worker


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


def signature_of(args_info: Sequence[Any]) -> Signature:
    return [(str(info.dtype), [int(extent) for extent in info.shape]) for info in args_info]


def race(
    kernels: Sequence[Kernel],
    threads: int,
    effort: Effort,
    timeout: float,
    reference: int | None = None,
) -> list[Outcome]:
    """Times all kernels round-robin in one process. One that crashes or hangs costs a restart."""
    outcomes: dict[int, Outcome] = {}
    probes = {number: kernel.probe for number, kernel in enumerate(kernels)}
    while entrants := list(probes):
        job = {
            "kind": "race",
            "kernels": [
                {**vars(kernels[i]), "path": str(kernels[i].path), "probe": probe}
                for i, probe in probes.items()
            ],
            "threads": threads,
            "effort": effort,
            "best_gauge": _best_gauges.get(threads, 0.0),
            "reference": entrants.index(reference) if reference in probes else -1,
        }
        (reply,) = shared_worker().run([job], timeout)
        if "value" in reply:
            timed = reply["value"]
            _best_gauges[threads] = timed["best_gauge"]
            for i, samples, seconds in zip(
                entrants, timed["samples"], timed["seconds"], strict=True
            ):
                outcomes[i] = Outcome(tuple(samples or [seconds]))
            break
        place = int(reply["board"][BOARD_KERNEL])
        if place < 0:
            raise ToolchainError(f"Cannot run kernels: {reply['detail']}.")
        outcomes[entrants[place]] = Outcome((), f"run_{reply['failure']}", reply["detail"])
        probes = dict(zip(entrants, reply["board"][BOARD_PROBES:], strict=True))
        del probes[entrants[place]]
    return [outcomes[i] for i in range(len(kernels))]


class Stopwatch:
    """Keeps the times of one workload's batches comparable, however the machine drifts.

    The first batch's winner becomes the reference. It runs in every later batch, whose times are
    scaled so that the reference's stays what it was. A reference that changed with each new best
    would hand every winner's good luck on to all later batches.
    """

    def __init__(self, threads: int, effort: Effort, timeout: float) -> None:
        self._threads, self._effort, self._timeout = threads, effort, timeout
        self._reference: tuple[Kernel, float] | None = None

    def set_reference(self, kernel: Kernel, seconds: float) -> None:
        folder = tempfile.mkdtemp(prefix="loopcast-reference-")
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
            outcomes = race(kernels, *settings)
            seconds, best = min((each.seconds or math.inf, i) for i, each in enumerate(outcomes))
            if seconds < math.inf:
                self.set_reference(kernels[best], seconds)
            return outcomes
        reference, seconds = self._reference
        paired, *outcomes = race([reference, *kernels], *settings, reference=0)
        scale = seconds / (paired.seconds or seconds)
        return [
            dataclasses.replace(each, samples=tuple(scale * sample for sample in each.samples))
            for each in outcomes
        ]
