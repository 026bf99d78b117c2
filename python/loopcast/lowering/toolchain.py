"""Runs the C compiler, and the tools beside it."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tvm.support.cc import get_cc
from tvm.target import Target

from loopcast.base.cleanup import require_room, scratch_folder
from loopcast.base.errors import ToolchainError
from loopcast.targets.cross import compiler_for


def c_compiler(target: Target) -> str:
    if not (compiler := compiler_for(target) or get_cc()):
        raise ToolchainError("There is no C compiler on the PATH. Install g++, or set CXX.")
    return compiler


def run_tool(*command: str | Path, folder: Path) -> str:
    """Gives what it prints."""
    # A compiler that is killed leaves its temporary files, and only our own folder is swept.
    environment = os.environ | {"TMPDIR": str(scratch_folder())}
    try:
        done = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace"
        )
    except FileNotFoundError:
        raise ToolchainError(f"{command[0]} is not on the PATH.") from None
    if done.returncode:
        require_room()
        raise ToolchainError(f"{Path(command[0]).name} fails: {done.stderr.strip()[-600:]}")
    return done.stdout.strip()


def link_shared(output: str, parts: Sequence[str], options: Sequence[str], cc: str) -> None:
    """With the parameters that TVM gives a linker."""
    run_tool(cc, "-shared", "-fPIC", "-o", output, *parts, *options, folder=Path())
