"""The fork server: each request comes on a socket of its own, which takes the reply.

worker.py is the other end.
"""

import contextlib
import json
import os
import select
import socket
import sys
import time
from typing import Any

from loopcast.measure import jobs
from loopcast.measure.children import Child
from loopcast.measure.worker import Job

_TICK_SECONDS = 0.05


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
        self.running: dict[int, Child] = {}
        self.replies: dict[int, Job] = {}

    def advance(self, ready: list[Any], elapsed: float, idle: list[Child]) -> bool:
        """Whether it goes on. Children that could build again join the `idle` ones."""
        if self.caller in ready:  # Only its closing can be read.
            self.close()
            return False
        for number, child in list(self.running.items()):
            if (reply := child.advance(child.line in ready, elapsed, self.timeout)) is not None:
                self.replies[number] = reply
                del self.running[number]
                idle += [child] if child.is_alive else []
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


def _child_for(job: Job, idle: list[Child], sockets: list[socket.socket]) -> Child:
    while idle and job["kind"] == "build":
        if (child := idle.pop()).take(job):
            return child
    return Child(job, sockets)


def _start_jobs(requests: list[_Request], idle: list[Child], door: socket.socket) -> None:
    """In the order of arrival. An exclusive request waits for those before it, and runs alone."""
    sockets = [door, *(each.caller for each in requests)]
    for place, request in enumerate(requests):
        if request.is_exclusive and place > 0:
            return
        while request.waiting and sum(len(each.running) for each in requests) < request.parallel:
            number, job = request.waiting.pop()
            request.running[number] = _child_for(job, idle, sockets)
        if request.is_exclusive:
            return


def _serve(door: socket.socket) -> None:
    """Until the caller's process has gone."""
    requests: list[_Request] = []
    idle: list[Child] = []
    while True:
        _start_jobs(requests, idle, door)
        for child in idle:
            child.end_if_long_idle()
        idle = [child for child in idle if child.is_alive]
        watched: list[Any] = [door, *(each.caller for each in requests)]
        watched += [child.line for each in requests for child in each.running.values()]
        before = time.monotonic()
        ready = select.select(watched, [], [], _TICK_SECONDS if requests or idle else None)[0]
        # Time spent suspended (Ctrl-Z, a sleeping laptop) is no candidate's fault.
        elapsed = min(time.monotonic() - before, 2 * _TICK_SECONDS)
        requests = [each for each in requests if each.advance(ready, elapsed, idle)]
        if door in ready:
            descriptors = socket.recv_fds(door, 1, 1)[1]
            if not descriptors:
                break
            requests.append(_Request(descriptors[0]))
    for each in requests:
        each.close()
    for child in idle:
        child.end()


def main() -> None:
    os.dup2(2, 1)  # What TVM or a kernel prints must stay out of the command's result.
    jobs.warm_up()
    _serve(socket.socket(fileno=sys.stdin.fileno()))
    os._exit(0)  # TVM's tear-down is slow.
