"""The path that a present GPU takes, through TVM's own CUDA runtime, on stand-ins for NVIDIA's."""

import json

import pytest

from bundled import STAND_IN, environment, needs_stand_in
from loopcast.formats.measurements import read_measurements
from small_models import product_model
from support import cli, needs_no_gpu, python

pytestmark = [needs_stand_in, needs_no_gpu]


def with_gpu(**settings):
    return {"env": environment(LD_LIBRARY_PATH=f"{STAND_IN}:{STAND_IN}/runtime", **settings)}


def tune(source, out, trials):
    run = cli(
        "tune",
        source,
        "--target=cuda",
        f"--trials={trials}",
        "--out",
        out,
        **with_gpu(LOOPCAST_REHEARSAL=out),
    )
    assert run.returncode == 0, run.stderr
    summary = json.loads((out / "summary.json").read_text())
    assert (summary["verified"], summary["verified_on"]) == (True, "device")
    return summary


def call(code):
    run = python("-c", f"import numpy as np, loopcast\n{code}", **with_gpu())
    assert run.returncode == 0, run.stderr


def test_a_kernel_is_timed_checked_and_loaded(tmp_path):
    summary = tune("gemm:m=64,n=64,k=128,dtype=float16,out_dtype=float32", tmp_path, 3)
    assert summary["measured"] and summary["hardware"]["arch"] == "sm_90"
    assert [row.failure_detail for row in read_measurements([tmp_path])] == [None] * 3
    call(f"""
random = np.random.default_rng(0)
x, weight = (random.integers(-3, 4, s).astype("f2") for s in ((64, 128), (128, 64)))
assert (loopcast.load({str(tmp_path)!r})(x, weight) == x.astype("f4") @ weight).all()
""")


def test_a_model_is_checked_timed_and_loaded(tmp_path):
    summary = tune(model := product_model(tmp_path / "m.onnx"), tmp_path / "out", 0)
    assert summary["seconds"] > 0 and summary["speedup"] is None
    call(f"""
import onnxruntime
x = np.random.default_rng(0).standard_normal((24, 64), "f4")
(expected,) = onnxruntime.InferenceSession({str(model)!r}).run(None, {{"x": x}})
np.testing.assert_allclose(loopcast.load({str(tmp_path / "out")!r})(x), expected, atol=1e-4)
""")


@pytest.mark.parametrize(("version", "cause"), [(12040, "is for CUDA 12.4"), (13000, "libcudart")])
def test_a_driver_that_tvm_cannot_use_is_named(version, cause, tmp_path):
    (tmp_path / "libcudart.so.13").write_text("")
    where = environment(LD_LIBRARY_PATH=f"{tmp_path}:{STAND_IN}", STAND_IN_VERSION=version)
    run = cli("tune", "vecadd:n=8", "--target=cuda", "--out", tmp_path / "out", env=where)
    assert run.returncode == 1 and cause in run.stderr, run.stderr
