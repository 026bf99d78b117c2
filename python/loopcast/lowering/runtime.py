"""Compiles src/runtime, which runs a tuned library without TVM."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tvm.support.cc import get_cc
from tvm.target import Target

from loopcast.base.cleanup import require_room, scratch_folder
from loopcast.base.errors import ToolchainError
from loopcast.base.native import library_path
from loopcast.targets.cross import compiler_for

# TVM's compiler is one for C++, which would add that language's library.
LIBRARIES = ["-nodefaultlibs", "-lm", "-lpthread", "-lc", "-lgcc"]
_OPTIONS = ["-std=c11", "-D_GNU_SOURCE", "-fPIC", "-fwrapv", "-w"]


def _home() -> Path:
    return library_path().resolve().with_name("runtime_source")


def c_compiler(target: Target) -> str:
    if not (compiler := compiler_for(target) or get_cc()):
        raise ToolchainError("There is no C compiler on the PATH. Install g++, or set CXX.")
    return compiler


def runtime_includes() -> list[str]:
    """Lines of C that bring all of it into one unit."""
    return [f'#include "runtime/{each.name}"' for each in sorted(_home().glob("runtime/*.c"))]


def runtime_source(name: str) -> str:
    return (_home() / "runtime" / name).read_text()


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


def compile_unit(lines: list[str], path: Path, target: Target, optimization: int = 0) -> Path:
    """An object, beside the source that is written to `path`."""
    path.write_text("\n".join([*lines, ""]))
    options = [*_OPTIONS, f"-O{optimization}", f"-I{_home()}", "-c", "-x", "c", path.name]
    run_tool(c_compiler(target), *options, folder=path.parent)
    return path.with_suffix(".o")
