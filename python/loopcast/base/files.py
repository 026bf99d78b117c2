"""Reading what users write, and writing files whole, one writer at a time."""

import contextlib
import fcntl
import itertools
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from loopcast.base.cleanup import watch_partial
from loopcast.base.errors import InputError

# Limits a file that is read whole, or one line of a log. The longest real one is under 1 MB.
MOST_CHARACTERS = 1 << 26
_PARTIAL = ".loopcast-partial"


def read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MOST_CHARACTERS + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"{path} is over the limit of {MOST_CHARACTERS:,} characters.")
    return text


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


def _identity(path: str | os.PathLike[str]) -> tuple[int, int] | None:
    """The same for every name of one file. None if there is no such file."""
    real = os.path.realpath(path)  # Writing would make the missing folder in `new/../file`.
    if not os.path.isfile(real):
        return None
    status = os.stat(real)
    return status.st_dev, status.st_ino


def refuse_overwriting(
    outputs: Iterable[str | os.PathLike[str] | None], inputs: Iterable[object], *, unread: str = ""
) -> None:
    """Refuses an output that is an input or another output, by any spelling or link.

    Inputs that name no file or folder, such as None or an operator, are ignored. A folder stands
    for its files and its subfolders' files, except those whose suffix is `unread`.
    """
    named = [each for each in outputs if each]
    for first, second in itertools.combinations(named, 2):
        if os.path.realpath(first) == os.path.realpath(second):
            raise InputError(f"Two outputs would both go to {second}. Give each its own file.")
    existing = {identity: each for each in named if (identity := _identity(each))}
    for source in inputs if existing else ():
        if not source or not isinstance(source, str | os.PathLike):
            continue
        files = [Path(source)]
        if os.path.isdir(source):
            found = itertools.chain(files[0].glob("*"), files[0].glob("*/*"))
            files = [each for each in found if not unread or each.suffix.lower() != unread]
        for file in files:
            if (identity := _identity(file)) in existing:
                raise InputError(
                    f"Writing {existing[identity]} would destroy the input {file}. "
                    "Name another output."
                )


def partial_of(path: Path) -> Path:
    return path.with_name(f".{path.name}{_PARTIAL}")


def _lock(descriptor: int, path: Path) -> None:
    """Takes a lock that the system releases when the process ends, however it ends."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InputError(
            f"Another run of loopcast is writing to {path}. Wait for it, or write elsewhere."
        ) from None


@contextlib.contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Makes the folder, refuses other writers meanwhile, and removes what killed ones left."""
    make_folder(folder)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        _lock(descriptor, folder)
        for partial in [*folder.glob(f".*{_PARTIAL}"), *folder.glob(f"*/.*{_PARTIAL}")]:
            with contextlib.suppress(OSError, InputError), partial.open("rb") as file:
                _lock(file.fileno(), partial)
                partial.unlink()
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write, which then takes the place of `path`: no reader sees half a file."""
    make_folder(path.parent)
    partial = partial_of(path)
    watch_partial(partial)
    with partial.open("ab") as held:
        _lock(held.fileno(), path)
        try:
            yield partial
            os.fsync(held.fileno())
            partial.replace(path)
        except BaseException as error:
            partial.unlink(missing_ok=True)
            if isinstance(error, OSError) and error.errno and not error.filename:
                error.filename = str(path)
            raise
    watch_partial(partial, is_live=False)


def cache_folder() -> Path:
    """The XDG specification says to ignore a relative path."""
    given = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (given if given.is_absolute() else Path.home() / ".cache") / "loopcast"


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def copy_file(source: Path, path: Path) -> None:
    with replacing(path) as partial:
        shutil.copy(source, partial)
