"""Where built candidates live, and how they are removed."""

import contextlib
import re
import tempfile
from pathlib import Path

from loopcast.base.cleanup import scratch_folder

_FOLDER_PREFIX = "loopcast-build-"
# What a build may leave beside its library: its objects; for CUDA also its source, the compiler's
# log, and its device module as TVM serializes that.
_BY_PRODUCTS = (".o", ".pack.o", ".cu", ".log", ".gpu")


def new_artifact(threads: int) -> Path:
    """A path in a folder of its own, because stock TVM removes an artifact's whole folder.

    The name carries the thread count, which TVM's interface does not pass to a runner.
    """
    folder = tempfile.mkdtemp(prefix=_FOLDER_PREFIX, dir=scratch_folder())
    return Path(folder, f"kernel-{threads}-threads.so")


def artifact_threads(path: Path) -> int | None:
    match = re.fullmatch(r"kernel-(\d+)-threads\.so", path.name)
    return int(match[1]) if match else None


def remove_artifact(path: Path) -> None:
    """Removes the file. If we made its folder: also its by-products, and the folder if empty."""
    with contextlib.suppress(OSError):
        path.unlink(missing_ok=True)
        if path.parent.name.startswith(_FOLDER_PREFIX):
            for suffix in _BY_PRODUCTS:
                path.with_suffix(suffix).unlink(missing_ok=True)
            path.parent.rmdir()
