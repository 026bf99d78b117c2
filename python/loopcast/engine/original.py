"""The original: the kernel to check against, to beat, and to keep if nothing beats it."""

import contextlib
import json
import math
import re
import tempfile
from pathlib import Path
from typing import Any

import tvm
from tvm import tirx
from tvm.s_tir import meta_schedule as ms
from tvm.target import Target

from loopcast.base.cleanup import scratch_folder
from loopcast.base.errors import InputError
from loopcast.engine.memory import require_memory
from loopcast.engine.verify import Check, Untunable, Verifier, narrow_epsilon_of, tolerance
from loopcast.lowering.marks import unmarked
from loopcast.lowering.runnable import as_runnable, binds_threads
from loopcast.lowering.sampling import sampled
from loopcast.lowering.widening import widened
from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.builder import build_all
from loopcast.measure.executor import ORIGINAL_TIMEOUT, Executor
from loopcast.measure.timing import SURVEY, Kernel, race, signature_of
from loopcast.measure.trials import require_toolchain
from loopcast.measure.worker import Job
from loopcast.targets.hardware import baseline_cpu, cpu_target, target_threads
from loopcast.workloads.program import Program
from loopcast.workloads.values import unknowns
from loopcast.workloads.workload import Workload

# A reference runs once. LLVM's first level takes a tenth of a second more than none, and saves
# about a nanosecond an operation. Higher levels take twice that, and save nothing more.
_OPERATIONS_WORTH_OPTIMIZING = 1e8
# A GPU kernel's reference runs whole up to about so many operations, and a sample of it gets a
# third as many. The interpreter has its own sample, so there a longer reference shows no more.
_MOST_INTERPRETED_OPERATIONS, _MOST_GPU_OPERATIONS = 1e9, 1e10


class Original:
    """The workload with the least schedule that runs. `stack` owns its files.

    Unless it `is_timed`, it is built only as well as one run as a reference deserves.
    """

    def __init__(
        self, workload: Workload, target: Target, stack: contextlib.ExitStack, is_timed: bool = True
    ) -> None:
        self.workload, self.target, self._stack, self._is_timed = workload, target, stack, is_timed
        self._module = unmarked(workload.module)
        self.counts = Program(self._module).counts()
        self.operations = sum(self.counts.operations.values())
        self._library: Path | None = None
        self.reference_operations = math.inf  # A caller that needs a small sample may lower it.
        # `run` finds these.
        self.reference = "unscheduled"
        self.error = 0.0  # Of the definition against the reference.
        self.check: Check | None = None  # Of its library, where that was needed.
        self.seconds: float | None = None

    def _build(self, module: tvm.IRModule, target: Target, unchecked: bool = False) -> Path:
        (build,) = build_all([(as_runnable(module, target), target)], math.inf, unchecked=unchecked)
        if build.failure:
            require_toolchain(target)
            raise InputError(f"TVM cannot build {self.workload.name}: {build.failure.detail}")
        self._stack.callback(remove_artifact, build.path)
        return build.path

    @property
    def library(self) -> Path:
        if self._library is None:
            self._library = self._build(self._module, self.target)
        return self._library

    def describe_arguments(self) -> Any:
        function = self.workload.module["main"]
        if names := unknowns(function):
            flags = " ".join(f"--value {name}=..." for name in names)
            raise Untunable(f"a symbolic size or scalar parameter has no value; tune takes {flags}")
        if not all(isinstance(each.ty, tirx.BufferType) for each in function.params):
            raise Untunable("it has a parameter that is neither a buffer nor a number")
        if self.counts.exact and not self.counts.stored_bytes:
            raise Untunable("it does no work")
        return ms.arg_info.ArgInfo.from_entry_func(self.workload.module)

    @property
    def signature(self) -> Any:
        return signature_of(self.describe_arguments())

    def _as_kernel(self, library: Path) -> Kernel:
        return Kernel(library, self.signature, self.counts.index_bound)

    @property
    def kernel(self) -> Kernel:
        return self._as_kernel(self.library)

    @property
    def computes_in_bfloat16(self) -> bool:
        """Only a GPU does so. For a CPU, TVM turns that into float32."""
        return self.target.kind.name == "cuda" and "bfloat16" in self.counts.operations

    def verify(self, verifier: Verifier) -> Check:
        self.check = self.check or verifier.check(self.kernel)
        return self.check

    @property
    def call_timeout(self) -> float:
        return 1 + 3 * (self.seconds or math.inf)

    def _hasty_build(self, module: tvm.IRModule, executor: Executor) -> Path:
        """For a GPU it is for this CPU, since binding loops to threads is a schedule too.

        For QEMU as well, which is slow.
        """
        target = self.target if executor.runs_references else cpu_target()
        level = int(self.operations > _OPERATIONS_WORTH_OPTIMIZING)
        # The baseline CPU lacks intrinsics, and converts float16 slowly.
        if level and not re.search("call_llvm|float16", self.workload.serialized):
            target = baseline_cpu(target, level)
        else:
            target = Target(json.loads(str(target)) | {"opt-level": level})
        return self._build(module, target, unchecked=True)

    def _verifier(self, library: Path, executor: Executor, sample: Job | None = None) -> Verifier:
        folder = self._stack.enter_context(
            tempfile.TemporaryDirectory(prefix="expected-", dir=scratch_folder())
        )
        where = target_threads(self.target), Path(folder), executor
        try:
            return Verifier(
                self._as_kernel(library), self.counts, *where, library == self._library, sample
            )
        except Untunable:
            require_toolchain(self.target, executor if executor.gives_times else None)
            raise

    def _hasty_verifier(self, reference: tvm.IRModule, executor: Executor) -> Verifier:
        most = _MOST_INTERPRETED_OPERATIONS if executor.interpreted else _MOST_GPU_OPERATIONS
        most = min(most, self.reference_operations)
        partial = sampled(reference["main"]) if executor.gpu and self.operations > most else None
        if partial is None:
            return self._verifier(self._hasty_build(reference, executor), executor)
        library = self._hasty_build(tvm.IRModule({"main": partial.function}), executor)
        signature = self.signature
        results = sum(math.prod(signature[position][1]) for position in partial.outputs)
        elements = results * most / 3 / self.operations
        sample = {"path": str(library), "outputs": partial.outputs, "elements": elements}
        return self._verifier(library, executor, sample)

    def _error_on_cpu(self, verifier: Verifier) -> float:
        """The default GPU schedule has few blocks, each too long to be worth interpreting."""
        partial = verifier.is_sampled and sampled(self._module["main"])
        module = tvm.IRModule({"main": partial.function}) if partial else self._module
        library = self._hasty_build(module, verifier.executor)
        return verifier.check_on_cpu(self._as_kernel(library), bool(partial)).error or 0.0

    def _time(self, executor: Executor) -> None:
        threads = target_threads(self.target)
        (outcome,) = race([self.kernel], threads, SURVEY, ORIGINAL_TIMEOUT, executor=executor)
        if not outcome.seconds:
            raise Untunable(f"it does not run on the device ({outcome.detail})")
        self.seconds = outcome.seconds

    def run(self, executor: Executor, widens: bool = True) -> Verifier:
        """Gives what checks kernels on the executor. The original itself may fail that check."""
        self.describe_arguments()
        if executor.gpu and binds_threads(self._module):
            raise Untunable(
                f"{self.workload.name} is bound to a GPU's threads already, and a reference runs "
                "on the CPU; give the unscheduled function to tune, or to compare as --baseline"
            )
        require_memory(self.workload)
        is_narrow = widens and narrow_epsilon_of(self.counts)
        wide = widened(self._module["main"], as_reference=True) if is_narrow else None
        self.reference = "unscheduled" if wide is None else "widened"
        self.error, self.check = 0.0, None
        if wide is None and self._is_timed and executor.runs_references:
            verifier = self._verifier(self.library, executor)
            self.seconds = verifier.reference_seconds
            return verifier
        reference = self._module if wide is None else tvm.IRModule({"main": wide})
        verifier = self._hasty_verifier(reference, executor)
        is_timed = self._is_timed and executor.gives_times
        if is_timed:
            self._time(executor)
        if not executor.gives_times and wide is not None and not self.computes_in_bfloat16:
            self.error = self._error_on_cpu(verifier)
        elif is_timed or wide is not None:
            self.error = self.verify(verifier).error or 0.0
        verifier.tolerance = tolerance(self.counts, self.error)
        return verifier
