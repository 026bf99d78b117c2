"""Checks a schedule's results against the unscheduled function's."""

import math
import signal
from pathlib import Path

from loopcast.errors import ToolchainError
from loopcast.measure.timing import Kernel
from loopcast.measure.worker import Job, shared_worker
from loopcast.model.program import Counts

_EPSILONS = {
    "float8": 2.0**-3,
    "bfloat16": 2.0**-7,
    "float16": 2.0**-10,
    "float32": 2.0**-23,
    "float64": 2.0**-52,
}
# The largest of millions of rounding errors is several times the typical one.
_MARGIN = 8
# An unscheduled function may take minutes. One that takes longer is taken to hang.
_ORIGINAL_TIMEOUT = 600.0


class Untunable(Exception):
    """The original is kept, for this reason."""


def tolerance(counts: Counts) -> float:
    """Rounding errors of the narrowest type that is computed in add up like a random walk."""
    dtypes = [*counts.operations, *counts.stored_bytes]
    epsilon = max((_EPSILONS.get(dtype, 0.0) for dtype in dtypes), default=0.0)
    # Past a half, an output of zeros could pass.
    return min(_MARGIN * epsilon * math.sqrt(counts.longest_reduction), 0.45)


class Verifier:
    """Runs the original once, and keeps its results in `folder`."""

    def __init__(self, original: Kernel, counts: Counts, threads: int, folder: Path) -> None:
        self.tolerance = tolerance(counts)
        self._settings: Job = {
            "signature": original.signature,
            "index_bound": original.index_bound,
            "threads": threads,
            "folder": str(folder),
        }
        reply = self._run("record", original, _ORIGINAL_TIMEOUT)
        if str(signal.strsignal(signal.SIGILL)) in reply.get("detail", ""):
            raise ToolchainError("This CPU cannot run code for the target. Leave the target out.")
        if "value" not in reply:
            raise Untunable(f"it does not run on generated inputs ({reply['detail']})")
        self._settings["signed"] = reply["value"]["signed"]
        self.original_seconds: float = reply["value"]["seconds"]

    def _run(self, kind: str, kernel: Kernel, timeout: float) -> Job:
        job = {**self._settings, "kind": kind, "path": str(kernel.path)}
        return shared_worker().run([job], timeout)[0]

    def error(self, kernel: Kernel) -> float:
        """To hold against `tolerance`. Infinite if the kernel does not run."""
        return self._run("compare", kernel, 60 + 2 * self.original_seconds).get("value", math.inf)
