"""The CUDA path: what works with no GPU, and what needs one."""

import contextlib
import json
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import tvm
from tvm.s_tir import meta_schedule as ms
from tvm.script import tirx as T

import loopcast
from loopcast.base.progress import Progress
from loopcast.collecting.collect import collect
from loopcast.collecting.sweep import Sweep
from loopcast.database.contents import UNMEASURED_SECONDS
from loopcast.engine.original import Original
from loopcast.formats.measurements import read_measurements
from loopcast.lowering.stock_rules import default_schedule
from loopcast.measure import jobs
from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.executor import LOCAL_CPU, Executor
from loopcast.measure.machine import find_machine
from loopcast.workloads.workload import load_workload
from support import (
    CASES,
    CPU,
    GPU,
    as_candidate,
    cli,
    context_for,
    module_of,
    needs_gpu,
    needs_no_gpu,
    sample,
)

A100 = "nvidia/nvidia-a100"
GEMM = "gemm:m=64,n=64,k=32"
UNTUNABLE = {
    "inplace_no_axes": "cannot schedule",
    "inplace_no_init": "cannot schedule",
    "negative_extent": "cannot schedule",
    "root_block": "passed its checks",
    "scalar_param": "--value gain=",
    "symbolic_dim": "--value rows=",
    "triangular": "cannot schedule",
    "while_loop": "passed its checks",
    "zero_extent": "no work",
}
# They lack values to run with, or have no work.
UNCHECKABLE = {"scalar_param", "symbolic_dim", "zero_extent"}


@pytest.fixture(scope="module")
def predicted(tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    run = cli("tune", GEMM, "--device", A100, "--trials", 0, "--out", out)
    assert run.returncode == 0, run.stderr
    return out, run.stdout


@needs_no_gpu
def test_the_choice_for_an_absent_gpu_is_marked_and_serves_stock_tvm(predicted):
    out, printed = predicted
    summary = json.loads((out / "summary.json").read_text())
    assert (summary["status"], summary["verified"], summary["trials"]) == ("predicted", True, 0)
    assert (summary["verified_on"], summary["compared"]) == ("interpreter", 1)
    assert summary["seconds"] is None and "predicted" in printed and "PTX interpreter" in printed
    assert (summary["hardware"]["name"], summary["target"]["arch"]) == (A100, "sm_80")
    assert read_measurements([out]) == [] and (out / "module.so").exists()
    database = ms.database.JSONDatabase(work_dir=str(out))
    (record,) = database.get_all_tuning_records()
    assert float(record.run_secs[0]) == UNMEASURED_SECONDS
    chosen = ms.tir_integration.compile_tir(database, module_of(GEMM), record.target)
    source = tvm.tirx.build(chosen.mod, record.target).imports[0].inspect_source("cuda")
    assert source == (out / "kernel.cu").read_text() and "__shared__" in source
    context = context_for(module_of(GEMM), record.target)
    scores = loopcast.CostModel(A100).predict(context, [as_candidate(chosen), *sample(context, 8)])
    assert summary["predicted_seconds"] == pytest.approx(1e-3 / scores[0], rel=1e-3)
    assert scores[0] >= max(scores[1:])


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_nvcc_compiles_the_source(predicted, tmp_path):
    command = ["nvcc", "-arch=sm_80", "-cubin", predicted[0] / "kernel.cu", "-o", tmp_path / "out"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert b"main_kernel" in (tmp_path / "out").read_bytes()


@needs_no_gpu
def test_measuring_on_an_absent_gpu_names_the_ways_out(tmp_path):
    with pytest.raises(loopcast.ToolchainError, match=r"no CUDA GPU.*--trials 0.*--rpc"):
        loopcast.tune(GEMM, out=tmp_path / "out", target="cuda")
    with pytest.raises(loopcast.ToolchainError, match="--rpc"):
        collect(Sweep(device=A100), [GEMM], tmp_path / "out", Progress(quiet=True))
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(RuntimeError, match="no CUDA GPU"):
        loopcast.Runner().run([ms.runner.RunnerInput("kernel.so", "cuda", [])])


@needs_no_gpu
@pytest.mark.parametrize(
    ("target", "device", "arch"),
    [
        (A100, None, "sm_80"),
        ("cuda", A100, "sm_80"),
        ('{"kind":"cuda","arch":"sm_90a"}', "", "sm_90a"),
    ],
)
def test_a_target_or_a_device_gives_a_whole_cuda_target(target, device, arch):
    machine = find_machine(target, device, [None], None, None)
    assert (machine.targets[0].arch, machine.hardware["kind"], machine.executor) == (
        arch,
        "gpu",
        None,
    )
    assert (
        machine.targets[0].attrs["max_shared_memory_per_block"]
        == {"sm_80": 163, "sm_90a": 227}[arch] * 1024
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "llvm"}, "is no llvm device"),
        ({"target": "nvidia/geforce-rtx-3070"}, "sm_86 and the device sm_80"),
        ({"threads": 2}, "--threads is for CPUs"),
    ],
)
def test_options_that_contradict_the_gpu_are_refused(tmp_path, options, message):
    with pytest.raises(loopcast.InputError, match=message):
        loopcast.tune(GEMM, out=tmp_path, device=A100, trials=0, **options)


@needs_no_gpu
@pytest.mark.parametrize(
    "name", [p.stem for p in sorted(CASES.glob("*.py")) if p.stem != "bare_call"]
)
def test_every_awkward_kernel_gets_a_library_for_a_gpu(tmp_path, name):
    summary = loopcast.tune(CASES / f"{name}.py", out=tmp_path, device=A100, trials=0, quiet=True)
    if name in UNTUNABLE:
        assert summary["status"] == "original" and UNTUNABLE[name] in summary["reason"]
    else:
        assert summary["status"] == "predicted" and summary["reason"] is None
    assert summary["verified"] == (name not in UNCHECKABLE), summary["unverified_reason"]
    assert (tmp_path / "module.so").exists()
    assert ("__global__" in (tmp_path / "kernel.cu").read_text()) == (name != "zero_extent")


@needs_no_gpu
def test_a_gpu_library_for_a_given_size_has_a_kernel_for_other_sizes_too(tmp_path):
    options = {"device": A100, "trials": 0, "values": {"rows": 64}}
    assert (
        loopcast.tune(CASES / "symbolic_dim.py", out=tmp_path, **options)["status"] == "predicted"
    )
    source = (tmp_path / "kernel.cu").read_text()
    assert "int rows" in source and "__shared__" in source


@needs_no_gpu
def test_the_builder_refuses_host_code_for_a_gpu():
    modules = [module_of(GEMM), default_schedule(module_of(GEMM), GPU).mod]
    unbound, bound = loopcast.Builder().build([ms.builder.BuilderInput(m, GPU) for m in modules])
    assert unbound.error_msg.startswith("build_error") and bound.error_msg is None
    remove_artifact(Path(bound.artifact_path))
    assert not Path(bound.artifact_path).parent.exists()


def test_a_remote_gpu_is_described_by_its_attributes():
    device = SimpleNamespace(
        exist=True,
        compute_version="8.0",
        device_name="NVIDIA A30",
        multi_processor_count=56,
        max_clock_rate=1_440_000,
        warp_size=32,
        l2_cache_size_bytes=24 << 20,
    )
    told = jobs._describe({"gpu": True, "tracker": "any"}, SimpleNamespace(device=device))
    assert (told["name"], told["arch"], told["sms"]) == ("NVIDIA A30", "sm_80", 56)
    assert (told["clock_hz"], told["l2_bytes"], told["kind"]) == (1.44e9, 24 << 20, "gpu")
    loopcast.CostModel(told)


def test_a_gpu_times_and_checks_the_original_but_never_gives_the_reference():
    kinds = []

    class StandIn(Executor):
        def run(self, jobs, timeout):
            kinds.extend(job["kind"] for job in jobs)
            return LOCAL_CPU.run(jobs, timeout)

    with contextlib.ExitStack() as stack:
        original = Original(load_workload(GEMM), CPU, stack)
        original.run(StandIn(gpu=True))
    assert kinds == ["race", "compare"] and original.error == 0 < original.seconds < 1


@needs_gpu
def test_tuning_and_collecting_on_the_local_gpu(tmp_path):
    summary = loopcast.tune("gemm", out=tmp_path, target="cuda", trials=8, quiet=True)
    assert summary["status"] == "tuned" and summary["error"] <= summary["tolerance"]
    collect(Sweep(target="cuda", random=4), [GEMM], tmp_path, Progress(quiet=True))
    rows = read_measurements([tmp_path])
    assert len(rows) == 12
    assert {(row.threads, json.loads(row.hardware)["kind"]) for row in rows} == {(0, "gpu")}


def writing_at(stride):
    @T.prim_func(s_tir=True)
    def main(x: T.Buffer((32,), "float32")):
        for i in T.thread_binding(32, "threadIdx.x"):
            x[T.Cast("int64", i) * T.int64(stride)] = T.float32(1)

    return module_of(main)


@needs_gpu
def test_a_device_fault_costs_only_its_candidate():
    (target,) = find_machine("cuda", None, [None], None, None).targets
    modules = [writing_at(stride) for stride in (1, 2**36, 1)]
    built = loopcast.Builder().build([ms.builder.BuilderInput(m, target) for m in modules])
    arguments = ms.arg_info.ArgInfo.from_entry_func(modules[0])
    inputs = [ms.runner.RunnerInput(each.artifact_path, "cuda", arguments) for each in built]
    results = [future.result() for future in loopcast.Runner().run(inputs)]
    assert [result.error_msg is None for result in results] == [True, False, True]
