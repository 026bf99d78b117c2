"""A tuning folder's library as a function. docs/deploying.md describes it."""

import collections
import os
import tempfile
import threading
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import relax
from tvm.target import Target

from loopcast.base.errors import InputError, ToolchainError, gist
from loopcast.base.terminal import escaped
from loopcast.formats.summary import is_kernel, read_summary
from loopcast.loading.arguments import Argument, bind
from loopcast.lowering.safety import CPU_CHECK
from loopcast.lowering.tensors import arrays_of, tensor_over
from loopcast.targets.cross import architecture_of, is_cross
from loopcast.targets.pool import size_pool

_caller = threading.local()


def _open(path: Path) -> tvm.runtime.Module:
    """Under a new name, or the system would give a library that has since been replaced."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. Tune again.")
    with tempfile.TemporaryDirectory() as folder:
        (link := Path(folder, "module.so")).symlink_to(path.resolve())
        try:
            module = tvm_ffi.load_module(link)  # TVM's own function would follow the link.
            if module.implements_function(CPU_CHECK, query_imports=True):
                module.get_function(CPU_CHECK, query_imports=True)()
        except RuntimeError as error:
            raise ToolchainError(f"{path} cannot run here: {gist(error)}") from None
    return module


def _use_threads(wanted: int) -> None:
    if getattr(_caller, "threads", None) != wanted:
        threads, _caller.threads = min(wanted, len(os.sched_getaffinity(0))), wanted
        if (given := size_pool(threads)) < threads:
            warnings.warn(
                f"This thread has used TVM before, and its pool has {given} threads, not "
                f"{threads}. Call from another thread, or set TVM_NUM_THREADS={threads}.",
                stacklevel=3,
            )


class Library:
    """Any number of threads may call it at once. `summary` is the folder's."""

    def __init__(self, folder: Path) -> None:
        self.summary = summary = read_summary(folder)
        self._device = tvm.cpu() if summary["threads"] else tvm.cuda()
        if not self._device.exist:
            raise ToolchainError(f"{folder} is for a GPU, and TVM finds none here.")
        if summary["threads"] and is_cross(target := Target(summary["target"])):
            raise ToolchainError(f"{folder} is for {architecture_of(target)}, and this CPU is not.")
        self._module = _open(folder / "module.so")
        # The first release lists no arguments, and its libraries need them aligned.
        self._is_copied = "arguments" not in summary or not summary["threads"]
        self.arguments = [Argument(**each) for each in summary.get("arguments", ())]
        self._kernel = self._module["main"] if is_kernel(summary) else None
        self._idle_machines: collections.deque[Any] = collections.deque()

    def _tensor(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        return tvm.runtime.tensor(value, self._device) if self._is_copied else tensor_over(value)

    def _run_model(self, tensors: list[Any], is_copied: bool = True) -> list[np.ndarray]:
        """A virtual machine serves one call at a time."""
        try:
            machine = self._idle_machines.pop()
        except IndexError:
            machine = relax.VirtualMachine(self._module, self._device)
        results = arrays_of(machine["main"](*tensors), is_copied)
        self._idle_machines.append(machine)
        return results

    def _arguments_for(self, values: tuple[Any, ...]) -> list[Argument]:
        """Where they are not listed, they are taken as they come, and a kernel may write any."""
        if "arguments" in self.summary:
            return self.arguments
        use = "input" if self._kernel is None else "updated"
        return [
            Argument(str(place), None, [*each.shape], use)
            if isinstance(each, np.ndarray)
            else Argument(str(place), None, None, "input")
            for place, each in enumerate(values)
        ]

    def uncopied(self, /, **named: np.ndarray) -> list[np.ndarray]:
        """A CPU model's results where it left them, which may be in an input or a constant."""
        arrays = bind(self.arguments, self.summary["ranges"], (), named)
        _use_threads(self.summary["threads"])
        return self._run_model([*map(self._tensor, arrays)], is_copied=False)

    def __call__(self, /, *values: Any, **named: Any) -> Any:
        """Gives the one result, or a tuple of them."""
        arguments = self._arguments_for(values)
        try:
            arrays = bind(arguments, self.summary.get("ranges", {}), values, named)
        except InputError as error:  # It has the names that a model's file gave.
            raise InputError(escaped(str(error))) from None
        tensors = [*map(self._tensor, arrays)]
        if self.summary["threads"]:
            _use_threads(self.summary["threads"])
        if self._kernel is None:
            results = self._run_model(tensors)
        else:
            self._kernel(*tensors)
            written = [place for place, each in enumerate(arguments) if each.use != "input"]
            for place in written if self._is_copied else ():
                arrays[place][...] = tensors[place].numpy()
            results = [arrays[place] for place in written]
        return results[0] if len(results) == 1 else tuple(results)


def load(folder: str | os.PathLike[str]) -> Library:
    """The kernel or the model that `tune` left in the folder."""
    return Library(Path(folder))
