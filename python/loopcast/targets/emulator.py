"""QEMU, under which this machine runs programs for another CPU. They give results, and no times."""

import functools
import shutil
import subprocess
from pathlib import Path

from tvm.target import Target

from loopcast.base.errors import ToolchainError
from loopcast.targets.cross import architecture_of, compiler_for, is_cross
from loopcast.targets.x86 import FEATURES, masked_features

Command = tuple[str, ...]


@functools.cache
def _system_root(compiler: str) -> str:
    """Where the loader and the libraries are that this compiler links against."""
    asked = [compiler, "-print-file-name=libc.so.6"]
    path = Path(subprocess.run(asked, capture_output=True, text=True).stdout.strip()).resolve()
    return str(next((each.parent for each in path.parents if each.name in ("lib", "lib64")), "/"))


@functools.cache
def _emulates(program: str, feature: str) -> bool:
    asked = [program, "-cpu", f"max,+{FEATURES[feature].flag},enforce", "/bin/true"]
    return subprocess.run(asked, capture_output=True).returncode == 0


def emulator_for(target: Target) -> Command:
    """What goes before a program's path. It is empty if this CPU runs the target's code."""
    missing = [] if is_cross(target) else masked_features(target)
    if not (is_cross(target) or missing):
        return ()
    name = f"qemu-{architecture_of(target)}"
    if not (program := shutil.which(name) or shutil.which(f"{name}-static")):
        raise ToolchainError(f"There is no {name} to run it under. Install the package qemu-user.")
    if lacking := [each for each in missing if not _emulates(program, each)]:
        raise ToolchainError(f"{name} does not emulate {lacking[0]}.")
    compiler = compiler_for(target)
    return program, "-cpu", "max", *(["-L", _system_root(compiler)] if compiler else [])
