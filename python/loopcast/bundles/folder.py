"""A bundle's folder. All but its manifest, its runner and its results is named by its hash."""

import contextlib
import json
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tvm.target import Target

from loopcast.base.errors import InputError, ToolchainError
from loopcast.base.files import partial_of, replacing, writing_to
from loopcast.base.native import library, library_path
from loopcast.targets.cross import architecture_of

FORMAT = 1  # As in src/bundle/bundle.h.
MANIFEST, RESULTS = "manifest", "results"
_START = "loopcast-bundle"
_SCRIPT = "runner/bundle/run.sh"


def hash_of(data: bytes) -> str:
    return str(library.hash_bytes(data))


class Batch(NamedTuple):
    """The batches of a `series` are of one workload and thread count, and share a reference."""

    name: str
    series: str


def _damage(path: Path, data: bytes) -> InputError:
    is_converted = path.suffix in ("", ".txt") and b"\r\n" in data
    cause = "has had its line ends changed, as by a copy through Windows"
    return InputError(
        f"{path} {cause if is_converted else 'is cut short, or has been edited'}. Put the file "
        f"back as loopcast wrote it, and keep the bundle's {RESULTS}."
    )


def _runner_files() -> dict[str, bytes]:
    folder = library_path().resolve().with_name("runner_source")
    paths = sorted(each for each in folder.rglob("*") if each.is_file())
    files = {f"runner/{each.relative_to(folder)}": each.read_bytes() for each in paths}
    if _SCRIPT not in files:
        raise ToolchainError(f"The runner's source is not in {folder}. Install loopcast again.")
    files["run"] = files.pop(_SCRIPT)
    return files


def _machine_of(target: Target) -> str:
    if target.kind.name == "cuda":
        return f"gpu {str(target.arch).rstrip('af')}"
    return f"cpu {architecture_of(target)}"


def _put(path: Path, data: bytes) -> None:
    """A file that a kill has cut short is in no manifest yet, and is written again."""
    if not (path.is_file() and path.read_bytes() == data):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


class Bundle:
    """`purpose` tells the run that it belongs to. Threads may share it."""

    def __init__(self, path: Path, purpose: dict[str, Any], target: Target) -> None:
        self.path, self._purpose, self._machine = path, purpose, _machine_of(target)
        self.batches: list[Batch] = []
        self._facts: dict[Batch, dict[str, Any]] = {}
        self._runner: list[str] = []
        self._lock = threading.RLock()
        if (path / MANIFEST).exists():
            self._read_manifest(path / MANIFEST)
        elif {*path.iterdir()} - {partial_of(path / MANIFEST)}:
            raise InputError(
                f"{path} is not empty, and has no bundle's {MANIFEST}. Name a new folder, or the "
                f"bundle that loopcast wrote, with the file {RESULTS} copied into it."
            )

    def _read_manifest(self, path: Path) -> None:
        data = path.read_bytes()
        start, _, version = data.partition(b"\n")[0].decode(errors="replace").strip().partition(" ")
        if start == _START and version.isdigit() and int(version) != FORMAT:
            raise InputError(f"The bundle {self.path} has format {version}. Upgrade loopcast.")
        body, _, given = data[:-1].rpartition(b"\n")
        if given != hash_of(body + b"\n").encode():
            raise _damage(path, data)
        _, purpose, *lines = body.decode().splitlines()
        written = json.loads(purpose)
        if other := [key for key, value in self._purpose.items() if written.get(key) != value]:
            raise InputError(
                f"The bundle {self.path} belongs to another run, which differs in its {other[0]}. "
                "Give the command that wrote it, or name a new folder."
            )
        first = next(n for n, line in enumerate(lines) if line.startswith("batches "))
        self.batches = [Batch(*line.split()) for line in lines[first + 1 :]]

    def save(self) -> None:
        """The batches that have been added become part of it, all at once."""
        with self._lock:
            files = {} if self._runner else _runner_files()
            self._runner += [f"{hash_of(data)} {name}" for name, data in files.items()]
            lines = [f"{_START} {FORMAT}", json.dumps(self._purpose), self._machine]
            lines += [f"runner {len(self._runner)}", *self._runner]
            lines += [f"batches {len(self.batches)}", *map(" ".join, self.batches), ""]
            body = "\n".join(lines).encode()
            with replacing(self.path / MANIFEST) as partial:
                partial.write_bytes(body + f"{hash_of(body)}\n".encode())
            # All of an earlier version's source would be compiled too.
            for path in self.path.glob("runner/*/*.c") if files else ():
                if str(path.relative_to(self.path)) not in files:
                    path.unlink()
            for name, data in files.items():
                _put(self.path / name, data)

    def store(self, data: bytes, suffix: str) -> str:
        """Gives its name."""
        name = hash_of(data) + suffix
        with self._lock:
            if not (self.path / MANIFEST).exists():
                self.save()
            _put(self.path / "files" / name, data)
        return name

    def stored(self, name: str) -> Path:
        """The file, once it is known to be whole."""
        path = self.path / "files" / name
        data = path.read_bytes() if path.exists() else b""
        if hash_of(data) != path.stem:
            raise _damage(path, data)
        return path

    def add(self, text: str, series: str) -> None:
        batch = Batch(self.store(text.encode(), ".txt"), hash_of(series.encode()))
        with self._lock:
            self.batches.append(batch)

    def facts(self, batch: Batch) -> dict[str, Any]:
        """Its first line, which the runner skips."""
        if batch not in self._facts:
            self._facts[batch] = json.loads(self.stored(batch.name).read_text().partition("\n")[0])
        return self._facts[batch]


@contextlib.contextmanager
def open_bundle(path: Path, out: Path, purpose: dict[str, Any], target: Target) -> Iterator[Bundle]:
    """`out` is where its results will go."""
    if out.resolve().is_relative_to(path.resolve()):
        raise InputError(f"The bundle {path} needs a folder of its own, with --out outside it.")
    with writing_to(path):
        yield Bundle(path, purpose, target)
