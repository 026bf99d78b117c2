"""Schedules a matrix product by hand, asks why it takes its time, and follows the advice.

python examples/manual_matmul.py
python examples/manual_matmul.py --target cuda --size 1024
"""

import argparse
import os
import statistics
import time

import numpy as np
import tvm
from tvm.s_tir import Schedule
from tvm.script import tirx as T

import loopcast

CPU_TILE, CPU_DEPTH = 32, 8
GPU_BLOCK, GPU_THREAD = 128, 32
MOST_EDITS = 3


def matmul(n: int) -> tvm.IRModule:
    @T.prim_func(s_tir=True)
    def main(
        A: T.Buffer((n, n), "float32"),
        B: T.Buffer((n, n), "float32"),
        C: T.Buffer((n, n), "float32"),
    ):
        T.func_attr({"tirx.noalias": True})
        for i, j, k in T.grid(n, n, n):
            with T.sblock("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi, vj] = T.float32(0)
                C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]

    return tvm.IRModule({"main": main})


def schedule_for_cpu(sch: Schedule) -> None:
    """A tile of C stays in the cache while the rows of A and columns of B pass through it."""
    i, j, k = sch.get_loops(sch.get_sblock("C"))
    i_0, i_1 = sch.split(i, [None, CPU_TILE])
    j_0, j_1 = sch.split(j, [None, CPU_TILE])
    k_0, k_1 = sch.split(k, [None, CPU_DEPTH])
    sch.reorder(i_0, j_0, k_0, k_1, i_1, j_1)
    # The columns lie side by side in B and C. TVM refuses k, whose steps add into one element.
    sch.vectorize(j_1)


def schedule_for_gpu(sch: Schedule) -> None:
    """It looks sound and is legal. But 128 / 32 leaves 4 x 4 threads, half a warp, to a block."""
    i, j, k = sch.get_loops(sch.get_sblock("C"))
    i_0, i_1, i_2 = sch.split(i, [None, GPU_BLOCK // GPU_THREAD, GPU_THREAD])
    j_0, j_1, j_2 = sch.split(j, [None, GPU_BLOCK // GPU_THREAD, GPU_THREAD])
    sch.reorder(i_0, j_0, i_1, j_1, i_2, j_2, k)
    sch.bind(i_0, "blockIdx.y")
    sch.bind(j_0, "blockIdx.x")
    sch.bind(i_1, "threadIdx.y")
    sch.bind(j_1, "threadIdx.x")


def gpu_baseline(sch: Schedule) -> None:
    """A GPU runs nothing unbound, so the baseline has a thread for each element."""
    i, j, _ = sch.get_loops(sch.get_sblock("C"))
    blocks, threads = sch.split(sch.fuse(i, j), [None, 256])
    sch.bind(blocks, "blockIdx.x")
    sch.bind(threads, "threadIdx.x")


def explain(sch: Schedule, target: str) -> dict:
    result = loopcast.explain(sch, target=target, advice=1)
    print(f"Predicted on {result['device']}: {1e3 * result['predicted_seconds']:.3f} ms")
    for cause in result["causes"][:3]:
        print(f"  {cause['seconds'] / result['predicted_seconds']:4.0%}  {cause['text']}")
    return result


def check_and_time(modules: dict, target: tvm.target.Target, options: argparse.Namespace) -> None:
    device = tvm.cuda() if target.kind.name == "cuda" else tvm.cpu()
    if not device.exist:
        print("There is no GPU here, so nothing was run: the times above are predictions.")
        return
    a, b = np.random.default_rng(0).standard_normal((2, options.size, options.size), "float32")
    expected = a.astype("float64") @ b
    arguments = [tvm.runtime.tensor(each, device) for each in (a, b, np.empty_like(a))]
    kernels = {name: tvm.tirx.build(module, target)["main"] for name, module in modules.items()}
    for kernel in kernels.values():
        arguments[2].copyfrom(np.full_like(a, np.nan))
        kernel(*arguments)
        # Some sums come out near zero, so a relative tolerance alone fails a correct product.
        np.testing.assert_allclose(arguments[2].numpy(), expected, rtol=1e-5, atol=1e-3)
    print("All match NumPy.")
    samples = {name: [] for name in kernels}
    for _ in range(options.warmup + options.bench):
        for name, kernel in kernels.items():  # In turn, as a machine's speed drifts.
            start = time.perf_counter()
            kernel(*arguments)
            device.sync()
            samples[name].append(time.perf_counter() - start)
    seconds = {name: statistics.median(own[options.warmup :]) for name, own in samples.items()}
    for name, own in seconds.items():
        print(f"{name:>12}: {1e3 * own:9.3f} ms, {seconds['baseline'] / own:6.1f}x the baseline")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--target", default="llvm", help="llvm, cuda, or a GPU's tag")
    parser.add_argument("--size", type=int, default=512, help="of the square matrices")
    parser.add_argument("--warmup", type=int, default=2, help="calls before the timing")
    parser.add_argument("--bench", type=int, default=10, help="timed calls")
    options = parser.parse_args()
    if options.warmup < 0 or options.bench < 1:
        parser.error("--warmup must be at least 0, and --bench at least 1.")
    try:
        probe = loopcast.explain("vecadd:n=8", target=options.target, advice=0)
    except loopcast.InputError as error:
        parser.error(str(error))
    options.settings, options.threads = probe["target"], probe["threads"]
    tile = CPU_TILE if options.threads else GPU_BLOCK
    if options.size < tile or options.size % tile:
        fitting = max(round(options.size / tile), 1) * tile
        parser.error(f"--size must be a multiple of the tile, {tile}. Try --size {fitting}.")
    return options


def main() -> None:
    options = parse_options()
    os.environ["TVM_NUM_THREADS"] = str(options.threads or 1)  # Or TVM takes half the cores.
    baseline, sch = Schedule(matmul(options.size)), Schedule(matmul(options.size))
    if options.threads:
        schedule_for_cpu(sch)
    else:
        gpu_baseline(baseline)
        schedule_for_gpu(sch)
    modules = {"baseline": baseline.mod, "by hand": sch.copy().mod}

    print("== The baseline")
    explain(baseline, options.target)
    print(f"\n== The schedule by hand\n{sch.mod.script()}")
    result = explain(sch, options.target)
    for number in range(1, MOST_EDITS + 1):
        if not result["advice"]:
            break
        advice = result["advice"][0]
        lines = "\n".join(advice["lines"])
        print(f"\n== Edit {number}: {advice['text']}\n{lines}")
        loopcast.apply_edit(sch, advice)  # As if the lines were pasted here.
        modules[f"after edit {number}"] = sch.copy().mod
        result = explain(sch, options.target)

    print("\n== Checked and timed")
    check_and_time(modules, tvm.target.Target(options.settings), options)


if __name__ == "__main__":
    main()
