"""The caller's end of the fork server. It imports no TVM, so that both can start at once."""

import atexit
import contextlib
import functools
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from typing import Any

from loopcast.base.cleanup import require_room, scratch_folder, watch_group
from loopcast.base.errors import ToolchainError

Job = dict[str, Any]

# The working directory leaves the path first, or a user's copy.py would stand in for Python's.
# Collecting garbage less often shortens TVM's import. So does hiding PyTorch, which TVM would load.
_START = """
import gc, sys
gc.set_threshold(100_000)
sys.path[:] = filter(None, sys.path)
sys.modules["torch"] = None
from loopcast.measure.server import main
main()
"""


class Worker:
    """Runs jobs, each in a child forked from a warm server.

    The server is spawned, since the caller's own thread pool or CUDA would not survive a fork.
    Several threads may have requests under way.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._server: subprocess.Popen[bytes] | None = None
        atexit.register(self.stop)

    def start(self) -> subprocess.Popen[bytes]:
        with self._lock:
            if self._server is None or self._server.poll() is not None:
                self.stop()
                # NumPy's BLAS would otherwise start threads in a process that forks.
                settings = {"OPENBLAS_NUM_THREADS": "1", "TMPDIR": str(scratch_folder())}
                self._door, other_end = socket.socketpair()
                with other_end:
                    self._server = subprocess.Popen(
                        [sys.executable, "-c", _START],
                        stdin=other_end.fileno(),
                        stdout=subprocess.DEVNULL,
                        env={**os.environ, **settings},
                        start_new_session=True,  # So that it ends as one, with its linkers too.
                    )
                watch_group(self._server.pid)
            return self._server

    def stop(self) -> None:
        """Requests that are under way raise a ToolchainError."""
        with self._lock:
            server, self._server = self._server, None
            if server is not None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(server.pid, signal.SIGKILL)
                server.wait()
                self._door.close()
                watch_group(server.pid, is_live=False)

    def _exchange(self, request: Job) -> bytes:
        """Closing the socket, as an interruption does, has the server end the request's jobs."""
        ours, theirs = socket.socketpair()
        with ours, ours.makefile("rb") as stream, contextlib.suppress(ConnectionError):
            with self._lock, theirs:
                self.start()
                socket.send_fds(self._door, [b"r"], [theirs.fileno()])
            ours.sendall(json.dumps(request).encode() + b"\n")
            return stream.readline()
        return b""

    def run(
        self, jobs: list[Job], timeout: float, parallel: int = 1, exclusive: bool = False
    ) -> list[Job]:
        """A reply for each job: its "value", or else a "failure" with its "detail" and "board".

        A job starts once fewer than `parallel` are running, and is killed after `timeout` seconds
        with no sign of progress. No other request's jobs run beside `exclusive` ones.
        """
        if not jobs:
            return []
        reply = self._exchange(
            {"jobs": jobs, "timeout": timeout, "parallel": parallel, "exclusive": exclusive}
        )
        if not reply.endswith(b"\n"):
            raise ToolchainError("The measuring process ended unexpectedly; see its output above.")
        replies = json.loads(reply)
        if any("failure" in each for each in replies):
            require_room()
        return replies


@functools.cache
def shared_worker() -> Worker:
    return Worker()
