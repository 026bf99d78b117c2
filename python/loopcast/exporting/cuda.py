"""An export for CUDA: it records the library's launches, writes them as C, and interprets that."""

import dataclasses
import re
from pathlib import Path
from typing import Any

import numpy as np
from tvm.target import Target

from loopcast.base.errors import InputError, VerificationError
from loopcast.base.native import library_path
from loopcast.base.progress import Progress
from loopcast.base.terminal import escaped
from loopcast.exporting.cuda_source import STREAM, workspace_bytes, write_source
from loopcast.exporting.examples import Examples
from loopcast.exporting.header import declaration
from loopcast.exporting.interface import Interface
from loopcast.lowering.runtime import LIBRARIES, runtime_source
from loopcast.lowering.toolchain import c_compiler, run_tool
from loopcast.measure.array_files import read_arrays, write_arrays
from loopcast.measure.executor import ORIGINAL_TIMEOUT, Executor
from loopcast.measure.export_jobs import UNPLANNED
from loopcast.measure.standalone import ProgramFailure, Value
from loopcast.measure.worker import Job
from loopcast.targets.hardware import cpu_target


def _with_values_fixed(interface: Interface) -> Interface:
    """A list of launches holds for one value of each size and scalar."""
    (point,) = interface.points
    arguments = [
        dataclasses.replace(each, shape=[*interface.shape_at(each, point)])
        for each in interface.arguments
        if each.shape is not None
    ]
    return dataclasses.replace(interface, arguments=arguments, sizes={}, points=[{}])


class CudaExport:
    """`library` is a copy that nothing else changes. All its files go beside that."""

    def __init__(
        self, library: Path, interface: Interface, target: Target, examples: Examples
    ) -> None:
        if interface.is_of_first_release:
            raise InputError("A GPU's library of loopcast 0.1.0 was never checked. Tune again.")
        self._library, self._given, self._target = library, interface, target
        self._examples, self._fixed = examples, _with_values_fixed(interface)
        shared_bytes = int(target.attrs["max_shared_memory_per_block"])
        self._interpreter = Executor(gpu=True, interpreted=True, shared_bytes=shared_bytes)
        names = "before", "expected", "actual"
        self._before, self._expected, self._actual = map(library.with_name, names)

    def _run(self, job: Job) -> Any:
        job |= {"threads": 0, "before": str(self._before)}
        (reply,) = self._interpreter.run([job], ORIGINAL_TIMEOUT)
        if "value" in reply:
            return reply["value"]
        if reason := reply["detail"].partition(UNPLANNED)[2]:
            raise InputError(escaped(f"The library cannot be exported: {reason}."))
        raise ProgramFailure(reply["detail"])

    def _record(self, values: list[Value]) -> Job:
        write_arrays(self._before, map(np.asarray, values))
        arguments = self._given.arguments
        job = {"kind": "export_plan", "path": str(self._library), "after": str(self._expected)}
        job |= {"folder": str(self._library.parent)}
        scalars = [place for place, each in enumerate(arguments) if each.shape is None]
        facts = {"is_kernel": self._given.is_kernel, "count": len(arguments), "scalars": scalars}
        return self._run(job | facts)

    def _built_for_check(self, source: Path) -> Path:
        """As C, against src/tvm/interpreted_driver.c."""
        calls = re.findall(r"^int (cu\w+)\(", runtime_source("cuda/launcher.c"), re.MULTILINE)
        options = [f"-D{each}=lc_interpreted_{each}" for each in calls]
        options += ["-fPIC", "-shared", "-o", "checked.so", "-x", "c", source.name, "-x", "none"]
        driver = library_path().resolve()
        run_tool(c_compiler(cpu_target()), *options, driver, *LIBRARIES, folder=source.parent)
        return source.with_name("checked.so")

    def _check(self, name: str, source: Path, values: list[Value], is_whole: bool) -> None:
        tensors, order = (
            [each for each in values if isinstance(each, np.ndarray)],
            self._fixed.order,
        )
        write_arrays(self._before, (tensors[place] for place in order))
        job: Job = {"kind": "export_check", "path": str(self._built_for_check(source))}
        failure = "The export is not published. On its check,"
        try:
            self._run(job | {"name": name, "is_whole": is_whole, "after": str(self._actual)})
        except ProgramFailure as error:
            raise VerificationError(escaped(f"{failure} it fails: {error}")) from None
        expected = read_arrays(self._expected)
        for place, actual in zip(order, read_arrays(self._actual), strict=True):
            if is_whole and actual.tobytes() != expected[place].tobytes():
                wrong = self._fixed.operands[place].name
                raise VerificationError(
                    escaped(f"{failure} '{wrong}' is not as module.so gives it.")
                )

    def make(self, name: str, progress: Progress) -> tuple[list[Path], dict[str, Any]]:
        """The files to publish, and what is known of them."""
        if not (self._given.is_kernel or self._given.results):
            raise InputError("The folder does not list the model's results. Tune again.")
        progress.stage("Recording the launches")
        values, plan = self._examples.first_taken(self._given, self._given.points[0], self._record)
        files = write_source(name, self._fixed, plan, self._target, self._library.parent)
        progress.stage("Checking the export")
        self._check(name, files[1], values, plan["is_whole"])
        return files, {
            "declaration": declaration(name, self._fixed, STREAM),
            "workspace_bytes": workspace_bytes(plan),
            "verified_on": "interpreter" if plan["is_whole"] else None,
        }
