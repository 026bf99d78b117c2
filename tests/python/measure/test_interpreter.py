"""What NVRTC and nvcc make of real kernels, on the PTX interpreter."""

import os
import re
import shutil
import subprocess

import pytest
import tvm
from tvm import te
from tvm.s_tir import Schedule
from tvm.script import tirx as T

import loopcast
from loopcast.lowering import cuda
from loopcast.lowering.stock_rules import default_schedule
from loopcast.search.space import mapped_candidates, random_candidates
from loopcast.wording.explanations import comparison
from mapped import choosing, draw, sketches_of
from mutants import Bench, replacing
from support import cli, module_of, needs_no_gpu

needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
GEMM = "gemm:m=60,n=64,k=64"
HALF_GEMM = "gemm:m=64,n=64,k=256,dtype=float16,out_dtype=float32"


@pytest.mark.parametrize(
    ("source", "device"),
    [
        ("gemm:m=33,n=48,k=100,layout=tn,epilogue=bias_gelu", "a100"),
        ("gemm:m=48,n=40,k=72,dtype=float16,out_dtype=float32", "t4"),
        ("gemm:m=40,n=32,k=96,layout=nt,dtype=int8,out_dtype=int32", "t4"),
        ("bmm:batch=2,size=40,dtype=bfloat16,out_dtype=float32", "h100"),
        ("conv2d:in=16,out=24,side=7,kernel=3,dtype=float16,out_dtype=float32", "rtx-5090"),
        ("gemv:m=33,k=200,dtype=float64", "a100"),
        ("depthwise:channels=8,side=9,stride=2,dtype=int8,out_dtype=int32", "a100"),
        ("softmax:rows=7,width=200,dtype=float16", "rtx-4090"),
        ("layernorm:rows=5,width=96", "a100"),
        ("transpose:rows=33,width=20,dtype=int64", "a100"),
    ],
)
def test_programs_of_every_space_are_executed_and_right(source, device, tmp_path):
    with Bench(source, device, tmp_path) as bench:
        where = bench.workload.module, bench.target, 2, 1
        candidates = [*random_candidates(*where), *mapped_candidates(*where, device)]
        results = [*bench.checker.execute([each.sch for each in candidates])]
    assert len(results) >= 2 and [each.failure for each in results] == [None] * len(results)
    assert all(each.check.compared == 1 for each in results)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_cudas_own_math_functions_run_and_are_the_accurate_ones(dtype, tmp_path):
    x = te.placeholder((512,), dtype, "x")
    three, large = tvm.tirx.const(3, dtype), tvm.tirx.const(2**30, dtype)
    functions = [te.tanh, te.erf, te.exp, te.atan, te.sigmoid, te.floor, te.sinh]
    functions += [
        lambda v: te.log(v * v),
        lambda v: te.power(v, three),
        lambda v: te.sin(v * large),
    ]
    results = [te.compute(x.shape, (lambda f: lambda i: f(x[i]))(each)) for each in functions]
    with Bench(te.create_prim_func([x, *results]), "a100", tmp_path) as bench:
        module = default_schedule(bench.workload.module, bench.target).mod
        assert bench.failure(module, str) is None
        if dtype == "float32":  # As fast math has them.
            assert bench.failure(module, replacing(r"\bpowf\(", "__powf("))
            assert bench.failure(module, replacing(r"\btanhf\(", "__tanhf("))


def tiled(module):
    """Tiles of 16 x 16 threads, of which the last row is cut short."""
    schedule = Schedule(module)
    block = schedule.get_sblock("matmul")
    (i, row), (j, column), (k, depth) = (
        schedule.split(n, [None, 16]) for n in schedule.get_loops(block)
    )
    schedule.reorder(i, j, row, column, k, depth)
    for loop, axis in zip(
        (i, j, row, column), ("blockIdx.y", "blockIdx.x", "threadIdx.y", "threadIdx.x"), strict=True
    ):
        schedule.bind(loop, axis)
    for factor in range(2):
        schedule.compute_at(copy := schedule.cache_read(block, factor, "shared"), k)
        for loop, axis in zip(schedule.get_loops(copy)[-2:], "yx", strict=True):
            schedule.bind(loop, f"threadIdx.{axis}")
    return schedule


@pytest.fixture(scope="module")
def gemm(tmp_path_factory):
    with Bench(GEMM, "a100", tmp_path_factory.mktemp("gemm")) as bench:
        yield bench, tiled(bench.workload.module).mod


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (replacing(r"__syncthreads\(\);", "", 0), "races with another thread's"),
        (replacing(r"__syncthreads\(\);", "", 1), "races with another thread's"),
        (replacing(r"< (60|15)\)", "< 64)"), "is out of bounds"),
        (replacing(r"< (60|15)\)", "< 14)"), "relative error"),
        (replacing(r"k_0 < 4", "k_0 < 3"), "relative error"),
        (replacing(r"\(int\)blockIdx.x", "(int)blockIdx.x / 2"), "another block writes too"),
        (replacing(r"x_shared_ptr\[256\]", "x_shared_ptr[240]"), "is outside every variable"),
        (
            replacing(r"= weight_ptr\[", "= *(float*)(2 + (char*)weight_ptr) + weight_ptr["),
            "misaligned",
        ),
    ],
)
def test_a_mutant_of_a_tiled_product_is_caught(gemm, change, fault):
    bench, module = gemm
    assert fault in bench.failure(module, change)


def test_the_tiled_product_itself_passes_and_an_unknown_opcode_does_not(gemm):
    bench, module = gemm
    assert bench.failure(module, str) is None
    check = bench.check(module, replacing(r"__syncthreads\(\);", r"\g<0> __nanosleep(5);", 0))
    assert check.error is None and "does not know `nanosleep" in check.fault


@needs_nvcc
def test_nvccs_ptx_runs_too(gemm, tmp_path):
    def by_nvcc(source, arch):
        (tmp_path / "kernel.cu").write_text(source)
        subprocess.run(["nvcc", f"-arch={arch}", "-ptx", "kernel.cu"], cwd=tmp_path, check=True)
        return (tmp_path / "kernel.ptx").read_bytes() + b"\0", ""

    bench, module = gemm
    assert bench.failure(module, str, compiler=by_nvcc) is None
    assert bench.failure(module, replacing(r"__syncthreads\(\);", "", 1), compiler=by_nvcc)


@pytest.mark.parametrize("ahead", [0, 1])
def test_every_lax_wait_of_a_pipeline_is_caught(ahead, tmp_path):
    with Bench(HALF_GEMM, "a100", tmp_path) as bench:
        sketches = sketches_of(HALF_GEMM, bench.target)
        knobs = {"row_warps": 2, "lane_warps": 2, "row_fragments": 1, "lane_fragments": 1}
        knobs |= {"depth_fragments": 2, "stages": 3, "loads_ahead": ahead, "splits": 1}
        module = draw(sketches, 0, wanted=choosing(sketches, 0, **knobs))[2].mod
        (right,) = bench.checker.execute([module])
        assert right.failure is None
        waits = re.findall(r"cp.async.wait_group (\d+);", right.source)
        assert len(waits) > 1
        for number, groups in enumerate(waits):
            lax = replacing(r"wait_group \d+;", f"wait_group {int(groups) + 1};", number)
            assert "before the wait for a cp.async" in bench.failure(module, lax)
        assert "races" in bench.failure(module, replacing(r"__syncthreads\(\);", ""))


@pytest.mark.long
def test_a_large_launch_is_sampled_with_its_edges(tmp_path):
    with Bench("gemm:m=1000,n=1024,k=1024", "a100", tmp_path) as bench:
        module = tiled(bench.workload.module).mod
        check = bench.check(module, str)
        assert check.error < bench.checker.verifier.tolerance and 0 < check.compared < 0.5
        assert 4 < check.report["blocks_run"] < check.report["blocks"] == 63 * 64
        in_a_corner = r"(blockIdx.x == 0 && blockIdx.y == 62 ? 63 : 64)"
        assert bench.failure(module, replacing(r"(?<=k_0 < )64", in_a_corner))


@needs_no_gpu
def test_compare_checks_hand_written_schedules_with_no_gpu():
    right = tiled(module_of(GEMM))
    wrong = tvm.script.from_source(right.mod.script().replace("T.float32(0.0)", "T.float32(1.0)"))
    result = loopcast.compare({"right": right, "wrong": wrong}, baseline=GEMM, device="a100")
    first, second = result["schedules"]
    assert (first["verified"], first["verified_on"], first["measured_seconds"]) == (
        True,
        "interpreter",
        None,
    )
    assert not second["verified"] and "its result is wrong" in second["failure"]
    assert result["fastest"] == "right" and not result["measured"]
    printed = comparison(result)
    assert "FAILED" in printed and "same result" in printed and "PTX interpreter" in printed


@T.prim_func(s_tir=True)
def reversed_rows(x: T.Buffer((8, 64), "float32"), y: T.Buffer((8, 64), "float32")):
    for row, i in T.grid(8, 64):
        y[row, i] = x[row, 63 - i] * T.float32(2)


@T.prim_func(s_tir=True)
def reversed_racily(x: T.Buffer((8, 64), "float32"), y: T.Buffer((8, 64), "float32")):
    for row in T.thread_binding(8, "blockIdx.x"):
        for i in T.thread_binding(64, "threadIdx.x"):
            y[row, 63 - i] = x[row, i]
            y[row, i] = y[row, i] * T.float32(2)


@needs_no_gpu
def test_a_kernel_that_is_written_for_threads_is_no_reference_for_itself(tmp_path):
    alone = loopcast.compare(reversed_racily, device="a100")
    assert "--baseline" in alone["unmeasured_reason"] and not alone["schedules"][0]["verified"]
    (checked,) = loopcast.compare(reversed_racily, baseline=reversed_rows, device="a100")[
        "schedules"
    ]
    assert "races" in checked["failure"]
    summary = loopcast.tune(reversed_racily, out=tmp_path, device="a100", trials=0, quiet=True)
    assert (summary["status"], summary["verified"]) == ("original", False)
    assert "threads already" in summary["reason"]


@needs_no_gpu
@pytest.mark.skipif(
    bool(cuda.missing_compiler()) or not cuda.compiler_version().startswith("NVRTC 13"),
    reason="needs the NVRTC of CUDA 13",
)
def test_a_compiler_that_does_not_know_the_gpu_counts_as_missing(tmp_path):
    summary = loopcast.tune(GEMM, out=tmp_path / "out", device="v100", trials=0, quiet=True)
    assert (summary["status"], summary["verified"]) == ("predicted", False)
    assert "not sm_70" in summary["unverified_reason"]
    compared = loopcast.compare(tiled(module_of(GEMM)), device="v100")
    assert "not sm_70" in compared["unmeasured_reason"]
    with pytest.raises(loopcast.ToolchainError, match="not sm_70"):
        loopcast.tune(GEMM, out=tmp_path / "other", device="v100", bundle=tmp_path / "bundle")


@needs_no_gpu
def test_with_no_compiler_a_kernel_is_published_unverified_and_says_why(tmp_path):
    options = "--device", "a100", "--trials", 0, "--out", tmp_path / "out"
    run = cli("tune", GEMM, *options, env=os.environ | {"CUDA_HOME": str(tmp_path)})
    assert run.returncode == 0, run.stderr
    assert re.search(r"unverified: There is no CUDA compiler.*loopcast\[cuda\]", run.stdout)
    assert b"__global__" in (tmp_path / "out" / "module.so").read_bytes()


@pytest.mark.skipif(not shutil.which("fatbinary"), reason="needs the CUDA toolkit")
@pytest.mark.parametrize("arch", ["sm_75", "sm_89", "sm_90a"])
def test_an_image_is_what_nvidias_own_tool_makes_of_its_parts(arch, tmp_path):
    image, _ = cuda.compile_source('extern "C" __global__ void k(int* x) { *x = 1; }', arch)
    elf, text = image.index(b"\x7fELF"), image.index(b"//\n// Generated by")
    size = int.from_bytes(image[24:32], "little")
    (tmp_path / "k.cubin").write_bytes(image[elf : elf + size])
    (tmp_path / "k.ptx").write_bytes(image[text:].rstrip(b"\0"))
    parts = [
        f"--image3=kind={kind},sm={arch[3:]},file=k.{end}"
        for kind, end in (("elf", "cubin"), ("ptx", "ptx"))
    ]
    subprocess.run(
        ["fatbinary", "--64", "--compress=false", "--create=k.fatbin", *parts],
        cwd=tmp_path,
        check=True,
    )
    theirs, start = (tmp_path / "k.fatbin").read_bytes(), elf + size
    # It takes the comments out of the PTX, which changes that part's size and the whole's.
    for begin, end in ((0, 8), (16, start + 8), (start + 16, text)):
        assert theirs[begin:end] == image[begin:end]
    assert int.from_bytes(image[8:16], "little") == len(image) - 16
    assert int.from_bytes(image[start + 8 : start + 16], "little") == len(image) - text
