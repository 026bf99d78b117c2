"""Checks, in what the compiler made of it, that a mapping's program really is tensorized."""

import re
from pathlib import Path
from typing import Any

from loopcast.tensorize.records import INTRINSICS


def shows_tile(code: str, mapping: dict[str, Any]) -> bool:
    """In assembly, one stretch with no label must have an instruction for each vector of the tile.

    Finding one would prove little, as LLVM uses these instructions for plain code too.
    """
    intrinsic = INTRINSICS[mapping["intrinsic"]]
    if intrinsic.gpu:
        return re.search(intrinsic.evidence, code) is not None
    rows, lanes = mapping["tile"]
    stretches = re.split(r"^\.LBB\w+:", code, flags=re.MULTILINE)
    most = max(len(re.findall(intrinsic.evidence, each)) for each in stretches)
    return most >= rows * lanes // intrinsic.lanes


def missing_tile(library: Path, mapping: dict[str, Any]) -> str | None:
    """Why a mapping's program is not tensorized, by the code beside its library; None if it is."""
    is_gpu = INTRINSICS[mapping["intrinsic"]].gpu
    if shows_tile(library.with_suffix(".cu" if is_gpu else ".s").read_text(), mapping):
        return None
    return f"the compiler did not turn its tile into {mapping['intrinsic']}'s instructions"


def explain_absence(search: dict[str, Any] | None, status: str) -> str:
    """Why a task with this search report and status has no mapping."""
    lost = {
        "tuned": "a schedule with no intrinsic won",
        "predicted": "the model prefers a schedule with no intrinsic",
        "original": "the original was kept",
    }
    mappings = search["mappings"] if search else {}
    if status == "tuned" and mappings and not mappings["proposed"]:
        lost[status] = "no mapping gave a valid program that promised to be faster"
    return str(mappings.get("obstacle") or lost[status])
