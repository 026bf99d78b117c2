"""From a prepared model to the engine's demands, and from the tasks' choices to its library."""

from collections.abc import Sequence
from pathlib import Path

import tvm

from loopcast.engine.run import Run
from loopcast.engine.task import Demand, Task
from loopcast.engine.trial import Trial
from loopcast.formats.modules import identity_digest
from loopcast.graph.link import Compiled, Linker, Packing
from loopcast.graph.tasks import ModelKernel
from loopcast.lowering.module import packing_symbol
from loopcast.lowering.prepacking import host_packer, split_packing
from loopcast.lowering.schedules import replay
from loopcast.targets.cross import is_cross


def demands_of(kernels: Sequence[ModelKernel]) -> list[Demand]:
    """Equal kernels get the same symbol in every model, so that all can share one object."""
    return [
        Demand(k.workload, k.calls, f"kernel_{identity_digest(k.workload.module)}", k.obstacle)
        for k in kernels
    ]


class ModelLinker:
    """Its files go in `folder`."""

    def __init__(
        self, prepared: tvm.IRModule, kernels: Sequence[ModelKernel], run: Run, folder: Path
    ) -> None:
        self._kernels, self._linker = kernels, Linker(prepared, run.target, folder)
        self._is_foreign = not run.threads or is_cross(run.target)
        self._compiled: dict[Trial, Compiled] = {}

    def _packing(self, choice: Trial) -> Packing | None:
        if (position := (kernel := choice.kernel).packed) is None:
            return None
        if self._is_foreign:
            packing = split_packing(replay(choice.workload.serialized, choice.trace).mod["main"])
            assert packing
            pack = host_packer(packing)
        else:
            pack = tvm.runtime.load_module(str(kernel.path))[packing_symbol(kernel.symbol)]
        dtype, shape = kernel.signature[position]
        return Packing(position, dtype, shape, pack)

    def _compiled_form(self, choice: Trial) -> Compiled:
        if choice not in self._compiled:
            files = choice.kernel.symbol, choice.kernel.path.with_suffix(".o")
            on_device = choice.kernel.path.with_suffix(".gpu")
            module = on_device.read_bytes() if on_device.exists() else b""
            self._compiled[choice] = Compiled(*files, self._packing(choice), module)
        return self._compiled[choice]

    def link(self, tasks: Sequence[Task], library: Path) -> None:
        """`tasks` are those of its kernels, in their order."""
        kernels = {
            callee: self._compiled_form(task.choice)
            for kernel, task in zip(self._kernels, tasks, strict=True)
            if task.choice
            for callee in kernel.callees
        }
        self._linker.link(kernels, library)
