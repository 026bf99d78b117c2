"""The caller's end of the fork server. It imports no TVM, so that both can start at once."""

import atexit
import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import threading
from typing import Any

from loopcast.base.cleanup import require_room, scratch_folder, watch_group
from loopcast.base.errors import ToolchainError

Job = dict[str, Any]

# The working directory leaves the path first, or a user's copy.py would stand in for Python's.
_START = """
import sys
sys.path[:] = filter(None, sys.path)
from loopcast.measure.server import main
main()
"""


class Worker:
    """Runs jobs, each in a child forked from a warm server.

    The server is spawned, since the caller's own thread pool or CUDA would not survive a fork.
    One request runs at a time, so nothing is built while something is timed.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._server: subprocess.Popen[str] | None = None
        atexit.register(self.stop)

    def start(self) -> subprocess.Popen[str]:
        with self._lock:
            if self._server is None or self._server.poll() is not None:
                self.stop()
                # NumPy's BLAS would otherwise start threads in a process that forks.
                settings = {"OPENBLAS_NUM_THREADS": "1", "TMPDIR": str(scratch_folder())}
                self._server = subprocess.Popen(
                    [sys.executable, "-c", _START],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                    env={**os.environ, **settings},
                    start_new_session=True,  # So that it ends as one, with its linkers too.
                )
                watch_group(self._server.pid)
            return self._server

    def stop(self) -> None:
        server, self._server = self._server, None
        if server is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()
            watch_group(server.pid, is_live=False)

    def run(self, jobs: list[Job], timeout: float, parallel: int = 1) -> list[Job]:
        """A reply for each job: its "value", or else a "failure" with its "detail" and "board".

        A job is killed after `timeout` seconds with no sign of progress.
        """
        if not jobs:
            return []
        request = json.dumps({"jobs": jobs, "timeout": timeout, "parallel": parallel})
        with self._lock:
            server = self.start()
            assert server.stdin is not None and server.stdout is not None
            reply = ""
            try:
                with contextlib.suppress(BrokenPipeError):
                    print(request, file=server.stdin, flush=True)
                    reply = server.stdout.readline()
            finally:
                if not reply:  # After an interruption, its answer would go to the next request.
                    self.stop()
        if not reply:
            raise ToolchainError("The measuring process ended unexpectedly; see its output above.")
        replies = json.loads(reply)
        if any("failure" in each for each in replies):
            require_room()
        return replies


@functools.cache
def shared_worker() -> Worker:
    return Worker()
