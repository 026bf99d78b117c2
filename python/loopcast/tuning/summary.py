"""A tuning folder's library and summary.json. docs/formats.md describes them."""

import json
from pathlib import Path
from time import monotonic
from typing import Any

from loopcast.errors import InputError
from loopcast.files import copy_file, read_text, write_text
from loopcast.lifetime.interruption import publishing
from loopcast.tuning.run import Run

_FORMAT = 1
_NAME = "summary.json"


def has_result(folder: Path) -> bool:
    return (folder / _NAME).exists()


def publish(run: Run, library: Path, entries: dict[str, Any], is_finished: bool) -> dict[str, Any]:
    """Gives the summary, as it is written."""
    summary = {
        "format": _FORMAT,
        **dict.fromkeys(["workload", "status", "reason", "seconds", "gflops", "original_seconds"]),
        **dict.fromkeys(["speedup", "predicted_seconds"]),
        **{"verified": False, "error": None, "tolerance": None},
        **entries,
        "measured": entries.get("seconds") is not None,
        "finished": is_finished,
        "wall_seconds": monotonic() - run.budget.start,
        "threads": run.threads,
        "environment": {"TVM_NUM_THREADS": str(run.threads)} if run.threads else {},
        "seed": run.seed,
        "approximations": run.approximates,
        "target": json.loads(str(run.target)),
        "hardware": run.machine.hardware,
    }
    text, source = json.dumps(summary, indent=2), library.with_suffix(".cu")
    with publishing(summary := json.loads(text)):
        copy_file(library, run.folder / "module.so")
        if source.exists():
            copy_file(source, run.folder / "kernel.cu")
        else:
            (run.folder / "kernel.cu").unlink(missing_ok=True)
        write_text(run.folder / _NAME, text + "\n")
    return summary


def read_summary(folder: Path) -> dict[str, Any]:
    path = folder / _NAME
    try:
        summary = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is damaged: {error}. Tune again, to write it anew.") from error
    if not isinstance(summary, dict) or not {"format", "hardware"} <= summary.keys():
        raise InputError(f"{path} is not the summary of a run of `loopcast tune`.")
    if summary["format"] != _FORMAT:
        raise InputError(f"{path} has format {summary['format']}. Upgrade loopcast.")
    return summary
