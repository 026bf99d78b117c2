"""A tuning folder's summary.json. docs/formats.md describes it."""

import json
from pathlib import Path
from typing import Any

from loopcast.base.errors import InputError
from loopcast.base.files import read_text

FORMAT = 1
NAME = "summary.json"
_KEYS = {"format", "status", "verified", "threads", "hardware"}
_ADVICE = "To tune into this folder, move it away."


def read_summary(folder: Path) -> dict[str, Any]:
    path = folder / NAME
    try:
        summary = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path} is not a summary of `loopcast tune`: {error}. {_ADVICE}"
        ) from error
    if not isinstance(summary, dict) or not summary.keys() >= _KEYS:
        raise InputError(f"{path} is not the summary of a run of `loopcast tune`. {_ADVICE}")
    if summary["format"] != FORMAT:
        raise InputError(f"{path} has format {summary['format']}. Upgrade loopcast.")
    return summary


def is_kernel(summary: dict[str, Any]) -> bool:
    """A model has tasks, and so has a kernel with ranges of sizes."""
    return summary.get("is_kernel", "tasks" not in summary)
