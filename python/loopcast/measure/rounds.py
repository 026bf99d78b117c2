"""Round-robin timing for GPUs and for other machines.

Each sample reads the device's own clock and waits for the device, so the network is in no time,
and a device fault shows in the call of the kernel that caused it.
"""

import contextlib
import math
import random
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from loopcast.base.errors import TvmError, tvm_errors
from loopcast.base.native import library_path
from loopcast.measure import board as slots
from loopcast.measure.link import Link
from loopcast.measure.worker import Job

# As in src/base/race.c.
_CLEARLY_SLOWER = 1.5
_CONTENDER_ROUNDS = 3
_CLOCK_RESOLUTION = 2e-8


def _clock(job: Job, link: Link) -> Callable[[Any, int, list[Any]], float]:
    """For the seconds of a call, from a module, a number of calls and the arguments.

    TVM's evaluator launches each call from the host, so a GPU's short kernels would all tie. It
    serves a GPU only on a server that cannot load our library, which has src/cuda/timer.h.
    """
    link.step(-1)
    with contextlib.suppress(TvmError), tvm_errors():
        if job["gpu"]:
            timer = link.load(str(library_path()))["time_on_gpu"]
            return lambda module, calls, given: float(timer(module, calls, *given))

    def evaluate(module: Any, calls: int, given: list[Any]) -> float:
        return float(module.time_evaluator("main", link.device, number=calls)(*given).mean)

    return evaluate


def time_rounds(
    job: Job, link: Link, board: np.ndarray, modules: list[Any], arguments: list[Any]
) -> Job:
    rounds, slot_seconds, contender_seconds, loser_seconds, _ = job["effort"]
    clock = _clock(job, link)

    def sample(kernel: int, calls: int) -> float:
        link.step(kernel, 2 * job["timeout"])  # Either clock warms up with more calls.
        return max(clock(modules[kernel], calls, arguments[kernel]), _CLOCK_RESOLUTION)

    def stays(kernel: int, done: int) -> bool:
        spent = (done + 1) * max(seconds[kernel], slot_seconds)
        if seconds[kernel] < _CLEARLY_SLOWER * min(seconds):
            return done < _CONTENDER_ROUNDS or spent < contender_seconds
        return spent < loser_seconds

    probes = board[slots.PROBES : slots.ALLOWANCE]
    for kernel, probe in enumerate(probes):
        probes[kernel] = probe or sample(kernel, 1)
    seconds: list[float] = probes.tolist()
    samples: list[list[float]] = [[] for _ in modules]
    reference = [job["reference"]] if job["reference"] >= 0 else []
    runners = [kernel for kernel in range(len(modules)) if kernel not in reference]
    for done in range(rounds):
        if not (runners := [kernel for kernel in runners if stays(kernel, done)]):
            break
        for kernel in random.sample(runners + reference, len(runners + reference)):
            samples[kernel].append(sample(kernel, math.ceil(slot_seconds / seconds[kernel])))
            # One disturbed sample must not put a contender out.
            seconds[kernel] = statistics.median_low([probes[kernel], *samples[kernel]])
    return {"seconds": seconds, "samples": samples, "best_gauge": job["best_gauge"]}
