"""Checks a kernel's results against those of a reference. docs/checking.md has the rules."""

import dataclasses
import math
import signal
from pathlib import Path

from loopcast.base.errors import ToolchainError
from loopcast.lowering.widening import NARROW_EPSILONS
from loopcast.measure.executor import LOCAL_CPU, ORIGINAL_TIMEOUT, Executor
from loopcast.measure.interpreter import UNJUDGED
from loopcast.measure.timing import Kernel
from loopcast.measure.worker import Job
from loopcast.targets.hardware import usable_cores
from loopcast.workloads.program import Counts

_EPSILONS = {"float32": 2.0**-23, "float64": 2.0**-52}
_FLOATS = {*_EPSILONS, *NARROW_EPSILONS}
# The largest of millions of rounding errors is several times the typical one.
_MARGIN = 8
# Units in the last place by which a narrow result may miss the wide one.
_LAST_PLACES = 4
# An original that is off by half of this is wrong itself, and excuses no schedule.
_MOST_EXCUSED = 1 / 16
# Some minutes' worth.
MOST_EMULATED_OPERATIONS = 3e10


class Untunable(Exception):
    """The original is kept, for this reason."""


def narrow_epsilon_of(counts: Counts) -> float:
    """Of the narrowest float that it computes or stores in; 0 if none is narrower than float32."""
    dtypes = [*counts.operations, *counts.stored_bytes]
    return max((NARROW_EPSILONS.get(dtype, 0.0) for dtype in dtypes), default=0.0)


def tolerance(counts: Counts, original_error: float = 0.0) -> float:
    """`original_error` is that of a narrow kernel, unscheduled, against its wide reference."""
    narrow = narrow_epsilon_of(counts)
    dtypes = [*counts.operations, *counts.stored_bytes]
    epsilon = max((_EPSILONS.get(dtype, 0.0) for dtype in dtypes), default=0.0)
    # Rounding errors add up like a random walk.
    rounding = _MARGIN * epsilon * math.sqrt(counts.longest_reduction)
    excused = 2 * original_error if narrow and 2 * original_error <= _MOST_EXCUSED else 0.0
    # Four units of a float8 would be half of the value, so it gets one.
    return max(rounding, min(_LAST_PLACES * narrow, max(narrow, _MOST_EXCUSED)), excused)


def _perform(job: Job, executor: Executor, timeout: float) -> Job:
    (reply,) = executor.run([job], timeout)
    if str(signal.strsignal(signal.SIGILL)) in reply.get("detail", ""):
        raise ToolchainError("This CPU cannot run code for the target. Leave the target out.")
    return reply


@dataclasses.dataclass(frozen=True)
class Check:
    """`error` is infinite if the kernel does not run, and `fault` then says why.

    It is None if the interpreter can say nothing of the kernel, and `fault` then says why not.
    """

    error: float | None
    fault: str | None = None
    compared: float = 1.0  # The share of the results.
    report: Job = dataclasses.field(default_factory=dict)  # The interpreter's.
    is_from_bundle: bool = False

    def failure(self, tolerance: float) -> str | None:
        if self.error is None or self.error <= tolerance:
            return None
        return self.fault or f"relative error {self.error:.3g}, tolerance {tolerance:.3g}"


def _as_check(reply: Job) -> Check:
    if "value" in reply:
        return Check(**reply["value"])
    _, is_unjudged, reason = reply["detail"].partition(UNJUDGED)
    return Check(None, reason) if is_unjudged else Check(math.inf, reply["detail"])


class Verifier:
    """Runs `reference` once, and keeps its results in `folder`.

    It runs on the executor, or on this machine's CPU for a GPU or QEMU. With `repeats`, a short
    call is made twice, for the sake of `reference_seconds`. For `sample`, see measure/outputs.py.
    """

    def __init__(
        self,
        reference: Kernel,
        counts: Counts,
        threads: int,
        folder: Path,
        executor: Executor,
        repeats: bool,
        sample: Job | None = None,
    ) -> None:
        self.executor, self._threads = executor, threads
        self.tolerance, self._operations = tolerance(counts), sum(counts.operations.values())
        self._settings: Job = {
            "signature": reference.signature,
            "index_bound": reference.index_bound,
            "folder": str(folder),
            "sample": sample and sample | {"timeout": ORIGINAL_TIMEOUT},
        }
        job = self._job(
            "record", reference, threads if executor.runs_references else usable_cores()
        )
        picks = not (_FLOATS.isdisjoint(counts.loaded_bytes) or {*counts.stored_bytes} <= _FLOATS)
        job |= {"ties": picks, "repeats": repeats}
        reply = _perform(job, executor if executor.runs_references else LOCAL_CPU, ORIGINAL_TIMEOUT)
        if "value" not in reply:
            raise Untunable(f"it does not run on generated inputs ({reply['detail']})")
        self.reference_seconds: float = reply["value"].pop("seconds")
        self._settings |= reply["value"]

    def _job(self, kind: str, kernel: Kernel, threads: int) -> Job:
        packed = None if kernel.packed is None else (kernel.packed, kernel.signature[kernel.packed])
        own = {"kind": kind, "path": str(kernel.path), "threads": threads, "packed": packed}
        return self._settings | own | {"scalars": kernel.scalars, "symbol": kernel.symbol}

    @property
    def settings(self) -> Job:
        """What a job needs to know of the values, and of the reference's results."""
        return self._settings

    def perform_on_cpu(self, job: Job) -> Job:
        return _perform(self._settings | job | {"threads": 0}, LOCAL_CPU, ORIGINAL_TIMEOUT)

    @property
    def is_sampled(self) -> bool:
        return self._settings["sample"] is not None

    def check(self, kernel: Kernel) -> Check:
        if self.executor.emulator and self._operations > MOST_EMULATED_OPERATIONS:
            return Check(None, "it is too large to emulate")
        # The interpreter counts its own work, and stops by that.
        timeout = 60 + 2 * self.reference_seconds if self.executor.gives_times else ORIGINAL_TIMEOUT
        job = self._job("compare", kernel, self._threads)
        return _as_check(_perform(job, self.executor, timeout))

    def check_on_cpu(self, kernel: Kernel, is_masked: bool) -> Check:
        """One that `is_masked` computes chosen elements, as a sampled reference does."""
        job = self._job("compare", kernel, usable_cores()) | {"is_masked": is_masked}
        return _as_check(_perform(job, LOCAL_CPU, ORIGINAL_TIMEOUT))
