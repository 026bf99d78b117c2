"""What the fork server's children do."""

import importlib.util
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm.s_tir.transform import RemoveWeightLayoutRewriteBlock
from tvm.support.cc import create_shared

from loopcast.base.native import library
from loopcast.lowering.module import lowered
from loopcast.measure import board as slots
from loopcast.measure import outputs
from loopcast.measure.arguments import SharedArguments
from loopcast.measure.link import Link, linked
from loopcast.measure.model_job import MODEL_JOBS
from loopcast.measure.rounds import time_rounds
from loopcast.measure.worker import Job
from loopcast.targets.devices import local_gpu, nearest_gpu
from loopcast.workloads.workload import load_workload


def warm_up() -> None:
    """Pays once for LLVM's start-up and for TVM's lazy imports. It must not start CUDA."""
    # TVM's default compiler, NVRTC, needs a package that TVM does not install.
    if not (importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.bindings")):
        os.environ.setdefault("TVM_CUDA_COMPILE_MODE", "nvcc")
    tvm.tirx.build(load_workload("vecadd:n=8").module, "llvm")
    np.random.default_rng(0)


def _build(job: Job) -> float:
    start, path = time.process_time(), Path(job["path"])
    module = lowered(tvm.ir.load_json(job["module"]), job["symbol"])
    if job["prepacked"]:
        module = RemoveWeightLayoutRewriteBlock(skip_tensor_rewrite=True)(module)
    with tvm.target.Target(job["target"]) as target:  # The CUDA compiler reads its arch from here.
        built = tvm.tirx.build(module, target)
    if target.kind.name == "cuda":
        # TVM makes host code of it, which cannot read the GPU's memory. Of an empty one, none.
        if not built.imports and "threadIdx" not in module.script():
            raise ValueError("No loop is bound to GPU threads.")
        source = "".join(each.inspect_source("cuda") for each in built.imports)
        path.with_suffix(".cu").write_text(source)
    if job["symbol"] != "main" and target.kind.name == "llvm":
        built.write_to_file(str(path.with_suffix(".o")))
        create_shared(str(path), [str(path.with_suffix(".o"))])
    else:
        built.export_library(str(path))
    return time.process_time() - start


def _describe(job: Job, link: Link) -> Job | None:
    device = link.device
    if not job["gpu"]:
        try:
            mcpu = str(link.function("target.llvm_get_system_cpu")())
        except AttributeError:  # A server with TVM's runtime alone.
            mcpu = "generic"
        return {"mcpu": mcpu, "cores": link.function("runtime.NumThreads")()}
    if not device.exist:
        return None
    if not job["tracker"]:
        return local_gpu()
    arch = "sm_" + device.compute_version.replace(".", "")
    return nearest_gpu(arch) | {
        "name": str(device.device_name),
        "arch": arch,
        "sms": device.multi_processor_count,
        "clock_hz": 1000 * device.max_clock_rate,
        "warp_size": device.warp_size,
        "l2_bytes": device.l2_cache_size_bytes,
    }


def _race(job: Job, link: Link, board: np.ndarray) -> Job:
    board[slots.PROBES : slots.ALLOWANCE] = [kernel["probe"] for kernel in job["kernels"]]
    shared = SharedArguments(link.device)
    modules, arguments = [], []
    for number, kernel in enumerate(job["kernels"]):
        link.step(number)
        modules.append(link.load(kernel["path"]))
        arguments.append(shared.views(kernel["signature"], kernel["index_bound"]))
    if job["gpu"] or job["tracker"]:
        return time_rounds(job, link, board, modules, arguments)
    functions = []
    for number, module in enumerate(modules):
        link.step(number, job["timeout"])
        functions.append(module.main)
    rounds = job["effort"][0]
    samples, seconds = np.zeros(len(functions) * rounds), np.zeros(len(functions))
    settings = (job["reference"], *job["effort"], job["best_gauge"])
    best_gauge = library.race(functions, arguments, *settings, board[:-1], samples, seconds)
    rows = samples.reshape(-1, rounds)
    kept = [row[~np.isnan(row)].tolist() for row in rows]
    return {"seconds": seconds.tolist(), "samples": kept, "best_gauge": best_gauge}


def perform(job: Job, board: np.ndarray) -> Any:
    if job["kind"] == "build":
        return _build(job)
    board[slots.KERNEL] = -1
    with linked(job, board) as link:
        if job["kind"] == "describe":
            return _describe(job, link)
        if job["kind"] == "race":
            return _race(job, link, board)
        if job["kind"] in MODEL_JOBS:
            return MODEL_JOBS[job["kind"]](job, link)
        return {"record": outputs.record, "compare": outputs.compare}[job["kind"]](job, link)
