"""A tuning folder's library and summary.json. docs/formats.md describes them."""

import json
from pathlib import Path
from time import monotonic
from typing import Any

from loopcast.base.files import copy_file, write_text
from loopcast.base.interruption import publishing
from loopcast.engine.run import Run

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
