"""The jobs that run a whole library: for its outputs, to time a model, or its kernels in it."""

import functools
import operator
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tvm
from tvm import relax

from loopcast.base.native import library
from loopcast.lowering.tensors import arrays_of
from loopcast.measure.array_files import read_arrays, write_arrays
from loopcast.measure.interpreter import InterpretedLibrary
from loopcast.measure.link import Link
from loopcast.measure.onnxruntime_job import onnxruntime_call
from loopcast.measure.worker import Job

_TIMING_SECONDS = 0.3
_LEAST_ROUNDS, _MOST_ROUNDS = 3, 25
# A turn is this long at least.
_TURN_SECONDS = 0.002
_IDLE_POLL_SECONDS, _MOST_IDLE_POLLS = 0.002, 200


class _Library:
    def __init__(self, job: Job, link: Link) -> None:
        self._device = link.device
        if job["interpreted"]:
            loaded = InterpretedLibrary(job["path"], job["shared_bytes"])
            self._machine = relax.VirtualMachine(loaded.module, link.device)
            loaded.run_model(self._machine, lambda: link.step(0, job["timeout"]))
        else:
            self._machine = relax.VirtualMachine(link.load(job["path"]), link.device)

    def bind(self, arrays: Any) -> "_Library":
        self._machine.set_input("main", *(tvm.runtime.tensor(x, self._device) for x in arrays))
        return self

    def call(self) -> None:
        self._machine.invoke_stateful("main")
        self._device.sync()

    def function(self, name: str) -> Any:
        """One of the virtual machine's own."""
        return self._machine.module[name]

    def outputs(self, arrays: Any) -> Any:
        self.bind(arrays).call()
        return self._machine.get_outputs("main")


def _write_outputs(job: Job, link: Link) -> int:
    """Calls the library at "path", or else onnxruntime, for each pair of files in "calls"."""
    link.step(0, job["timeout"])
    if "path" not in job:
        call = onnxruntime_call(job, exact=True)
    else:
        call = (link.load(job["path"]) if job["emulator"] else _Library(job, link)).outputs
    for inputs, outputs in job["calls"]:
        link.step(0, job["timeout"])
        write_arrays(outputs, arrays_of(call(read_arrays(inputs))))
    return len(job["calls"])


def _call_kernel(job: Job, link: Link) -> int:
    """The same for a kernel. All its arguments are written, and those at "scalars" are numbers."""
    link.step(0, job["timeout"])
    kernel = link.load(job["path"])["main"]
    for inputs, outputs in job["calls"]:
        link.step(0, job["timeout"])
        passed = [
            each.item() if place in job["scalars"] else tvm.runtime.tensor(each, link.device)
            for place, each in enumerate(read_arrays(inputs))
        ]
        kernel(*passed)
        write_arrays(outputs, arrays_of(passed))
    return len(job["calls"])


def _wait_for_idle_threads() -> None:
    """A pool's workers spin for a while after a call, which would rob the other pool of a core."""
    for _ in range(_MOST_IDLE_POLLS):
        before = time.process_time()
        time.sleep(_IDLE_POLL_SECONDS)
        if time.process_time() - before < _IDLE_POLL_SECONDS / 5:
            return


def _turn(call: Callable[[], Any]) -> float:
    samples: list[float] = []
    while sum(samples) < _TURN_SECONDS:
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def _time(job: Job, link: Link) -> Job:
    """The library's "seconds". With an "onnx" file, onnxruntime runs in turn with it."""
    link.step(0, job["timeout"])
    # onnxruntime loads first, so that its peak of memory is over before the library comes.
    inputs = read_arrays(job["inputs"])
    calls: list[Callable[[], Any]] = []
    calls += (
        [functools.partial(onnxruntime_call(job, exact=False), inputs)] if "onnx" in job else []
    )
    calls.append(_Library(job, link).bind(inputs).call)
    turns: list[list[float]] = [[] for _ in calls]
    order, last, end = [*range(len(calls))], None, time.monotonic() + _TIMING_SECONDS
    for number in range(_MOST_ROUNDS):
        if number >= _LEAST_ROUNDS and time.monotonic() > end:
            break
        for which in order:
            link.step(0, job["timeout"])
            if which != last:
                if last is not None and job["threads"] > 1:
                    _wait_for_idle_threads()
                _turn(calls[which])  # It wakes its threads, and brings its weights into the caches.
            turns[which].append(_turn(calls[which]))
            last = which
        order.reverse()  # Neither is always first, and half of the changes are saved.
    times = {"seconds": statistics.median(turns[-1])}
    if "onnx" in job:
        times["reference_seconds"] = statistics.median(turns[0])
        times["speedup"] = statistics.median(map(operator.truediv, *turns))
    return times


def _profile(job: Job, link: Link) -> Job:
    """A run's "seconds", and the seconds and calls of its "sites". See src/explain/profile.h."""
    link.step(0, job["timeout"])
    inputs, by_site = read_arrays(job["inputs"]), np.zeros((2, len(job["sites"])))
    # A machine cannot be rid of an instrument. On a CPU the two share the library's weights.
    plain, watched = (_Library(job, link).bind(inputs) for _ in range(2))
    seconds, clock_hz = library.profile_model(
        plain.function("invoke_stateful"),
        watched.function("invoke_stateful"),
        watched.function("set_instrument"),
        link.device.sync if job["gpu"] else None,
        job["sites"],
        job["seconds"],
        *by_site,
    )
    clock_hz = None if job["gpu"] else clock_hz
    return {"seconds": seconds, "clock_hz": clock_hz, "sites": by_site.T.tolist()}


MODEL_JOBS: dict[str, Callable[[Job, Link], Any]] = {
    "model_outputs": _write_outputs,
    "kernel_outputs": _call_kernel,
    "model_time": _time,
    "model_profile": _profile,
}
