"""A script that outlives its parent, however that ends, and then tidies up after it.

Its argument is the scratch folder. Each line of its input is [kind, subject, whether it is live].
"""

import contextlib
import fcntl
import json
import os
import shutil
import signal
import sys
import time

# A process that was just killed may still finish making a file.
_SWEEPS, _PAUSE_SECONDS = 20, 0.02


def _remove_partial(path: str) -> None:
    with open(path, "rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # A later run may have taken it over.
        os.unlink(path)


def main(scratch: str) -> None:
    live = set()
    for kind, subject, is_live in map(json.loads, sys.stdin):
        live.add((kind, subject))
        if not is_live:
            live.remove((kind, subject))
    for kind, subject in live:
        with contextlib.suppress(OSError):
            if kind == "group":
                os.killpg(subject, signal.SIGKILL)
            else:
                _remove_partial(subject)
    for _ in range(_SWEEPS):
        shutil.rmtree(scratch, ignore_errors=True)
        if not os.path.exists(scratch):
            break
        time.sleep(_PAUSE_SECONDS)


if __name__ == "__main__":
    main(sys.argv[1])
