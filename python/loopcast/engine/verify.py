"""Checks a schedule's results against the unscheduled function's."""

import math
import signal
from pathlib import Path

from loopcast.base.errors import ToolchainError
from loopcast.measure.site import LOCAL_CPU, ORIGINAL_TIMEOUT, Site
from loopcast.measure.timing import Kernel
from loopcast.measure.worker import Job
from loopcast.targets.hardware import usable_cores
from loopcast.workloads.program import Counts

_EPSILONS = {
    "float8": 2.0**-3,
    "bfloat16": 2.0**-7,
    "float16": 2.0**-10,
    "float32": 2.0**-23,
    "float64": 2.0**-52,
}
# The largest of millions of rounding errors is several times the typical one.
_MARGIN = 8


class Untunable(Exception):
    """The original is kept, for this reason."""


def tolerance(counts: Counts) -> float:
    """Rounding errors of the narrowest type that is computed in add up like a random walk."""
    dtypes = [*counts.operations, *counts.stored_bytes]
    epsilon = max((_EPSILONS.get(dtype, 0.0) for dtype in dtypes), default=0.0)
    # Past a half, an output of zeros could pass.
    return min(_MARGIN * epsilon * math.sqrt(counts.longest_reduction), 0.45)


class Verifier:
    """Runs the unscheduled `reference` once, and keeps its results in `folder`.

    It runs at the site, or on this machine's CPU if the site is a GPU.
    """

    def __init__(
        self, reference: Kernel, counts: Counts, threads: int, folder: Path, site: Site
    ) -> None:
        self._site, self._threads = site, threads
        self.tolerance = tolerance(counts)
        self._settings: Job = {
            "signature": reference.signature,
            "index_bound": reference.index_bound,
            "folder": str(folder),
            "ties": not _EPSILONS.keys().isdisjoint(counts.loaded_bytes)
            and not counts.stored_bytes.keys() <= _EPSILONS.keys(),
        }
        job = self._job("record", reference, threads or usable_cores())
        (reply,) = (LOCAL_CPU if site.gpu else site).run([job], ORIGINAL_TIMEOUT)
        if str(signal.strsignal(signal.SIGILL)) in reply.get("detail", ""):
            raise ToolchainError("This CPU cannot run code for the target. Leave the target out.")
        if "value" not in reply:
            raise Untunable(f"it does not run on generated inputs ({reply['detail']})")
        self._settings["signed"] = reply["value"]["signed"]
        self.reference_seconds: float = reply["value"]["seconds"]

    def _job(self, kind: str, kernel: Kernel, threads: int) -> Job:
        packed = None if kernel.packed is None else (kernel.packed, kernel.signature[kernel.packed])
        own = {"kind": kind, "path": str(kernel.path), "threads": threads, "packed": packed}
        return self._settings | own | {"scalars": kernel.scalars}

    def error(self, kernel: Kernel) -> float:
        """To hold against `tolerance`. Infinite if the kernel does not run."""
        job = self._job("compare", kernel, self._threads)
        return self._site.run([job], 60 + 2 * self.reference_seconds)[0].get("value", math.inf)
