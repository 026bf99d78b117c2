"""A CPU export: it runs the library to plan the workspace, builds the export, and checks that."""

import dataclasses
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tvm.target import Target

from loopcast.base.errors import InputError, ToolchainError, VerificationError
from loopcast.base.progress import Progress
from loopcast.base.terminal import escaped
from loopcast.exporting.cpu_library import build_callers, build_library, embedded
from loopcast.exporting.examples import Examples, where
from loopcast.exporting.header import declaration
from loopcast.exporting.interface import Interface, Point
from loopcast.loading.arguments import Argument
from loopcast.measure.array_files import read_arrays, write_arrays
from loopcast.measure.executor import LOCAL_CPU, ORIGINAL_TIMEOUT
from loopcast.measure.machine import why_not_here
from loopcast.measure.standalone import Needs, Program, ProgramFailure, Value, library_runner
from loopcast.targets.cross import compiler_for
from loopcast.targets.emulator import emulator_for

_ALIGNMENT = 64
# An emulator is some hundred times slower than the CPU.
_EMULATED_TIMEOUT = 10 * ORIGINAL_TIMEOUT


class _Case(NamedTuple):
    """Files of all the operands, before and after a call."""

    point: Point
    before: Path
    after: Path


class CpuExport:
    """`library` is a copy that nothing else changes. All its files go beside that."""

    def __init__(
        self, library: Path, interface: Interface, target: Target, examples: Examples
    ) -> None:
        self._library, self._interface, self._target = library, interface, target
        self._examples = examples
        compiler_for(target)
        try:
            self._emulator = emulator_for(target)
        except ToolchainError as error:
            raise ToolchainError(
                f"An export is run before it is published. {why_not_here(target)} {error} "
                "The folder can also be exported on a CPU that runs it."
            ) from None
        try:
            self._assembly = embedded(library)
        except ValueError as error:
            raise InputError(f"The folder's module.so cannot be exported: {error}.") from None
        self._timeout = _EMULATED_TIMEOUT if self._emulator else ORIGINAL_TIMEOUT
        self._runner = Program(library_runner(target), self._timeout)
        self._threads = min(int(target.attrs["num-cores"]), len(os.sched_getaffinity(0)))

    def _with_found_results(self) -> Interface:
        _, arrays = self._examples.first_taken(
            self._interface, {}, lambda x: self._runner.call_model(self._library, self._threads, x)
        )
        results = [
            Argument(f"output{number}", each.dtype.name, [*each.shape], "output")
            for number, each in enumerate(arrays)
        ]
        return dataclasses.replace(self._interface, results=results)

    def _call(self, values: list[Value]) -> tuple[list[Any], Needs]:
        start = self._library, self._threads, values
        if self._interface.is_kernel:
            return self._runner.call_kernel(*start)
        return self._runner.call_placed(*start, len(self._interface.results))

    def _plan(self, case: _Case) -> Needs:
        before, (after, needs) = self._examples.first_taken(self._interface, case.point, self._call)
        write_arrays(case.before, map(np.asarray, before))
        write_arrays(case.after, (np.asarray(0) if each is None else each for each in after))
        if not self._interface.is_of_first_release:
            return needs
        blocks = [-(-np.asarray(each).nbytes // _ALIGNMENT) + 1 for each in before]
        return needs._replace(values=needs.values + _ALIGNMENT * sum(blocks))

    def _take_results_of_tvm(self, cases: list[_Case]) -> None:
        """In place of our own runtime's, which the export shares."""
        count, calls = len(self._interface.arguments), []
        for each in cases:
            files = [each.before.with_suffix(suffix) for suffix in (".given", ".made")]
            write_arrays(files[0], read_arrays(each.before)[:count])
            calls.append([*map(str, files)])
        job = {
            "kind": "kernel_outputs" if self._interface.is_kernel else "model_outputs",
            "scalars": [
                n for n, each in enumerate(self._interface.arguments) if each.shape is None
            ],
            **{"path": str(self._library), "threads": self._threads, "calls": calls},
        }
        (reply,) = LOCAL_CPU.run([job], ORIGINAL_TIMEOUT)
        if "failure" in reply:
            raise VerificationError(f"TVM cannot run the library: {escaped(reply['detail'])}.")
        for each, (given, made) in zip(cases, calls, strict=True):
            inputs = [] if self._interface.is_kernel else read_arrays(given)
            write_arrays(each.after, [*inputs, *read_arrays(made)])

    def _check(self, program: Path, case: _Case) -> int:
        """Gives the size of the workspace. The code is the same, so not a bit may differ."""
        interface, before, after = (
            self._interface,
            read_arrays(case.before),
            read_arrays(case.after),
        )
        is_number = [each.shape is None for each in interface.operands]
        passed = [before[n].item() if is_number[n] else before[n] for n in interface.order]
        failure = f"The export is not published. On its check{where(case.point)},"
        try:
            caller = Program((*self._emulator, str(program)), self._timeout)
            actual, printed = caller.run([*passed, *case.point.values()])
        except ProgramFailure as error:
            raise VerificationError(escaped(f"{failure} it fails: {error}")) from None
        for place, own in zip(interface.order, actual, strict=False):
            if own is None:
                continue
            if own.shape != after[place].shape or own.tobytes() != after[place].tobytes():
                name = interface.operands[place].name
                raise VerificationError(
                    escaped(f"{failure} '{name}' is not as module.so gives it.")
                )
        return int(printed.split()[-1])

    def make(self, name: str, progress: Progress) -> tuple[list[Path], dict[str, Any]]:
        """The files to publish, and what is known of them."""
        folder = self._library.parent
        progress.stage("Planning the workspace")
        if not (self._interface.is_kernel or self._interface.results):
            self._interface = self._with_found_results()
        cases = [
            _Case(point, folder / f"{number}.before", folder / f"{number}.after")
            for number, point in enumerate(self._interface.points)
        ]
        needs = Needs(*map(max, zip(*map(self._plan, cases), strict=True)))
        progress.stage("Building the libraries")
        files = build_library(name, self._interface, needs, self._assembly, self._target, folder)
        progress.stage("Checking the export")
        if not self._emulator:
            self._take_results_of_tvm(cases)
        static, shared = build_callers(name, self._interface, files, self._target)
        for each in cases:
            self._check(static, each)
        return files, {
            "declaration": declaration(name, self._interface),
            "workspace_bytes": self._check(shared, cases[len(cases) > 1]),
            "verified_on": "emulator" if self._emulator else "device",
        }
