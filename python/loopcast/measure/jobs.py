"""What the fork server's children do."""

import os
import time
from typing import Any

import numpy as np
import tvm
from tvm.s_tir.transform import RemoveWeightLayoutRewriteBlock

from loopcast.measure import outputs
from loopcast.measure.arguments import SharedArguments
from loopcast.measure.worker import Job
from loopcast.native import library
from loopcast.workloads.workload import load_workload

# The board is memory that outlives a child's crash. Keep in step with src/tvm/timing.c.
BOARD_HEARTBEAT, BOARD_KERNEL, BOARD_PROBES = range(3)


def board_size(job: Job) -> int:
    return BOARD_PROBES + len(job.get("kernels", ()))


def warm_up() -> None:
    """Pays once for LLVM's start-up and for TVM's lazy imports."""
    tvm.tirx.build(load_workload("vecadd:n=8").module, "llvm")
    np.random.default_rng(0)


def _build(job: Job) -> float:
    start = time.process_time()
    module = tvm.ir.load_json(job["module"])
    if job["prepacked"]:
        module = RemoveWeightLayoutRewriteBlock(skip_tensor_rewrite=True)(module)
    tvm.tirx.build(module, tvm.target.Target(job["target"])).export_library(job["path"])
    return time.process_time() - start


def _start_threads(threads: int) -> None:
    os.environ["TVM_NUM_THREADS"] = str(threads)
    if len(os.sched_getaffinity(0)) < (os.cpu_count() or 1):
        os.environ["TVM_BIND_THREADS"] = "0"  # TVM would pin its pool outside the allowed cores.
    started = tvm.runtime.num_threads()
    if started != threads:
        raise RuntimeError(f"TVM's pool has {started} threads, not {threads}")


def _race(job: Job, board: np.ndarray) -> Job:
    board[BOARD_PROBES:] = [kernel["probe"] for kernel in job["kernels"]]
    shared = SharedArguments()
    functions, arguments = [], []
    for number, kernel in enumerate(job["kernels"]):
        board[BOARD_KERNEL] = number
        board[BOARD_HEARTBEAT] += 1
        functions.append(tvm.runtime.load_module(kernel["path"]).main)
        arguments.append(shared.views(kernel["signature"], kernel["index_bound"]))
    rounds = job["effort"][0]
    samples, seconds = np.zeros(len(functions) * rounds), np.zeros(len(functions))
    settings = (job["reference"], *job["effort"], job["best_gauge"])
    best_gauge = library.race(functions, arguments, *settings, board, samples, seconds)
    rows = samples.reshape(-1, rounds)
    kept = [row[~np.isnan(row)].tolist() for row in rows]
    return {"seconds": seconds.tolist(), "samples": kept, "best_gauge": best_gauge}


def perform(job: Job, board: np.ndarray) -> Any:
    if job["kind"] == "build":
        return _build(job)
    board[BOARD_KERNEL] = -1
    _start_threads(job["threads"])
    if job["kind"] == "race":
        return _race(job, board)
    return {"record": outputs.record, "compare": outputs.compare}[job["kind"]](job)
