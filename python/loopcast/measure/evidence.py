"""Checks, in what the compiler made of it, that a program is what the model took it for."""

import platform
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

from loopcast.tensorize.records import INTRINSICS

# A line of objdump's: an address, and an instruction that may end in where it jumps to.
_INSTRUCTION = re.compile(r"^ *([0-9a-f]+):\t(.*?(?:\s([0-9a-f]+) <.*>.*)?)$", re.MULTILINE)
_ELF_MACHINES = {b"\x3e\0": "x86_64", b"\xb7\0": "aarch64"}


def _objdump(library: Path) -> str:
    """Another architecture's comes with its compiler."""
    with library.open("rb") as file:
        architecture = _ELF_MACHINES.get(file.read(20)[18:], platform.machine())
    foreign = f"{architecture}-linux-gnu-objdump"
    return "objdump" if architecture == platform.machine() else foreign


def disassembly(library: Path) -> str:
    """objdump comes with the linker. Having LLVM print assembly would compile the kernel again."""
    command = [_objdump(library), "--disassemble", "--no-show-raw-insn", str(library)]
    return subprocess.run(command, capture_output=True, text=True, errors="replace").stdout


def shows_tile(code: str, mapping: dict[str, Any]) -> bool:
    """`code` is CUDA source or a disassembly.

    In the latter, one stretch that no jump enters must have an instruction for each vector of the
    tile. Finding one would prove little, as LLVM uses these instructions for plain code too.
    """
    intrinsic = INTRINSICS[mapping["intrinsic"]]
    if intrinsic.gpu:
        return re.search(intrinsic.evidence, code) is not None
    instructions = _INSTRUCTION.findall(code)
    entered, stretches = {destination for _, _, destination in instructions}, [0]
    for address, text, _ in instructions:
        stretches += [0] if address in entered else []
        stretches[-1] += re.search(intrinsic.evidence, text) is not None
    rows, lanes = mapping["tile"]
    return max(stretches) >= rows * lanes // intrinsic.lanes


def missing_tile(library: Path, mapping: dict[str, Any]) -> str | None:
    """Why the library of a mapping's program is not tensorized; None if it is."""
    is_gpu = INTRINSICS[mapping["intrinsic"]].gpu
    if not (is_gpu or shutil.which(_objdump(library))):
        return f"{_objdump(library)}, which would show its instructions, is not on the PATH"
    code = library.with_suffix(".cu").read_text() if is_gpu else disassembly(library)
    if shows_tile(code, mapping):
        return None
    return f"the compiler did not turn its tile into {mapping['intrinsic']}'s instructions"


def uses_stack(library: Path) -> bool:
    """Whether ptxas put any of a thread's values in memory. The model can only estimate that."""
    log = library.with_suffix(".log")
    return log.exists() and re.search(r"[1-9]\d* bytes stack frame", log.read_text()) is not None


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
