"""This process's scratch folder, and the janitor that removes it."""

import atexit
import contextlib
import errno
import fcntl
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

_PREFIX = "loopcast-scratch-"
# With less than this free, a failure is put down to the disk.
_LEAST_FREE_BYTES = 8 << 20


def _remove_abandoned(parent: Path) -> None:
    """Removes scratch folders that killed runs left. A running process locks its own."""
    for folder in parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)


class _Scratch:
    def __init__(self) -> None:
        self.folder = Path(tempfile.gettempdir(), _PREFIX + secrets.token_hex(6))
        _remove_abandoned(self.folder.parent)
        self.janitor = subprocess.Popen(
            [sys.executable, "-I", "-S", Path(__file__).with_name("janitor.py"), self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,  # What is aimed at our process group must spare it.
        )
        atexit.register(tidy_up)
        while not self.folder.exists():  # Until it is locked, another run may take it for stale.
            self.folder.mkdir(0o700)
            with contextlib.suppress(FileNotFoundError):
                fcntl.flock(os.open(self.folder, os.O_RDONLY), fcntl.LOCK_EX)


_making = threading.Lock()
_made: list[_Scratch] = []


def _scratch() -> _Scratch:
    with _making:
        if not _made:
            _made.append(_Scratch())
        return _made[0]


def scratch_folder() -> Path:
    return _scratch().folder


def _tell(kind: str, subject: int | str, is_live: bool) -> None:
    pipe = _scratch().janitor.stdin
    assert pipe
    with contextlib.suppress(OSError, ValueError):  # It has been killed, or has done its work.
        pipe.write(json.dumps([kind, subject, is_live]).encode() + b"\n")


def watch_group(group: int, is_live: bool = True) -> None:
    _tell("group", group, is_live)


def watch_partial(path: Path, is_live: bool = True) -> None:
    _tell("partial", str(path.absolute()), is_live)


def tidy_up() -> None:
    """Has the janitor work now, as this process is about to end."""
    for scratch in _made:
        assert scratch.janitor.stdin
        scratch.janitor.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):  # A fork of ours may still need it.
            scratch.janitor.wait(1)


def require_room() -> None:
    """Keeps a full disk from being recorded as the failure of a kernel."""
    if shutil.disk_usage(scratch_folder()).free < _LEAST_FREE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(scratch_folder().parent))
