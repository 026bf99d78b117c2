"""The kernel cache: verified first choices and their objects. Deleting it loses only time.

An entry is a zip file, whose checksums show any damage. Its name is a hash of all that decides
the choice, loopcast's own files included, so no other version ever reads it.
"""

import contextlib
import dataclasses
import hashlib
import json
import os
import tempfile
import time
import zipfile
from pathlib import Path
from typing import Any

import tvm

import loopcast
from loopcast.base.cleanup import scratch_folder
from loopcast.base.errors import InputError
from loopcast.base.files import cache_folder, replacing
from loopcast.base.versions import PINNED, VERSION
from loopcast.engine.run import Run
from loopcast.engine.trial import Trial
from loopcast.engine.verify import Check
from loopcast.formats.modules import identity_digest, identity_of
from loopcast.measure.artifacts import new_artifact, remove_artifact
from loopcast.measure.timing import Kernel
from loopcast.workloads.workload import Workload

_FORMAT = 1
# Past this, the entries that were used longest ago go. One takes about 50 kB.
_MOST_BYTES = 1 << 28
_TRIAL_FACTS = ("trace", "mapping", "missing_tile", "predicted_seconds")


@dataclasses.dataclass(frozen=True)
class Cached:
    trial: Trial
    variant: str
    tolerance: float | None
    reference: str
    search: dict[str, Any] | None


def _installation() -> list[Any]:
    """A checkout changes while its version number stays."""
    files = (path for folder in loopcast.__path__ for path in Path(folder).rglob("*"))
    code = sorted(path for path in files if path.suffix in (".py", ".so"))
    return [VERSION, PINNED, *((path.stat().st_size, path.stat().st_mtime_ns) for path in code)]


def _weights_digest(run: Run) -> str:
    with tempfile.TemporaryDirectory(dir=scratch_folder()) as folder:
        run.settings.network.save(path := Path(folder, "weights"))
        return hashlib.sha256(path.read_bytes()).hexdigest()


class KernelCache:
    """One that cannot be read or written is merely empty."""

    def __init__(self, run: Run) -> None:
        self._folder, self._threads, self._has_grown = (
            cache_folder() / "kernels",
            run.threads,
            False,
        )
        # The clock is a reading, which may differ from run to run on one machine.
        hardware = {**run.machine.hardware, "clock_hz": None}
        settings = {**vars(run.settings), "network": _weights_digest(run)}
        facts = [_FORMAT, _installation(), str(run.target), hardware, settings, run.seed, run.libm]
        facts.append(run.checker and run.checker.name)
        self._context = json.dumps(facts, sort_keys=True)

    def __enter__(self) -> "KernelCache":
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):
            entries = {path: path.stat() for path in self._folder.glob("*.zip") if self._has_grown}
            size = 0
            for path in sorted(entries, key=lambda each: -entries[each].st_mtime):
                size += entries[path].st_size
                if size > _MOST_BYTES:
                    path.unlink()

    def _path(self, workload: Workload, symbol: str) -> Path:
        key = f"{self._context} {identity_digest(workload.module)} {symbol}"
        return self._folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.zip"

    def find(self, workload: Workload, symbol: str, stack: contextlib.ExitStack) -> Cached | None:
        """`stack` owns the kernel's files, which are copies."""
        path, library = self._path(workload, symbol), new_artifact(self._threads)
        stack.callback(remove_artifact, library)
        try:
            with zipfile.ZipFile(path) as entry:
                facts = json.loads(entry.read("facts.json"))
                for suffix in facts["suffixes"]:
                    library.with_suffix(suffix).write_bytes(entry.read(f"kernel{suffix}"))
            os.utime(path, (time.time(),) * 2)
        except (OSError, EOFError, KeyError, NotImplementedError, zipfile.BadZipFile):
            return None
        if identity_of(tvm.ir.load_json(facts["module"])) != identity_of(workload.module):
            return None  # TVM's hash of a function has only 64 bits.
        kernel = Kernel(**facts["kernel"], path=library)
        trial = Trial(workload, kernel=kernel, check=Check(**facts["check"]), **facts["trial"])
        return Cached(trial, **facts["task"])

    def keep(self, workload: Workload, cached: Cached) -> None:
        kernel = cached.trial.kernel
        files = [kernel.path.with_suffix(each) for each in (".so", ".o", ".cu", ".log", ".gpu")]
        files = [each for each in files if each.exists()]
        facts = {
            "module": workload.serialized,
            "suffixes": [each.suffix for each in files],
            "kernel": {key: value for key, value in vars(kernel).items() if key != "path"},
            "trial": {key: getattr(cached.trial, key) for key in _TRIAL_FACTS},
            "check": vars(cached.trial.check),
            "task": {key: value for key, value in vars(cached).items() if key != "trial"},
        }
        # An InputError is another run that is writing the same entry.
        with contextlib.suppress(OSError, InputError):
            self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)  # It holds code.
            with (
                replacing(self._path(workload, kernel.symbol)) as partial,
                zipfile.ZipFile(partial, "w") as entry,
            ):
                entry.writestr("facts.json", json.dumps(facts))
                for each in files:
                    entry.write(each, f"kernel{each.suffix}")
            self._has_grown = True
