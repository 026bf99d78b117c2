"""Files of lines, plain or compressed, read as a stream."""

import gzip
import lzma
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from loopcast.base.errors import InputError
from loopcast.base.files import MOST_CHARACTERS

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".xz": lzma.open}


def plain_name(path: Path) -> str:
    """Without the suffix of its compression."""
    return (path.stem if path.suffix.lower() in _OPENERS else path.name).lower()


def find_file(folder: Path, name: str) -> Path | None:
    found = [path for path in sorted(folder.glob("*")) if plain_name(path) == name]
    if len(found) > 1:
        raise InputError(f"{folder} holds {' and '.join(p.name for p in found)}. Keep one.")
    return found[0] if found else None


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers. A cut archive ends in an empty one."""
    opener = _OPENERS.get(path.suffix.lower(), open)
    number = 0
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            for number, line in enumerate(iter(lambda: file.readline(MOST_CHARACTERS), ""), 1):
                if len(line) == MOST_CHARACTERS:
                    limit = f"the limit of {MOST_CHARACTERS:,} characters"
                    raise InputError(f"{path}, line {number}, is over {limit}.")
                if line.strip():
                    yield number, line
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        if number == 0:
            raise InputError(f"Cannot read {path}: {error}") from error
        yield number + 1, ""
