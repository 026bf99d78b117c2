"""Libraries for CPUs whose code this one cannot run."""

import platform
import shutil

import numpy as np
import onnxruntime
import pytest

import loopcast
from loopcast.upkeep.doctor import _other_cpus
from loopcast.wording import summaries
from small_models import floats, product_model

ARM = {"kind": "llvm", "mtriple": "aarch64-unknown-linux-gnu", "mcpu": "cortex-a76"}
ELF_AARCH64 = 183

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="is about an x86 host")


@pytest.mark.skipif(not shutil.which("aarch64-linux-gnu-gcc"), reason="needs gcc for aarch64")
@pytest.mark.parametrize("is_model", [False, True])
def test_a_library_is_linked_for_aarch64(is_model, tmp_path, monkeypatch):
    """With no QEMU. tests/emulated has the rest."""
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name: None if "qemu" in name else which(name))
    source = product_model(tmp_path / "m.onnx") if is_model else "gemm:m=8,n=16,k=8"
    out = tmp_path / "out"
    summary = loopcast.tune(source, out=out, target=ARM, threads=64, trials=0, quiet=True)
    assert (out / "module.so").read_bytes()[18] == ELF_AARCH64
    assert summary["status"] == "predicted" and summary["threads"] == 64
    assert not summary["verified"] and "aarch64" in summary["unverified_reason"]
    with pytest.raises(loopcast.ToolchainError, match="is for aarch64"):
        loopcast.load(out)
    with pytest.raises(loopcast.ToolchainError, match="Install the package qemu-user"):
        loopcast.export(out, out=out, quiet=True)
    assert "loopcast export" in summaries.tuning(summary, out)
    assert "qemu-user" in summary["unverified_reason"] and "qemu-user" in _other_cpus()[1]


def test_weights_are_packed_for_a_kernel_that_cannot_be_loaded(tmp_path, monkeypatch):
    monkeypatch.setattr("loopcast.engine.linking.is_cross", lambda target: True)
    path, x = product_model(tmp_path / "m.onnx", width=256), floats(24, 256)
    summary = loopcast.tune(path, out=tmp_path / "out", trials=0, quiet=True)
    assert any(each["tensorized"] for each in summary["tasks"])
    (expected,) = onnxruntime.InferenceSession(str(path)).run(None, {"x": x})
    np.testing.assert_allclose(loopcast.load(tmp_path / "out")(x), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("target", "trials", "error", "message"),
    [
        ({"mtriple": "aarch64-linux-odd"}, 0, loopcast.ToolchainError, "aarch64-linux-odd-gcc"),
        (ARM | {"mcpu": "znver3"}, 0, loopcast.InputError, "mcpu for aarch64"),
        ({"mcpu": "bdver2"}, 4, loopcast.ToolchainError, "lacks .*xop.*--trials 0"),
    ],
)
def test_what_cannot_be_done_leaves_no_library(target, trials, error, message, tmp_path):
    with pytest.raises(error, match=message):
        loopcast.tune("vecadd", out=tmp_path, target={"kind": "llvm", **target}, trials=trials)
    assert not (tmp_path / "module.so").exists()
