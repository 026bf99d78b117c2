"""CUDA libraries on the PTX interpreter, in a child. docs/interpreter.md describes it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import relax

from loopcast.base.native import library
from loopcast.measure.arguments import address_of
from loopcast.measure.worker import Job
from loopcast.targets.hardware import usable_cores

# What is known of an element, as in src/ptx/ptx.h.
NOT_RUN, UNTOUCHED, WRITTEN = range(3)
# Work, in about nanoseconds: that runs whole, that goes into a sample, and after which it gives up.
SAMPLING = (3e9, 2e9, 60e9)
WHOLE = (math.inf, 0.0, math.inf)
# Starts the message of a job that ended because the interpreter can say nothing of a kernel.
UNJUDGED = "unjudged: "


def use_host_memory() -> None:
    """TVM then takes this machine's memory for the GPU's, and loads no device module."""

    def no_module(_: bytes) -> tvm.runtime.Module:
        return tvm.get_global_func("runtime.CSourceModuleCreate")("", "c", [], [])

    tvm_ffi.register_global_func("ffi.Module.load_from_bytes.cuda", no_module, override=True)
    host = tvm.get_global_func("device_api.cpu")
    tvm_ffi.register_global_func("device_api.cuda", host, override=True)


class InterpretedLibrary:
    """After the first of these, the process cannot use a real GPU."""

    def __init__(self, path: str, shared_bytes: int) -> None:
        use_host_memory()
        self.module = tvm.runtime.load_module(path)
        self._handle, self._shared_bytes = library.open_interpreted(path), shared_bytes

    def call(
        self,
        function: Any,
        arguments: Sequence[Any],
        effort: Sequence[float],
        states: Sequence[np.ndarray] = (),
        counts_banks: bool = False,
    ) -> Job:
        """Gives lc_ptx_report's fields. Raises unless the verdict is that it ran."""
        known = [address_of(each) for each in states]
        settings = *effort, self._shared_bytes, usable_cores(), counts_banks
        report = library.interpret(self._handle, function, [*arguments], known, *settings)
        if report["verdict"] != "ran":
            raise RuntimeError(UNJUDGED * (report["verdict"] == "unjudged") + report["reason"])
        return {str(key): report[key] for key in report if key not in ("verdict", "reason")}

    def run_model(self, machine: relax.VirtualMachine, heartbeat: Any) -> None:
        """Has the machine's calls of kernels run here, whole, each with its own tensors' bounds."""

        def intercept(function: Any, name: str, is_before: bool, _: Any, *arguments: Any) -> int:
            tensors = [each for each in arguments if isinstance(each, tvm.runtime.Tensor)]
            is_kernel = not name.startswith("vm.") and any(t.device == tvm.cuda() for t in tensors)
            if not (is_before and is_kernel and self.is_compiled(name)):
                return relax.VMInstrumentReturnKind.NO_OP
            heartbeat()
            self.call(function, arguments, WHOLE)
            return relax.VMInstrumentReturnKind.SKIP_RUN

        machine.set_instrument(intercept)

    def is_compiled(self, name: str) -> bool:
        return any(each.implements_function(name) for each in self.module.imports)
