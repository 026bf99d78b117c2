"""The fork server's children."""

import contextlib
import gc
import json
import mmap
import os
import signal
import socket
import time

import numpy as np

from loopcast.base.errors import gist
from loopcast.measure import board, jobs
from loopcast.measure.link import SessionLost
from loopcast.measure.worker import Job

# A longer build may have left its child with a lot of memory.
_LONGEST_REUSED_SECONDS = 2.0
_IDLE_SECONDS = 3.0


class Child:
    """A forked process at work on a job.

    One that has built a kernel takes further builds, since a new process spends as long on
    faulting LLVM's pages in as on a small kernel. One that has run a kernel is never used again.
    """

    def __init__(self, job: Job, inherited: list[socket.socket]) -> None:
        self.board = np.frombuffer(mmap.mmap(-1, 8 * board.size(job)), dtype=np.float64)
        self.is_alive = True
        self._begin(job)
        self.line, other_end = socket.socketpair()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                gc.freeze()  # Or a collection would copy every page of the server's objects.
                for each in [self.line, *inherited]:  # Or no one would notice the server's death.
                    each.close()
                self._work(job, other_end)
            finally:
                os._exit(0)
        other_end.close()

    def _begin(self, job: Job) -> None:
        self._is_build, self._since = job["kind"] == "build", time.monotonic()
        self._output, self._heartbeat, self._stalled_seconds = b"", 0.0, 0.0

    def _work(self, job: Job, line: socket.socket) -> None:
        further = map(json.loads, line.makefile("rb"))
        while job:
            try:
                reply = {"value": jobs.perform(job, self.board)}
            except Exception as error:
                self._error = error  # Keeps its tensors: freeing them after a device fault aborts.
                kind = "crash" if type(error) is SessionLost else "error"
                reply = self._failure(kind, gist(error))
            line.sendall(json.dumps(reply).encode() + b"\n")
            job = next(further, {})

    def _failure(self, kind: str, detail: str) -> Job:
        return {"failure": kind, "detail": detail, "board": self.board.tolist()}

    def take(self, job: Job) -> bool:
        """Another build, for a child that is idle. False if it has died meanwhile."""
        self._begin(job)
        with contextlib.suppress(ConnectionError):
            self.line.sendall(json.dumps(job).encode() + b"\n")
            return True
        self.end()
        return False

    def end_if_long_idle(self) -> None:
        if time.monotonic() - self._since > _IDLE_SECONDS:
            self.end()

    def end(self) -> int:
        self.is_alive = False
        os.kill(self.pid, signal.SIGKILL)
        self.line.close()
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])

    def _read(self) -> Job | None:
        chunk = b""
        with contextlib.suppress(ConnectionError):
            chunk = self.line.recv(1 << 16)
        if not chunk:
            code = self.end()
            cause = f"killed by {signal.strsignal(-code)}" if code < 0 else f"exit status {code}"
            return self._failure("crash", cause)
        self._output += chunk
        if not chunk.endswith(b"\n"):
            return None
        reply, now = json.loads(self._output), time.monotonic()
        if not (
            self._is_build and "value" in reply and now - self._since < _LONGEST_REUSED_SECONDS
        ):
            self.end()
        self._since = now
        return reply

    def advance(self, readable: bool, elapsed: float, timeout: float) -> Job | None:
        """The reply, once the job has ended one way or another."""
        if readable:
            return self._read()
        moved = self.board[board.HEARTBEAT] != self._heartbeat
        self._heartbeat = self.board[board.HEARTBEAT]
        timeout = self.board[board.ALLOWANCE] or timeout
        self._stalled_seconds = 0.0 if moved else self._stalled_seconds + elapsed
        if self._stalled_seconds < timeout:
            return None
        self.end()
        return self._failure("timeout", f"stopped after {timeout:g} s")
