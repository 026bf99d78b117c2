"""The job that runs a whole model's library."""

import statistics
import time

import numpy as np
import tvm
from tvm import relax

from loopcast.measure.link import Link
from loopcast.measure.worker import Job

_TIMING_SECONDS = 0.7
_MOST_CALLS = 50


def _flattened(value: object) -> list[np.ndarray]:
    if isinstance(value, tvm.runtime.Tensor):
        return [value.numpy()]
    if isinstance(value, str | int | float):
        return [np.asarray(value)]
    return [array for each in value for array in _flattened(each)]  # type: ignore[attr-defined]


def run_model(job: Job, link: Link) -> float:
    """Reads and writes .npz files of arrays in order. Gives the median time of a call."""
    link.step(0)
    machine = relax.VirtualMachine(link.load(job["path"]), link.device)
    with np.load(job["inputs"]) as arrays:
        machine.set_input("main", *(tvm.runtime.tensor(a, link.device) for a in arrays.values()))
    times: list[float] = []
    while sum(times) < _TIMING_SECONDS and len(times) < _MOST_CALLS:
        link.step(0, job["timeout"])
        start = time.perf_counter()
        machine.invoke_stateful("main")
        link.device.sync()
        times.append(time.perf_counter() - start)
    np.savez(job["outputs"], *_flattened(machine.get_outputs("main")))
    return statistics.median(times[1:] or times)
