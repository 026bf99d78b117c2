"""The fork server: one JSON request a line in, one JSON reply a line out. See worker.py."""

import contextlib
import json
import mmap
import os
import select
import signal
import sys
import time
from typing import Any

import numpy as np

from loopcast.base.errors import gist
from loopcast.measure import board, jobs
from loopcast.measure.link import SessionLost
from loopcast.measure.worker import Job

_TICK_SECONDS = 0.05


class _Child:
    """A forked process at work on one job."""

    def __init__(self, job: Job) -> None:
        self.board = np.frombuffer(mmap.mmap(-1, 8 * board.size(job)), dtype=np.float64)
        self.output = b""
        self.heartbeat = 0.0
        self.stalled_seconds = 0.0
        self.pipe, write_end = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                with os.fdopen(write_end, "w") as pipe:
                    json.dump(self._work(job), pipe)
            finally:
                os._exit(0)
        os.close(write_end)

    def _work(self, job: Job) -> Job:
        try:
            return {"value": jobs.perform(job, self.board)}
        except Exception as error:
            self.error = error  # Keeps its tensors: freeing them after a device fault would abort.
            return self._failure("crash" if type(error) is SessionLost else "error", gist(error))

    def _failure(self, kind: str, detail: str) -> Job:
        return {"failure": kind, "detail": detail, "board": self.board.tolist()}

    def end(self) -> int:
        os.kill(self.pid, signal.SIGKILL)
        os.close(self.pipe)
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])

    def advance(self, readable: bool, elapsed: float, timeout: float) -> Job | None:
        """The reply, once the child has ended one way or another."""
        if readable:
            chunk = os.read(self.pipe, 1 << 16)
            self.output += chunk
            if chunk:
                return None
            code = self.end()
            if self.output.endswith(b"}"):
                return json.loads(self.output)
            cause = f"killed by {signal.strsignal(-code)}" if code < 0 else f"exit status {code}"
            return self._failure("crash", cause)
        moved = self.board[board.HEARTBEAT] != self.heartbeat
        self.heartbeat = self.board[board.HEARTBEAT]
        timeout = self.board[board.ALLOWANCE] or timeout
        self.stalled_seconds = 0.0 if moved else self.stalled_seconds + elapsed
        if self.stalled_seconds < timeout:
            return None
        self.end()
        return self._failure("timeout", f"stopped after {timeout:g} s")


def _serve(request: Job) -> list[Job]:
    waiting = list(enumerate(request["jobs"]))[::-1]
    running: dict[int, _Child] = {}
    replies: dict[int, Job] = {}
    try:
        while waiting or running:
            while waiting and len(running) < request["parallel"]:
                number, job = waiting.pop()
                running[number] = _Child(job)
            before = time.monotonic()
            watched: list[Any] = [sys.stdin, *(child.pipe for child in running.values())]
            ready = select.select(watched, [], [], _TICK_SECONDS)[0]
            if sys.stdin in ready:  # The caller has gone.
                sys.exit()
            # Time spent suspended (Ctrl-Z, a sleeping laptop) is no candidate's fault.
            elapsed = min(time.monotonic() - before, 2 * _TICK_SECONDS)
            for number, child in list(running.items()):
                reply = child.advance(child.pipe in ready, elapsed, request["timeout"])
                if reply is not None:
                    replies[number] = reply
                    del running[number]
    finally:
        for child in running.values():
            child.end()
    return [replies[number] for number in sorted(replies)]


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever TVM or a kernel prints stays out of the replies.
    with contextlib.suppress(SystemExit, BrokenPipeError):
        jobs.warm_up()
        for line in sys.stdin:
            print(json.dumps(_serve(json.loads(line))), file=replies, flush=True)
    os._exit(0)  # TVM's tear-down is slow.
