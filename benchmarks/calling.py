"""What it costs that a library is safe to call: any alignment, the check of the CPU, and `load`."""

import statistics
import time
from collections.abc import Callable

import numpy as np
import tvm
from common import our_runs, publish, table

import loopcast
from loopcast.explaining.subjects import load_subject
from loopcast.lowering.module import lowered

WORKLOADS = ["vecadd:n=16", "vecadd", "gemm", "conv2d", "depthwise", "softmax", "transpose"]
ROUNDS, TURN_SECONDS = 41, 0.01


def placed(argument, offset: int) -> np.ndarray:
    """So many bytes past a cache line."""
    values = np.random.default_rng(0).random(argument.shape, "float32")
    room = np.zeros(values.size + 32, "float32")
    start = (-room.ctypes.data % 64 + offset) // 4
    room[start : start + values.size] = values.reshape(-1)
    return room[start : start + values.size].reshape(values.shape)


def seconds_of(call: Callable[[], object]) -> float:
    """In the thread's CPU time, which leaves out the turns of other processes."""
    start, calls = time.thread_time(), 0
    while (elapsed := time.thread_time() - start) < TURN_SECONDS:
        for _ in range(calls + 1):  # Reading this clock takes longer than the smallest kernel.
            call()
        calls += calls + 1
    return elapsed / calls


def row_of(workload: str) -> list[str]:
    out = our_runs("calling") / workload
    summary = loopcast.tune(workload, out=out, trials=0, threads=1, quiet=True)
    library, ours = loopcast.load(out), tvm.runtime.load_module(str(out / "module.so"))["main"]
    module = lowered(load_subject(out, "main", None).module)
    tvm.tirx.build(module, summary["target"]).export_library(str(out.with_name(f"{workload}.so")))
    stock = tvm.runtime.load_module(str(out.with_name(f"{workload}.so")))["main"]
    aligned, shifted = ([placed(each, n) for each in library.arguments] for n in (0, 16))
    calls = [
        lambda: stock(*aligned),
        lambda: ours(*aligned),
        lambda: ours(*shifted),
        lambda: library(*aligned),
    ]
    library(*aligned)  # It sets the threads.
    rounds = [[seconds_of(each) for each in calls] for _ in range(ROUNDS)]
    ratios = [statistics.median(each[n] / each[0] for each in rounds) for n in (1, 2)]
    added = statistics.median(each[3] - each[1] for each in rounds)
    base = statistics.median(each[0] for each in rounds)
    return [
        f"`{workload}`",
        f"{1e6 * base:.1f}",
        *(f"{r:.2f}x" for r in ratios),
        f"{1e6 * added:.0f}",
    ]


if __name__ == "__main__":
    header = ["Kernel", "Built by stock TVM, in us", "The published library's time"]
    header += ["The same, 16 bytes past a cache line", "`loopcast.load` adds, in us"]
    publish(
        "calling",
        "The cost of a library that is safe to call",
        table(header, map(row_of, WORKLOADS)),
        f"One schedule in each row, called from Python. Medians of {ROUNDS} rounds in turn, in the "
        "CPU time of its one thread. Stock TVM's build assumes aligned arguments, and does not "
        "check the CPU.",
    )
