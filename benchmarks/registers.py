"""The estimates of registers and shared memory, against what `ptxas -v` reports."""

import random
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tvm
from common import GPU_RECIPE, publish, table
from scipy.stats import kendalltau

from loopcast import Program
from loopcast.base.native import library
from loopcast.formats.measurements import stream_measurements
from loopcast.lowering.schedules import replay
from loopcast.model.corpus import split_hash_of
from loopcast.targets.devices import describe_device
from loopcast.targets.hardware import usable_cores

TARGET = tvm.target.Target("nvidia/nvidia-a100")
DEVICE = describe_device("nvidia/nvidia-a100")
SCHEDULES = 60  # Of each origin.


def compiled_kernels(module: tvm.IRModule) -> list[tuple[int, int, int]]:
    """Registers, shared bytes and local bytes of each kernel, in the program's order."""
    with TARGET, tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "kernel.cu"
        source.write_text(tvm.tirx.build(module, TARGET).imports[0].inspect_source("cuda"))
        command = ["nvcc", "-cubin", "-arch=sm_80", "-Xptxas=-v", source.name]
        log = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr
    kernels = {}
    for name, text in re.findall(r"Function properties for (\w+)(.*?Used[^\n]*)", log, re.DOTALL):
        found = (re.search(rf"(\d+) {what}", text) for what in ("reg", "bytes smem", "bytes stack"))
        kernels[name] = tuple(int(match[1]) if match else 0 for match in found)
    return [kernels[name] for name in sorted(kernels)]


def compare(row) -> list[list[float]]:
    """Estimated and reported figures of each kernel. Empty if today's TVM does not build it."""
    module = replay(row.module, row.trace).mod
    program = Program(module)
    estimates = library.gpu_kernels(program._nest, DEVICE).numpy()
    try:
        reports = compiled_kernels(module)
    except (RuntimeError, subprocess.CalledProcessError):
        return []
    return [[*own[[2, 3, 5]], *told] for own, told in zip(estimates, reports, strict=True)]


def summary(name: str, kernels: np.ndarray) -> list[str]:
    registers, shared, is_local, true_registers, true_shared, true_local = kernels.T
    errors = abs(registers / true_registers - 1)
    shared_errors = abs(shared - true_shared) / np.maximum(true_shared, 1)
    return [
        name,
        str(len(kernels)),
        f"{np.median(errors):.0%}, {np.quantile(errors, 0.9):.0%}",
        f"{kendalltau(registers, true_registers).statistic:.2f}",
        f"{np.mean(shared == true_shared):.0%}, {np.mean(shared_errors <= 0.05):.0%}",
        f"{(true_local > 0).sum()}, {(is_local > 0).sum()}, {((true_local * is_local) > 0).sum()}",
    ]


def main() -> None:
    split_hashes: dict[str, float] = {}
    pools: dict[str, dict[str, list]] = {}
    for row in stream_measurements(map(Path, GPU_RECIPE.data)):
        if row.module not in split_hashes:
            split_hashes[row.module] = split_hash_of(row.module)
        if split_hashes[row.module] < GPU_RECIPE.test and "rocm" not in row.target:
            pools.setdefault(row.origin, {}).setdefault(row.workload_digest, []).append(row)
    draw, lines = random.Random(0), []
    for origin, workloads in sorted(pools.items()):
        rows = [draw.choice(draw.choice([*workloads.values()])) for _ in range(SCHEDULES)]
        with ThreadPoolExecutor(usable_cores()) as pool:
            kernels = [kernel for found in pool.map(compare, rows) for kernel in found]
        lines.append(summary(origin, np.array(kernels)))
    header = [
        "Schedules from",
        "Kernels",
        "Registers: median error, 90th percentile",
        "Registers: Kendall tau",
        "Shared bytes: exact, within 5%",
        "Use local memory: reported, estimated, both",
    ]
    version = re.search(r"release [\d.]+", subprocess.getoutput("nvcc --version"))
    publish(
        "registers",
        "Resource estimates against ptxas",
        f"For sm_80, with nvcc {version and version[0]}.",
        table(header, lines),
    )


if __name__ == "__main__":
    main()
