"""TVM's own RPC tracker and servers, on loopback."""

import contextlib
import socket
import time

import psutil
from tvm import rpc
from tvm.rpc.tracker import Tracker

from loopcast.base.errors import ToolchainError
from loopcast.measure.tracker import parse_tracker

HOST = "127.0.0.1"


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def _ports():
    port = free_port()
    return {"port": port, "port_end": port + 1}


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.03)


def loaded_kernels(server):
    """How many libraries the server's present session has been sent, besides the guard."""
    with contextlib.suppress(psutil.Error, OSError):
        for session in psutil.Process(server.proc._proc.pid).children(recursive=True):
            if session.parent().pid != server.proc._proc.pid:
                paths = {each.path for each in session.memory_maps()}
                return sum(path.startswith(session.cwd()) for path in paths) - 1
    return 0


class Cluster:
    def __init__(self):
        self._tracker = Tracker(HOST, **_ports(), silent=True)
        self.address = f"{HOST}:{self._tracker.port}"
        self._servers = []

    def count(self, key):
        try:
            return parse_tracker(self.address, key).servers()
        except (ToolchainError, ValueError):
            return 0

    def add_servers(self, key, count):
        place = (HOST, self._tracker.port)
        added = [
            rpc.Server(HOST, **_ports(), key=key, tracker_addr=place, silent=True)
            for _ in range(count)
        ]
        self._servers += added
        wait_until(lambda: self.count(key) == count)
        return added

    def close(self):
        for each in [*self._servers, self._tracker]:
            each.terminate()
