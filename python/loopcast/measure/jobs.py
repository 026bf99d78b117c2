"""What the fork server's children do."""

import contextlib
import ctypes
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import tvm
import tvm_ffi.serialization
from tvm.s_tir.transform import RemoveWeightLayoutRewriteBlock
from tvm.support.cc import create_shared
from tvm.target import Target

from loopcast.base.native import library
from loopcast.lowering.cuda import DeviceCode, building_for
from loopcast.lowering.llvm import compiled_by
from loopcast.lowering.module import as_entry, lowered, packing_symbol
from loopcast.lowering.safety import C_LIBRARIES, ENTRY, PIPELINE
from loopcast.measure import board as slots
from loopcast.measure import outputs
from loopcast.measure.arguments import SharedArguments, cold_pool
from loopcast.measure.bundle_jobs import BUNDLE_JOBS
from loopcast.measure.export_jobs import EXPORT_JOBS
from loopcast.measure.link import Link, linked
from loopcast.measure.model_job import MODEL_JOBS
from loopcast.measure.rounds import time_rounds
from loopcast.measure.worker import Job
from loopcast.targets.cross import compiler_for
from loopcast.targets.devices import local_gpu, nearest_gpu
from loopcast.targets.hardware import baseline_cpu
from loopcast.workloads.workload import load_workload


def warm_up() -> None:
    """Pays once for LLVM's start-up and for TVM's lazy imports. It must not start CUDA."""
    tvm.tirx.build(load_workload("vecadd:n=8").module, "llvm")
    np.random.default_rng(0)


def _compiled(module: tvm.IRModule, target: Target, unchecked: bool) -> tvm.runtime.Module:
    """The checks of its arguments are a third of a small function's code."""
    with building_for(module, target, **{"tirx.disable_assert": unchecked}):
        return compiled_by(lambda each: tvm.tirx.build(module, each, PIPELINE), target)


def _build_for_cpu(module: tvm.IRModule, target: Target, path: Path, job: Job) -> None:
    """A packing runs once, where a model is linked. So it is built hastily, and for any CPU."""
    functions = {name.name_hint: each for name, each in module.functions.items()}
    packing = functions.pop(name := packing_symbol(job["symbol"]), None)
    objects = [str(path.with_suffix(".o"))]  # The first one's entry function becomes `main`.
    if "main" in functions:
        functions[ENTRY] = as_entry(functions.pop("main"), ENTRY)
    kernel = tvm.IRModule(functions, module.attrs)
    _compiled(kernel, target, job["unchecked"]).write_to_file(objects[0])
    if packing is not None:
        objects.append(str(path.with_suffix(".pack.o")))
        hasty = baseline_cpu(target, optimization=1)
        _compiled(tvm.IRModule({name: packing}), hasty, True).write_to_file(objects[1])
    create_shared(str(path), [*objects, *C_LIBRARIES], cc=compiler_for(target))


def _build_for_cuda(module: tvm.IRModule, target: Target, path: Path, is_draft: bool) -> None:
    built = _compiled(module, target, is_draft)
    # TVM makes host code of it, which cannot read the GPU's memory. Of an empty one, none.
    if not built.imports and "threadIdx" not in module.script():
        raise ValueError("No loop is bound to GPU threads.")
    code = DeviceCode(built, target, compiles=not is_draft)
    built.write_to_file(host := str(path.with_suffix(".o")))
    path.with_suffix(".cu").write_text(code.source)
    path.with_suffix(".log").write_text(code.log)
    # With one target, it has one device module at most.
    path.with_suffix(".gpu").write_bytes(b"".join(code.modules))
    with tempfile.TemporaryDirectory() as folder:
        create_shared(str(path), [host, str(code.write_source(Path(folder))), *C_LIBRARIES])


def _build(job: Job) -> float:
    start, path, target = time.process_time(), Path(job["path"]), Target(job["target"])
    # TVM's own loader first rewrites the text in Python, in case an older version wrote it.
    module = lowered(tvm_ffi.serialization.from_json_graph_str(job["module"]), job["symbol"])
    if job["prepacked"]:
        module = RemoveWeightLayoutRewriteBlock(skip_tensor_rewrite=True)(module)
    if target.kind.name == "llvm":
        _build_for_cpu(module, target, path, job)
    elif target.kind.name == "cuda":
        _build_for_cuda(module, target, path, job["is_draft"])
    else:
        _compiled(module, target, False).export_library(str(path))
    return time.process_time() - start


def _describe(job: Job, link: Link) -> Job | None:
    device = link.device
    if not job["gpu"]:
        try:
            mcpu = str(link.function("target.llvm_get_system_cpu")())
        except AttributeError:  # A server with TVM's runtime alone.
            mcpu = "generic"
        cores = min(link.function("runtime.NumThreads")(), link.allowed_cpus())
        return {"mcpu": mcpu, "cores": cores}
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


def _driver_version() -> int:
    """The latest CUDA that NVIDIA's driver serves, such as 12040 for 12.4; or 0 with no driver."""
    version = ctypes.c_int(0)
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return version.value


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
    constants = [each["constants"] for each in job["kernels"]]
    cold = constants, cold_pool() if any(constants) else None
    best_gauge = library.race(functions, arguments, *settings, board[:-1], samples, seconds, *cold)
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
        if job["kind"] == "driver":
            return _driver_version()
        if job["kind"] == "race":
            return _race(job, link, board)
        others = {"record": outputs.record, "compare": outputs.compare}
        return {**MODEL_JOBS, **BUNDLE_JOBS, **EXPORT_JOBS, **others}[job["kind"]](job, link)
