"""Code for other CPUs, under QEMU. `make test-emulated` runs these."""

import json
import platform
import subprocess

import numpy as np
import onnxruntime
import pytest

import loopcast
from exported import output_of
from loopcast.graph.quantized import kernels
from loopcast.measure import emulation
from loopcast.upkeep.doctor import examine
from loopcast.wording import summaries
from quantized_models import statically_quantized
from small_models import floats, image_model, text_model
from support import ROOT

PI = ROOT / "configs/devices/cortex-a76.yaml"
ARM = {"kind": "llvm", "mtriple": "aarch64-linux-gnu"}
QEMU = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu"]

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="is about an x86 host")


@pytest.fixture(autouse=True)
def kernel_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def tune(workload, folder, **options):
    options = options if "target" in options else {"device": PI, **options}
    return loopcast.tune(workload, out=folder / "tuned", trials=0, quiet=True, **options)


def classifier(folder, compiler):
    loopcast.export(folder / "tuned", out=folder, quiet=True)
    source = ROOT / "examples/export/classify.c"
    output_of(compiler, source, "-I.", "libnet.a", "-lm", "-lpthread", "-o", "classify", cwd=folder)
    return [folder / "classify", folder / "x"]


def test_doctor_finds_the_tools():
    (own,) = (each for each in examine()["checks"] if each["name"] == "other CPUs")
    assert own["status"] == "ok", own["text"]


@pytest.mark.parametrize(
    ("types", "mattr", "record"),
    [
        ("dtype=float32", [], "neon_fma"),
        ("dtype=int8,out_dtype=int32", ["+dotprod"], "neon_sdot"),
        ("dtype=uint8,out_dtype=int32", ["+dotprod"], "neon_udot"),
        ("dtype=uint8,weight_dtype=int8,out_dtype=int32", ["+dotprod"], "neon_sdot_u8"),
        ("dtype=int8,weight_dtype=uint8,out_dtype=int32", ["+dotprod"], "neon_sdot_u8"),
        ("dtype=uint8,weight_dtype=int8,out_dtype=int32", ["+i8mm"], "neon_usdot"),
    ],
)
def test_each_intrinsic_is_right(types, mattr, record, tmp_path):
    target = ARM | {"mcpu": "generic", "mattr": ["+neon", *mattr]}
    summary = tune(f"gemm:m=384,n=512,k=514,{types}", tmp_path, target=target)
    assert summary["mapping"]["intrinsic"] == record and summary["tensorized"]
    assert (summary["verified_on"], summary["measured"]) == ("emulator", False)
    assert summary["hardware"]["vector_registers"] == 32
    assert "under QEMU" in summaries.tuning(summary, tmp_path)


def test_a_model_runs_from_c_and_names_what_an_older_core_lacks(tmp_path):
    summary = tune(model := image_model(tmp_path / "m.onnx"), tmp_path)
    assert (summary["verified_on"], summary["reference"]) == ("emulator", "onnxruntime")
    assert summary["threads"] == 4 and summary["hardware"]["l1_bytes"] == 65536
    (x := floats(1, 3, 12, 12)).tofile(tmp_path / "x")
    (expected,) = onnxruntime.InferenceSession(str(model)).run(None, {"image.1": x})
    command = classifier(tmp_path, "aarch64-linux-gnu-gcc")
    assert f"at {expected.argmax()}," in output_of(*QEMU, "cortex-a76", *command)
    older = subprocess.run([*QEMU, "cortex-a53", *command], capture_output=True, text=True)
    assert older.returncode == 1 and "dotprod" in older.stderr


def test_a_model_with_a_range_is_verified_and_exported(tmp_path):
    summary = tune(text_model(tmp_path / "m.onnx"), tmp_path, shapes={"ids": [2, (1, 20)]})
    assert summary["verified_on"] == "emulator" and len(summary["checked_sizes"]) > 2
    result = loopcast.export(tmp_path / "tuned", out=tmp_path, quiet=True)
    assert result["verified_on"] == "emulator" and len(result["checked_sizes"]) > 2


@pytest.mark.parametrize("activations", ["QUInt8", "QInt8"])
def test_a_quantized_model_runs_on_sdot(activations, tmp_path):
    summary = tune(statically_quantized(tmp_path, "QDQ", activations, "QInt8", True), tmp_path)
    used = {each["mapping"]["intrinsic"] for each in summary["tasks"] if each["mapping"]}
    assert summary["verified_on"] == "emulator" and "neon_sdot" in used


def test_a_wrong_model_is_not_published(tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "as_signed", lambda x, zero: x.astype("int8"))
    with pytest.raises(loopcast.VerificationError, match="first to differ"):
        tune(statically_quantized(tmp_path, "QDQ", "QUInt8", "QInt8", True), tmp_path)
    assert not (tmp_path / "tuned/module.so").exists()


def test_an_emulation_that_takes_too_long_says_nothing_of_the_kernel(tmp_path):
    job = {"emulator": ["sh", "-c", "exec sleep 9", str(tmp_path / "sh")], "timeout": 0.1}
    with pytest.raises(RuntimeError, match="unjudged: its emulation was stopped"):
        emulation.EmulatedLibrary(job | {"threads": 1}, "module.so")["main"](np.ones(1))


@pytest.mark.parametrize(("level", "lacking"), [("x86-64-v2", None), ("x86-64-v3", "avx2")])
def test_a_level_of_x86_runs_on_its_cpus_and_no_older_ones(level, lacking, tmp_path):
    tune(image_model(tmp_path / "m.onnx"), tmp_path, target={"kind": "llvm", "mcpu": level})
    floats(1, 3, 12, 12).tofile(tmp_path / "x")
    command = ["qemu-x86_64", "-cpu", "Nehalem", *classifier(tmp_path, "cc")]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == bool(lacking) and (lacking or "") in ran.stderr


def test_a_host_without_avx2_checks_that_level_under_qemu(tmp_path, monkeypatch):
    (info := tmp_path / "cpuinfo").write_text("flags : pni ssse3 sse4_1 sse4_2 popcnt\n")
    monkeypatch.setattr("loopcast.targets.x86._CPUINFO", info)
    tune("gemm:m=32,n=32,k=32", tmp_path, target={"kind": "llvm", "mcpu": "x86-64-v3"})
    assert json.loads((tmp_path / "tuned/summary.json").read_text())["verified_on"] == "emulator"
    assert (
        loopcast.export(tmp_path / "tuned", out=tmp_path, quiet=True)["verified_on"] == "emulator"
    )
