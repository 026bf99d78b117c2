"""The runner's CUDA half, on a stand-in for the driver. It shows no real GPU's behaviour."""

import json
import re
from pathlib import Path

import pytest
from tvm.script import tirx as T

from bundled import Handmade, measure, needs_runner, needs_stand_in, run
from loopcast.targets.devices import describe_device
from loopcast.workloads.workload import load_workload
from support import ROOT, module_of

pytestmark = [needs_runner, needs_stand_in]
SIZE = 256
STUB = Path("/usr/local/cuda/lib64/stubs/libcuda.so")


@T.prim_func(s_tir=True)
def definition(x: T.Buffer((SIZE,), "float32"), y: T.Buffer((SIZE,), "float32")):
    for i in range(SIZE):
        y[i] = x[i] * T.float32(2)


def doubling(stride=1, factor=2.0, repeats=1, call="fabsf"):
    @T.prim_func(s_tir=True)
    def main(x: T.Buffer((SIZE,), "float32"), y: T.Buffer((SIZE,), "float32")):
        for i in T.thread_binding(SIZE, "threadIdx.x"):
            y[i] = x[i * stride] * T.float32(factor)
            for _ in range(repeats):
                y[i] = T.min(y[i], T.call_pure_extern("float32", call, y[i] * T.float32(3)))

    return module_of(main)


def through_memory(copies=True):
    """Two launches, a workspace, and 96 KiB of dynamic shared memory."""

    @T.prim_func(s_tir=True)
    def main(x: T.Buffer((SIZE,), "float32"), y: T.Buffer((SIZE,), "float32")):
        copy = T.alloc_buffer((SIZE,), "float32")
        for i in T.thread_binding(SIZE, "threadIdx.x"):
            if copies or i > 0:
                copy[i] = x[i]
        for _ in T.thread_binding(1, "blockIdx.x"):
            for i in T.thread_binding(SIZE, "threadIdx.x"):
                tile = T.alloc_buffer((96 * SIZE,), "float32", scope="shared.dyn")
                tile[96 * i] = copy[i]
                y[i] = tile[96 * i] + x[i]

    return module_of(main)


def handmade(path, modules, **settings):
    return Handmade(path / "bundle", load_workload(definition), [modules], "h100", **settings)


def test_each_bad_kernel_costs_only_itself(tmp_path):
    kernels = [
        (None, through_memory()),
        ("wrong_result", through_memory(copies=False)),  # It finds the first one's workspace.
        ("run_error", doubling(stride=1 << 20)),
        ("wrong_result", doubling(factor=2.001)),
        ("run_timeout", doubling(repeats=1 << 30)),
        ("build_error", doubling(call="no_such_function")),
        (None, doubling()),
    ]
    bundle = handmade(tmp_path, [module for _, module in kernels], timeout=0.5)
    assert re.search(r" 9[0-9]{4} arguments", next(bundle.path.glob("files/*.txt")).read_text())
    measure(bundle.path)
    (rows,) = bundle.rows()
    assert [row.failure for row in rows] == [failure for failure, _ in kernels]
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in rows[2].failure_detail
    assert "no_such_function" in rows[5].failure_detail
    assert json.loads(rows[0].hardware)["name"].endswith("(simulated)")


@pytest.fixture(scope="module")
def short_kernels(tmp_path_factory):
    return handmade(tmp_path_factory.mktemp("short"), [doubling(repeats=n) for n in (1, 200)])


def test_short_kernels_do_not_tie_at_the_launch_overhead(short_kernels):
    """The stand-in takes 5 us for a launch."""
    times = []
    for settings in ({}, {"STAND_IN_NO_GRAPHS": 1}):
        measure(short_kernels.path, **settings)
        times.append([row.seconds for row in short_kernels.rows()[0]])
        (short_kernels.path / "results").unlink()
    (shorter, longer), launched = times
    assert 2 * shorter < longer < 1e-6
    assert launched == pytest.approx([5e-6] * 2, rel=0.05)


def test_each_gpu_is_calibrated_and_one_that_cannot_be_still_measures(tmp_path):
    def measured(**settings):
        (bundle.path / "results").unlink(missing_ok=True)
        # At its usual speed, the stand-in's launches would hide the shortest probes.
        said = measure(bundle.path, STAND_IN_SLOWDOWN=1000, **settings).stdout
        ((row,),) = bundle.rows()
        assert row.seconds
        return said, json.loads(row.hardware)

    bundle = handmade(tmp_path, [doubling()])
    said, hardware = measured(STAND_IN_MEMORY=1 << 16)
    assert "stays uncalibrated" in said and "calibration" not in hardware
    said, hardware = measured()
    assert "Calibrated" in said and describe_device(bundle.path / "device.yaml") == hardware
    # The stand-in's times follow the interpreter's work, so each probe's turns must have run.
    assert all(cost > 0 for cost in hardware["calibration"].values()), hardware
    assert "Calibrated" not in measured()[0]
    said, other = measured(STAND_IN_SMS=2)
    assert "Calibrated" in said and other["sms"] == 2


@pytest.mark.parametrize(
    ("settings", "status", "message"),
    [
        ({"STAND_IN_ARCH": 80}, 1, r"is for sm_90, and the GPU here is Stand-in .* \(sm_80\)"),
        ({"STAND_IN_VERSION": 11080}, 1, r"for CUDA 11\.8; one for CUDA 12"),
        ({"STAND_IN_VERSION": 12040}, 1, "Set CUDA_HOME to a toolkit of CUDA 12"),
        ({"STAND_IN_MEMORY": 100}, 3, "Batch 1 cannot run here"),
        ({"CUDA_HOME": "/nowhere"}, 1, "has no NVRTC"),
    ],
)
def test_an_unfit_machine_is_named_and_fails_no_kernel(short_kernels, settings, status, message):
    ran = run(short_kernels.path, **settings)
    assert ran.returncode == status and re.search(message, ran.stdout + ran.stderr)
    assert not short_kernels.rows()


@pytest.mark.skipif(not STUB.exists(), reason="needs the CUDA toolkit")
def test_nvrtc_with_no_headers_fails_no_kernel(short_kernels, tmp_path):
    (tmp_path / "lib").mkdir()
    for library in STUB.parents[1].glob("libnvrtc*.so.1*"):
        (tmp_path / "lib" / library.name).symlink_to(library)
    ran = run(short_kernels.path, CUDA_HOME=tmp_path)
    assert ran.returncode == 1 and "has its headers" in ran.stderr and not short_kernels.rows()


@pytest.mark.skipif(not STUB.exists(), reason="needs the CUDA toolkit")
def test_the_drivers_functions_are_declared_as_nvidia_declares_them():
    def parameter_counts(pattern, text):
        """Older forms of a function come later in the header."""
        return {name: rest.count(",") + 1 for name, rest in re.findall(pattern, text)[::-1]}

    ours = parameter_counts(
        r"X\(\w+, (cu\w+),[\s\\]+\(([^)]*)\)", (ROOT / "src/cuda/driver.h").read_text()
    )
    header = (STUB.parents[2] / "include/cuda.h").read_text()
    theirs = parameter_counts(r"CUresult CUDAAPI (cu\w+)\(([^)]*)\)", header)
    assert len(ours) > 20 and all(f"\0{name}\0".encode() in STUB.read_bytes() for name in ours)
    assert ours == {
        name: theirs.get(name) or theirs[re.sub("_v2|WithFlags", "", name)] for name in ours
    }
