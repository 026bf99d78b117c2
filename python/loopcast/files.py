"""Reading what users write, and writing files whole."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from loopcast.errors import InputError


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {path}: {error.strerror}.") from error


def require_writable(path: str | os.PathLike[str] | None) -> None:
    """Refuses a file's name now, and not once the work for it is done."""
    if path is None:
        return
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder. Name a file in it.")
    nearest = next(each for each in Path(path).absolute().parents if os.path.exists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"Cannot write {path}, as {nearest} is no folder that may be written to.")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write, which then takes the place of `path`: no reader sees half a file."""
    make_folder(path.parent)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
