import shutil

import pytest

import loopcast
from loopcast.engine import cache
from loopcast.measure.worker import Worker
from small_models import assert_matches_onnxruntime, floats, image_model, product_model
from support import ROOT, cli

GEMM = "gemm:m=32,n=64,k=48"


def tune(workload, out, **options):
    return loopcast.tune(workload, out=out, quiet=True, **{"trials": 0, "threads": 1, **options})


@pytest.fixture
def builds(monkeypatch):
    """The symbol of each kernel that is built."""
    symbols, run = [], Worker.run

    def noting(worker, jobs, *rest, **more):
        symbols.extend(job["symbol"] for job in jobs if job["kind"] == "build")
        return run(worker, jobs, *rest, **more)

    monkeypatch.setattr(Worker, "run", noting)
    return symbols


def test_each_kernel_is_built_once_and_with_a_warm_cache_not_at_all(tmp_path, builds):
    model = image_model(tmp_path / "image.onnx")
    cold = tune(model, tmp_path / "cold")
    kernels = [each for each in builds if each != "main"]
    assert len(kernels) == len(set(kernels)) == cold["hits"] > 2
    builds.clear()
    warm = tune(model, tmp_path / "warm")
    assert not builds and sum(each["cached"] for each in warm["tasks"]) == cold["hits"]
    assert [each | {"cached": False} for each in warm["tasks"]] == cold["tasks"]
    library = (tmp_path / "warm" / "module.so").read_bytes()
    assert all(f"__tvm_ffi_{each}\0".encode() in library for each in kernels)
    feed = {"image.1": floats(1, 3, 12, 12)}
    assert_matches_onnxruntime(tmp_path / "warm" / "module.so", model, feed)


def test_another_process_and_other_weights_hit_and_stay_right(tmp_path):
    first = product_model(tmp_path / "first.onnx")
    assert cli("tune", first, "--trials=0", "--threads=1", "--out", tmp_path / "a").returncode == 0
    other = product_model(tmp_path / "other.onnx", seed=1, name="y")
    assert tune(other, tmp_path / "b")["tasks"][0]["cached"]
    assert_matches_onnxruntime(tmp_path / "b" / "module.so", other, {"y": floats(24, 64)})


def test_whatever_decides_the_choice_is_in_the_key(tmp_path, monkeypatch):
    assert not tune(GEMM, tmp_path)["cached"]
    weights = shutil.copy(ROOT / "python/loopcast/weights/cpu.safetensors", tmp_path / "weights")
    assert tune(GEMM, tmp_path, weights=weights)["cached"]
    data = bytearray(weights.read_bytes())
    data[-4] ^= 1
    weights.write_bytes(data)
    target = {"kind": "llvm", "mcpu": "generic"}
    for options in [{"seed": 1}, {"tensorize": False}, {"target": target}, {"weights": weights}]:
        assert not tune(GEMM, tmp_path, **options)["cached"], options
    tune("softmax:rows=8,width=64", tmp_path)
    assert not tune("softmax:rows=8,width=64", tmp_path, libm=True)["cached"]
    monkeypatch.setattr(cache, "VERSION", "9")
    assert not tune(GEMM, tmp_path)["cached"]


def test_a_damaged_or_unwritable_cache_loses_only_time(tmp_path, kernel_cache):
    first = tune(GEMM, tmp_path)
    (entry,) = kernel_cache.iterdir()
    whole = entry.read_bytes()
    code = whole.index(b"\x7fELF") + 4096
    for damaged in (whole[: len(whole) // 2], whole[:code] + b"junk" + whole[code + 4 :]):
        entry.write_bytes(damaged)
        again = tune(GEMM, tmp_path)
        assert not again["cached"] and again["schedule_digest"] == first["schedule_digest"]
    assert tune(GEMM, tmp_path)["cached"]
    shutil.rmtree(kernel_cache)
    kernel_cache.write_text("a file")
    assert tune(GEMM, tmp_path)["verified"]


def test_the_entries_used_longest_ago_go_first(tmp_path, kernel_cache, monkeypatch):
    for n in (64, 128, 64):
        tune(f"vecadd:n={n}", tmp_path)
    size = sum(each.stat().st_size for each in kernel_cache.iterdir())
    monkeypatch.setattr(cache, "_MOST_BYTES", 1.25 * size)
    hits = [tune(f"vecadd:n={n}", tmp_path)["cached"] for n in (192, 64, 128)]
    assert hits == [False, True, False]
