"""Checks, in what the compiler made of it, that a mapping's program really is tensorized."""

import re
from pathlib import Path
from typing import Any

import tvm

from loopcast.measure.builder import default_build_timeout
from loopcast.measure.worker import shared_worker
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


def _code_of(module: tvm.IRModule, library: Path, target: tvm.target.Target) -> str:
    if target.kind.name == "cuda":
        return library.with_suffix(".cu").read_text()
    job = {"kind": "assemble", "module": tvm.ir.save_json(module), "target": str(target)}
    return shared_worker().run([job], 3 * default_build_timeout(target))[0].get("value", "")


def describe_winner(
    module: tvm.IRModule, mapping: dict[str, Any] | None, library: Path, target: tvm.target.Target
) -> dict[str, Any]:
    """Entries of the summary, to replace those of `explain_absence`."""
    if not mapping:
        return {}
    code = _code_of(module, library, target)
    is_shown = shows_tile(code, mapping)
    reason = f"the compiler did not turn its tile into {mapping['intrinsic']}'s instructions"
    reason = reason if code else "its assembly could not be made, to check it"
    return {
        "tensorized": is_shown,
        "untensorized_reason": None if is_shown else reason,
        "mapping": mapping,
    }


def explain_absence(search: dict[str, Any] | None, status: str) -> dict[str, Any]:
    lost = {
        "tuned": "a schedule with no intrinsic won",
        "predicted": "the model prefers a schedule with no intrinsic",
        "original": "the original was kept",
    }
    mappings = search["mappings"] if search else {}
    if status == "tuned" and mappings and not mappings["proposed"]:
        lost[status] = "no mapping gave a valid program that promised to be faster"
    reason = mappings.get("obstacle") or lost[status]
    return {"tensorized": False, "untensorized_reason": reason, "mapping": None}
