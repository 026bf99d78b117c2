"""The original: the kernel to beat, and to keep if nothing beats it."""

import contextlib
import dataclasses
import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tvm
from tvm import tirx
from tvm.s_tir import meta_schedule as ms

from loopcast.base.cleanup import scratch_folder
from loopcast.base.errors import InputError
from loopcast.engine.runnable import as_runnable, require_memory
from loopcast.engine.verify import Untunable, Verifier
from loopcast.lowering.marks import unmarked
from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.builder import build_all
from loopcast.measure.site import ORIGINAL_TIMEOUT, Site
from loopcast.measure.timing import SURVEY, Kernel, race, signature_of
from loopcast.measure.trials import require_toolchain
from loopcast.targets.hardware import cpu_target, target_threads
from loopcast.workloads.program import Program
from loopcast.workloads.values import unknowns
from loopcast.workloads.workload import Workload


def build_originals(
    workloads: Sequence[Workload], target: tvm.target.Target, stack: contextlib.ExitStack
) -> list[Path | None]:
    """On all cores at once. One that is None is left for `Original` to build, or to explain."""
    if target.kind.name == "cuda":
        return [None] * len(workloads)
    builds = build_all([(unmarked(each.module), target) for each in workloads], math.inf)
    for each in builds:
        stack.callback(remove_artifact, each.path)
    return [None if each.failure else each.path for each in builds]


class Original:
    """Builds the workload with the least schedule that runs. `stack` owns the files."""

    seconds = math.inf
    error = 0.0

    def __init__(
        self,
        workload: Workload,
        target: tvm.target.Target,
        stack: contextlib.ExitStack,
        library: Path | None = None,
    ) -> None:
        self._workload, self.target, self._stack = workload, target, stack
        self.counts = Program(unmarked(workload.module)).counts()
        self.operations = sum(self.counts.operations.values())
        self.library = library or self._build(target)

    def _build(self, target: tvm.target.Target) -> Path:
        module = as_runnable(unmarked(self._workload.module), target)
        (build,) = build_all([(module, target)], math.inf)
        if build.failure:
            require_toolchain(target)
            raise InputError(f"TVM cannot build {self._workload.name}: {build.failure.detail}")
        self._stack.callback(remove_artifact, build.path)
        return build.path

    def describe_arguments(self) -> Any:
        function = self._workload.module["main"]
        if names := unknowns(function):
            flags = " ".join(f"--value {name}=..." for name in names)
            raise Untunable(f"a symbolic size or scalar parameter has no value; tune takes {flags}")
        if not all(isinstance(each.ty, tirx.BufferType) for each in function.params):
            raise Untunable("it has a parameter that is neither a buffer nor a number")
        if self.counts.exact and not self.counts.stored_bytes:
            raise Untunable("it does no work")
        return ms.arg_info.ArgInfo.from_entry_func(self._workload.module)

    @property
    def kernel(self) -> Kernel:
        signature = signature_of(self.describe_arguments())
        return Kernel(self.library, signature, self.counts.index_bound)

    @property
    def call_timeout(self) -> float:
        return 1 + 3 * self.seconds

    def _verifier(self, reference: Kernel, site: Site) -> Verifier:
        folder = self._stack.enter_context(
            tempfile.TemporaryDirectory(prefix="expected-", dir=scratch_folder())
        )
        try:
            return Verifier(reference, self.counts, target_threads(self.target), Path(folder), site)
        except Untunable:
            require_toolchain(self.target, site)
            raise

    def run(self, site: Site) -> Verifier:
        """Finds `seconds` and `error`, and gives what checks other kernels at the site."""
        require_memory(self._workload)
        kernel, threads = self.kernel, target_threads(self.target)
        if not site.gpu:
            verifier = self._verifier(kernel, site)
            self.seconds = verifier.reference_seconds
            return verifier
        # Bindings are a schedule too, so only a CPU can run the function as it is written.
        reference = dataclasses.replace(kernel, path=self._build(cpu_target()))
        verifier = self._verifier(reference, site)
        (outcome,) = race([kernel], threads, SURVEY, ORIGINAL_TIMEOUT, site=site)
        if not outcome.seconds:
            raise Untunable(f"its default GPU schedule does not run ({outcome.detail})")
        self.seconds, self.error = outcome.seconds, verifier.error(kernel)
        if self.error > verifier.tolerance:
            raise Untunable(f"its default GPU schedule has a relative error of {self.error:.3g}")
        return verifier
