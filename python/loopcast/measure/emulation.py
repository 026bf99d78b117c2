"""Libraries for another CPU under QEMU, in a child. docs/other-cpus.md describes it."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tvm

from loopcast.lowering.tensors import view_of
from loopcast.measure.interpreter import UNJUDGED
from loopcast.measure.standalone import Program, ProgramTimeout
from loopcast.measure.worker import Job

# It ends the emulator itself, before its own supervisor would end it and leave that running.
_SHARE_OF_TIMEOUT = 0.9


class EmulatedLibrary:
    """Its functions are called as those of TVM's modules are. Each call is a new process."""

    def __init__(self, job: Job, path: str) -> None:
        self._program = Program((*job["emulator"],), _SHARE_OF_TIMEOUT * job["timeout"])
        self._start = Path(path), min(job["threads"], len(os.sched_getaffinity(0)))

    def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return method(*self._start, *arguments)
        except ProgramTimeout as error:
            raise RuntimeError(f"{UNJUDGED}its emulation was {error}") from None

    def __getitem__(self, name: str) -> Callable[..., None]:
        def call(*arguments: Any) -> None:
            values = [view_of(x) if isinstance(x, tvm.runtime.Tensor) else x for x in arguments]
            after, _ = self._call(self._program.call_kernel, values, name)
            for own, changed in zip(values, after, strict=True):
                if changed is not None:
                    own[...] = changed

        return call

    def outputs(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Of a model."""
        return self._call(self._program.call_model, arrays)
