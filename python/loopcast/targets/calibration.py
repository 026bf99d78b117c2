"""What the units of work cost on this CPU. src/calibrate measures that, once for a machine."""

import contextlib
import hashlib
import json
import threading
from pathlib import Path
from typing import Any

import yaml

from loopcast.base.errors import InputError
from loopcast.base.files import cache_folder, write_text
from loopcast.base.native import library
from loopcast.targets.devices import CALIBRATION, Description
from loopcast.targets.hardware import cpu_target, describe_local, usable_cores

_FORMAT = 2
_SECONDS = 1.0

_measuring = threading.Lock()
# By the file that should hold them, for where that cannot be written.
_unsaved: dict[Path, dict[str, float]] = {}


def _path() -> Path:
    """Machines may share a home folder, so each kind has a file of its own."""
    return cache_folder() / f"calibration-{_digest(_machine())[:12]}.json"


def _machine() -> dict[str, Any]:
    """The clock is a reading, which may differ from run to run on one machine."""
    return {**describe_local(), "clock_hz": None, "has_two_cores": usable_cores() > 1}


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _contents(nanoseconds: Any) -> dict[str, Any]:
    facts = {"format": _FORMAT, "machine": _machine(), "nanoseconds": nanoseconds}
    return facts | {"sha256": _digest(facts)}


def _stored() -> dict[str, float] | None:
    """None unless the file is whole, and of this machine."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        found = json.loads(_path().read_bytes())
        if found == _contents(found["nanoseconds"]):
            library.check_device({**describe_local(), CALIBRATION: {**found["nanoseconds"]}})
            return found["nanoseconds"]
    return None


def keep(nanoseconds: dict[str, float]) -> None:
    try:
        cache_folder().mkdir(0o700, parents=True, exist_ok=True)
        write_text(_path(), json.dumps(_contents(nanoseconds), indent=2) + "\n")
    except (OSError, InputError):
        _unsaved[_path()] = nanoseconds


def calibrated_local(anew: bool = False) -> Description:
    """This CPU, with its measured costs."""
    with _measuring:
        costs = None if anew else _stored() or _unsaved.get(_path())
        if costs is None:
            measured = library.calibrate(_SECONDS).items()
            keep(costs := {str(name): float(f"{cost:.3g}") for name, cost in sorted(measured)})
    return {**describe_local(), CALIBRATION: costs}


def save_device(path: Path, description: Description) -> None:
    """As a file for `--device`."""
    facts = {key: value for key, value in description.items() if key != "mcpu"}
    target = {
        "kind": "llvm",
        "mtriple": str(cpu_target().attrs["mtriple"]),
        "mcpu": description["mcpu"],
    }
    write_text(path, yaml.safe_dump({"target": json.dumps(target)} | facts, sort_keys=False))
