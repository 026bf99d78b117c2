"""A child's link to the device that its job runs on: this machine's, QEMU, or an RPC server's."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tvm

from loopcast.measure import board as slots
from loopcast.measure.emulation import EmulatedLibrary
from loopcast.measure.guard import guard_library
from loopcast.measure.tracker import Tracker
from loopcast.measure.worker import Job
from loopcast.targets.pool import size_pool

# For waiting on a busy server, starting CUDA, sending arguments, or compiling a kernel on loading.
_SETUP_SECONDS = 120.0
_FASTEST_CORES = 1


class SessionLost(Exception):
    """The kernel has crashed its session, or the server has died."""


class Link:
    """To this machine. CUDA starts here, in the child, and a device fault ends with the child."""

    def __init__(self, job: Job, board: np.ndarray) -> None:
        self._board = board
        self.device = tvm.cuda() if job["gpu"] else tvm.cpu()
        if job["threads"]:
            os.environ["TVM_NUM_THREADS"] = str(job["threads"])
        if job["kind"] == "compare":  # Spinning threads would take cores from other tasks.
            os.environ["TVM_THREAD_POOL_SPIN_COUNT"] = "0"

    def start_pool(self, threads: int, is_timed: bool) -> int:
        """Gives how many threads it has. Jobs that are not timed run side by side, unpinned."""
        allowed = os.sched_getaffinity(0)
        self.function("runtime.NumThreads")()  # It starts just so many, and pins this thread.
        os.sched_setaffinity(0, allowed)
        return size_pool(threads, is_timed)

    def step(self, kernel: int, seconds: float = _SETUP_SECONDS) -> None:
        """Announces work that may take this long, and whose failure is this kernel's."""
        self._board[slots.KERNEL], self._board[slots.ALLOWANCE] = kernel, seconds
        self._board[slots.HEARTBEAT] += 1

    def load(self, path: str) -> tvm.runtime.Module:
        return tvm.runtime.load_module(path)

    def function(self, name: str) -> Any:
        return tvm.get_global_func(name)

    def allowed_cpus(self) -> int:
        return len(os.sched_getaffinity(0))

    def check(self) -> None:
        """Raises if the link itself is what failed."""


class _EmulatedLink(Link):
    def __init__(self, job: Job, board: np.ndarray) -> None:
        self._board, self._job, self.device = board, job, tvm.cpu()

    def start_pool(self, threads: int, is_timed: bool) -> int:
        """Each call starts its own."""
        return threads

    def load(self, path: str) -> EmulatedLibrary:
        return EmulatedLibrary(self._job, path)


class _RemoteLink(Link):
    def __init__(self, job: Job, board: np.ndarray) -> None:
        self._board, self._uploads = board, 0
        super().step(-1)
        guard = guard_library(job["threads"], job["triple"])
        self._session = Tracker(*job["tracker"]).request()
        self._guard = self.load(str(guard))
        self._guard["start"]()
        self._end_after = self._guard["end_after"]
        self.device = self._session.cuda() if job["gpu"] else self._session.cpu()

    def step(self, kernel: int, seconds: float = _SETUP_SECONDS) -> None:
        super().step(kernel, seconds)
        # Soon after our supervisor gives up, so that a kernel that hangs does not keep the server.
        self._end_after(math.ceil(min(seconds, 1e6)) + 2)

    def start_pool(self, threads: int, is_timed: bool) -> int:
        """The count is named, or TVM would use only the cores with the highest clock."""
        self.function("runtime.config_threadpool")(_FASTEST_CORES, threads)
        return self.function("runtime.NumThreads")()

    def load(self, path: str) -> tvm.runtime.Module:
        self._uploads += 1
        name = f"{self._uploads}{Path(path).suffix}"
        self._session.upload(path, name)
        return self._session.load_module(name)

    def function(self, name: str) -> Any:
        return self._session.get_function(name)

    def allowed_cpus(self) -> int:
        return self._guard["allowed_cpus"]()

    def check(self) -> None:
        try:
            self._end_after(2)
        except Exception as error:
            raise SessionLost("the RPC session ended") from error


@contextlib.contextmanager
def linked(job: Job, board: np.ndarray) -> Iterator[Link]:
    link = (_RemoteLink if job["tracker"] else _EmulatedLink if job["emulator"] else Link)(
        job, board
    )
    try:
        link.step(-1)
        if job["kind"] != "describe" and not job.get("interpreted") and not link.device.exist:
            raise RuntimeError("TVM finds no CUDA GPU")
        threads = job["threads"]
        if threads and (started := link.start_pool(threads, job.get("timed", False))) != threads:
            raise RuntimeError(f"TVM's pool has {started} threads, not {threads}")
        yield link
    except Exception:
        link.check()
        raise
