"""The fork server: each request comes on a socket of its own, which takes the reply.

worker.py is the other end.
"""

import contextlib
import gc
import json
import mmap
import os
import select
import signal
import socket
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

    def __init__(self, job: Job, inherited: list[socket.socket]) -> None:
        self.board = np.frombuffer(mmap.mmap(-1, 8 * board.size(job)), dtype=np.float64)
        self.output = b""
        self.heartbeat = 0.0
        self.stalled_seconds = 0.0
        self.pipe, write_end = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                gc.freeze()  # Or a collection would copy every page of the server's objects.
                for each in inherited:  # Or a caller would not notice the server's death.
                    each.close()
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


class _Request:
    """One caller's jobs."""

    def __init__(self, descriptor: int) -> None:
        self.caller = socket.socket(fileno=descriptor)
        with self.caller.makefile("rb") as stream:
            line = stream.readline()
        # A caller that was interrupted while sending wants nothing.
        request = json.loads(line) if line.endswith(b"\n") else {}
        self.waiting = list(enumerate(request.get("jobs", [])))[::-1]
        self.timeout, self.parallel = request.get("timeout", 0), request.get("parallel", 0)
        self.is_exclusive = request.get("exclusive", False)
        self.running: dict[int, _Child] = {}
        self.replies: dict[int, Job] = {}

    def advance(self, ready: list[Any], elapsed: float) -> bool:
        """Whether it goes on."""
        if self.caller in ready:  # Only its closing can be read.
            self.close()
            return False
        for number, child in list(self.running.items()):
            if (reply := child.advance(child.pipe in ready, elapsed, self.timeout)) is not None:
                self.replies[number] = reply
                del self.running[number]
        if self.waiting or self.running:
            return True
        replies = [self.replies[number] for number in sorted(self.replies)]
        with contextlib.suppress(ConnectionError):
            self.caller.sendall(json.dumps(replies).encode() + b"\n")
        self.close()
        return False

    def close(self) -> None:
        for child in self.running.values():
            child.end()
        self.caller.close()


def _start_jobs(requests: list[_Request], door: socket.socket) -> None:
    """In the order of arrival. An exclusive request waits for those before it, and runs alone."""
    sockets = [door, *(each.caller for each in requests)]
    for place, request in enumerate(requests):
        if request.is_exclusive and place > 0:
            return
        while request.waiting and sum(len(each.running) for each in requests) < request.parallel:
            number, job = request.waiting.pop()
            request.running[number] = _Child(job, sockets)
        if request.is_exclusive:
            return


def _serve(door: socket.socket) -> None:
    """Until the caller's process has gone."""
    requests: list[_Request] = []
    while True:
        _start_jobs(requests, door)
        watched: list[Any] = [door, *(each.caller for each in requests)]
        watched += [child.pipe for each in requests for child in each.running.values()]
        before = time.monotonic()
        ready = select.select(watched, [], [], _TICK_SECONDS if requests else None)[0]
        # Time spent suspended (Ctrl-Z, a sleeping laptop) is no candidate's fault.
        elapsed = min(time.monotonic() - before, 2 * _TICK_SECONDS)
        requests = [each for each in requests if each.advance(ready, elapsed)]
        if door in ready:
            descriptors = socket.recv_fds(door, 1, 1)[1]
            if not descriptors:
                break
            requests.append(_Request(descriptors[0]))
    for each in requests:
        each.close()


def main() -> None:
    os.dup2(2, 1)  # What TVM or a kernel prints must stay out of the command's result.
    jobs.warm_up()
    _serve(socket.socket(fileno=sys.stdin.fileno()))
    os._exit(0)  # TVM's tear-down is slow.
