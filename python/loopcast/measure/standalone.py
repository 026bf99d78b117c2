"""Runs libraries with the programs of src/runtime, which need no TVM and so also run under QEMU."""

import os
import resource
import signal
import struct
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tvm
from tvm.target import Target

from loopcast.base.cleanup import scratch_folder
from loopcast.lowering.runtime import LIBRARIES, compile_unit, runtime_includes
from loopcast.lowering.toolchain import c_compiler, run_tool
from loopcast.targets.cross import architecture_of
from loopcast.targets.emulator import Command, emulator_for

# src/runtime/programs/values_file.c has the same.
_MOST_RANK, _ALIGNMENT = 36, 64
_RECORD = struct.Struct(f"<{4 + _MOST_RANK}q")
_INTEGER, _BOOLEAN, _REAL, _TENSOR = 1, 2, 3, 7
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat"}

# An array, or a number.
Value = Any


class ProgramFailure(RuntimeError):
    """The text is the program's own, or says how it ended."""


class ProgramTimeout(ProgramFailure):
    pass


class Needs(NamedTuple):
    """The bytes of each part of a workspace, as in lc_memory_plan."""

    values: int
    scratch: int
    task: int


def _record(*words: int) -> bytes:
    return _RECORD.pack(*words, *[0] * (4 + _MOST_RANK - len(words)))


def _write_values(path: Path, values: Sequence[Value]) -> None:
    with path.open("wb") as file:
        for each in values:
            if isinstance(each, np.ndarray):
                kind = tvm.DataType(each.dtype.name)
                file.write(_record(_TENSOR, kind.type_code, kind.bits, each.ndim, *each.shape))
                file.writelines([each.tobytes(), bytes(-each.nbytes % _ALIGNMENT)])
            elif isinstance(each, float):
                file.write(_record(_REAL, 0, 0, *struct.unpack("q", struct.pack("d", each))))
            else:
                bits = int.from_bytes(
                    int(each % 2**64).to_bytes(8, "little"), "little", signed=True
                )
                file.write(_record(_BOOLEAN if isinstance(each, bool) else _INTEGER, 0, 0, bits))


def _dtype(code: int, bits: int) -> np.dtype:
    if code in _KINDS:
        return np.dtype(f"{_KINDS[code]}{bits}")
    return np.dtype(str(tvm.DataType.from_dlpack_data_type((code, bits, 1))))


def _read_values(path: Path) -> list[np.ndarray | None]:
    """None stands for a number."""
    data, at = path.read_bytes(), 0
    values: list[np.ndarray | None] = []
    while at < len(data):
        kind, code, bits, rank, *shape = _RECORD.unpack_from(data, at)
        at += _RECORD.size
        if kind == _TENSOR:
            values.append(array := np.ndarray(shape[:rank], _dtype(code, bits), data, at))
            at += array.nbytes + -array.nbytes % _ALIGNMENT
        else:
            values.append(None)
    return values


def _run(command: Sequence[object], timeout: float | None) -> str:
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*map(str, command)], text=True, errors="replace", **pipes) as child:
        try:
            resource.prlimit(child.pid, resource.RLIMIT_CORE, (0, 0))  # QEMU would write its own.
            printed, complaint = child.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            raise ProgramTimeout(f"stopped after {timeout:g} s") from None
        finally:
            child.kill()
    if child.returncode < 0:
        raise ProgramFailure(f"killed by {signal.strsignal(-child.returncode)}")
    if child.returncode:
        raise ProgramFailure(complaint.strip() or f"exit status {child.returncode}")
    return printed


class Program(NamedTuple):
    """Its `command` has any emulator in front. Its files go beside it."""

    command: Command
    timeout: float | None = None

    def _folder(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(dir=Path(self.command[-1]).parent)

    def run(self, values: Sequence[Value], *words: object) -> tuple[list[Any], str]:
        """Its first word is the file of the values. Gives them as it left them, and its output."""
        with self._folder() as folder:
            _write_values(file := Path(folder, "values"), values)
            printed = _run([*self.command, file, *words], self.timeout)
            return _read_values(file), printed

    def call_kernel(
        self, library: Path, threads: int, values: Sequence[Value], name: str = "main"
    ) -> tuple[list[Any], Needs]:
        """This and the next two are for the program of `library_runner`."""
        after, printed = self.run(values, library.absolute(), threads, "kernel", name)
        return after, Needs(*map(int, printed.split()[-3:]))

    def call_placed(
        self, library: Path, threads: int, values: Sequence[Value], results: int
    ) -> tuple[list[Any], Needs]:
        """A model, whose results go to the last so many values."""
        after, printed = self.run(values, library.absolute(), threads, "placed", results)
        return after, Needs(*map(int, printed.split()[-3:]))

    def call_model(self, library: Path, threads: int, inputs: Sequence[Value]) -> list[Any]:
        with self._folder() as folder:
            self.run(inputs, library.absolute(), threads, "model", Path(folder, "results"))
            return _read_values(Path(folder, "results"))


def library_runner(target: Target) -> Command:
    """src/runtime/programs/run_library.c, which is built once in a run."""
    path = scratch_folder() / f"run-library-{architecture_of(target)}"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=scratch_folder()) as name:
            own = [f'#include "runtime/programs/{n}.c"' for n in ("values_file", "run_library")]
            unit = compile_unit([*runtime_includes(), *own], Path(name, "runner.c"), target)
            options = ["-rdynamic", "-o", "runner", "-ldl", *LIBRARIES]
            run_tool(c_compiler(target), unit, *options, folder=unit.parent)
            os.replace(unit.with_suffix(""), path)
    return *emulator_for(target), str(path)
