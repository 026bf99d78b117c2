"""A tuning folder's summary.json. docs/formats.md describes it."""

import json
from pathlib import Path
from time import monotonic
from typing import Any

from loopcast.errors import InputError
from loopcast.files import read_text, replacing
from loopcast.tuning.run import Run

_FORMAT = 1
_NAME = "summary.json"


def write_summary(run: Run, entries: dict[str, Any]) -> dict[str, Any]:
    summary = {
        "format": _FORMAT,
        **dict.fromkeys(["workload", "status", "reason", "seconds", "gflops", "original_seconds"]),
        **dict.fromkeys(["speedup", "predicted_seconds"]),
        **{"verified": False, "error": None, "tolerance": None},
        **entries,
        "wall_seconds": monotonic() - run.budget.start,
        "threads": run.threads,
        "environment": {"TVM_NUM_THREADS": str(run.threads)} if run.threads else {},
        "seed": run.seed,
        "approximations": run.approximates,
        "target": json.loads(str(run.target)),
        "hardware": run.machine.hardware,
    }
    text = json.dumps(summary, indent=2)
    with replacing(run.folder / _NAME) as partial:
        partial.write_text(text + "\n")
    return json.loads(text)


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
    if "digest" not in summary and not all("digest" in t for t in summary.get("tasks", [{}])):
        raise InputError(f"{path} does not name its kernels. Tune again, to write it anew.")
    return summary
