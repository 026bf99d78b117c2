"""Whose files `tune` may replace, and with what."""

import contextlib
import json

import onnx
import pytest

import loopcast
from loopcast.engine import loop
from loopcast.engine.verify import Check
from onnx_models import Graph
from small_models import assert_matches_onnxruntime, floats, product_model
from support import CASES, cli, needs_no_gpu

GEMM = "gemm:m=32,n=64,k=48"


def tune(workload, out, trials=0, **options):
    return loopcast.tune(workload, out=out, trials=trials, threads=1, quiet=True, **options)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@contextlib.contextmanager
def interrupted(monkeypatch, method):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(*method, interrupt)
        yield


@pytest.mark.parametrize("name", ["kernel.cu", "summary.json", "module.so", "measurements.parquet"])
@pytest.mark.parametrize("text", ["mine", '{"format": 1}'])
def test_a_users_own_file_is_never_replaced(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(loopcast.InputError, match=name):
        tune(GEMM, tmp_path)
    assert contents(tmp_path) == {name: text.encode()}


def test_a_source_put_into_our_folder_is_refused_with_status_2(tmp_path):
    tune(GEMM, tmp_path)
    (tmp_path / "kernel.cu").write_text("mine")
    before = contents(tmp_path)
    assert cli("tune", GEMM, "--trials=0", "--out", tmp_path).returncode == 2
    assert contents(tmp_path) == before


@needs_no_gpu
def test_our_own_source_is_replaced_unless_it_was_edited(tmp_path):
    tune(GEMM, tmp_path, device="a100")
    tune("vecadd:n=64", tmp_path, device="a100")
    source = (tmp_path / "kernel.cu").read_text()
    (tmp_path / "kernel.cu").write_text(source + "// An idea.")
    with pytest.raises(loopcast.InputError, match=r"kernel\.cu is not as loopcast wrote it"):
        tune(GEMM, tmp_path)
    (tmp_path / "kernel.cu").write_text(source)
    assert tune(GEMM, tmp_path)["verified"] and not (tmp_path / "kernel.cu").exists()


def test_a_report_replaces_neither_the_workload_nor_a_result(tmp_path):
    script = tmp_path / "k.py"
    script.write_text(text := (CASES / "gather.py").read_text())
    for html in (script, tmp_path / "out" / "summary.json"):
        with pytest.raises(loopcast.InputError):
            tune(script, tmp_path / "out", html=html)
    assert script.read_text() == text and not (tmp_path / "out").exists()


def test_a_second_run_with_no_values_takes_the_earlier_ones(tmp_path):
    assert tune(CASES / "symbolic_dim.py", tmp_path, 2, values={"rows": 64})["status"] == "tuned"
    again = tune(CASES / "symbolic_dim.py", tmp_path, 3)
    assert (again["status"], again["values"], again["trials"]) == ("tuned", {"rows": 64}, 3)


def test_a_measured_library_gives_way_to_no_guess_and_to_no_bare_original(tmp_path):
    script = CASES / "symbolic_dim.py"
    first = tune(script, tmp_path, 2, values={"rows": 64})
    library = (tmp_path / "module.so").read_bytes()
    (tmp_path / "measurements.parquet").unlink()
    for rows in (64, 0):
        assert tune(script, tmp_path, values={"rows": rows}) == first
        assert (tmp_path / "module.so").read_bytes() == library


def test_new_weights_never_leave_the_old_library_looking_finished(tmp_path, monkeypatch):
    model, out = product_model(tmp_path / "m.onnx"), tmp_path / "out"
    first = tune(model, out)
    with interrupted(monkeypatch, (loop.Engine, "tune")):
        tune(model, out)
    assert json.loads((out / "summary.json").read_text()) == first
    product_model(model, seed=1)
    with interrupted(monkeypatch, (loop.Engine, "tune")):
        tune(model, out)
    assert not {"summary.json", "module.so"} & contents(out).keys()
    assert tune(model, out)["input_digest"] != first["input_digest"]
    assert_matches_onnxruntime(out / "module.so", model, {"x": floats(24, 64)})
    assert not [*out.glob(".*")]


def test_a_refused_run_leaves_another_inputs_result_in_place(tmp_path):
    tune(GEMM, out := tmp_path / "out")
    before = contents(out)
    with pytest.raises(loopcast.InputError, match="nothing to reuse"):
        tune(product_model(tmp_path / "m.onnx"), out, reuse=tmp_path / "nowhere")
    assert contents(out) == before and not [*out.glob(".*")]


def test_an_interrupted_model_leaves_its_best_checked_library(tmp_path, monkeypatch):
    monkeypatch.setattr("loopcast.tuning.model._PUBLISHING_SHARE", 1)
    model = product_model(tmp_path / "m.onnx")
    for method, status in [("take_turn", "predicted"), ("settle", "tuned")]:
        with interrupted(monkeypatch, (loop.Task, method)):
            tune(model, out := tmp_path / method, trials=2)
        summary = json.loads((out / "summary.json").read_text())
        assert (summary["status"], summary["hits"], summary["finished"]) == (status, 1, False)
        assert summary["verified"] and summary["reference"] == "onnxruntime"
        assert_matches_onnxruntime(out / "module.so", model, {"x": floats(24, 64)})


def test_an_original_that_has_beaten_nothing_displaces_no_schedule(tmp_path, monkeypatch):
    first = tune(GEMM, tmp_path)
    with interrupted(monkeypatch, (loop.Task, "take_turn")):
        tune(GEMM, tmp_path, trials=8)
    assert json.loads((tmp_path / "summary.json").read_text()) == first


def test_an_unscheduled_model_is_no_fallback(tmp_path, monkeypatch):
    model = product_model(tmp_path / "m.onnx")
    tune(model, out := tmp_path / "out")
    before = contents(out)
    monkeypatch.setattr("loopcast.engine.verify.Verifier.check", lambda *_: Check(1.0))
    with pytest.raises(loopcast.ToolchainError, match=r"No kernel of m\.onnx .*wrong_result"):
        tune(model, out, seed=1)
    assert contents(out) == before


def test_a_model_whose_heavy_kernels_get_no_schedule_is_not_published(tmp_path, monkeypatch):
    g = Graph(17)
    product = g.MatMul(g.input(floats(24, 64)), floats(64, 48))
    onnx.save(g.done(product, g.Neg(g.input(floats(9))))[0], model := tmp_path / "m.onnx")
    monkeypatch.setattr(
        "loopcast.engine.verify.Verifier.check",
        lambda _, kernel: Check(float(len(kernel.signature) > 2)),
    )
    with pytest.raises(loopcast.ToolchainError, match=r"Most of the work of m\.onnx .*matmul"):
        tune(model, tmp_path / "out", seed=2)
    assert not (tmp_path / "out/module.so").exists()


def test_a_result_that_passed_the_first_releases_lax_check_is_replaced(tmp_path):
    softmax = "softmax:rows=4,width=8000,dtype=float16"
    lax = tune(softmax, tmp_path) | {"status": "tuned", "tolerance": 0.45}
    del lax["reference"]
    (tmp_path / "summary.json").write_text(json.dumps(lax))
    assert tune(softmax, tmp_path)["tolerance"] == 4 / 1024


def test_a_result_that_an_interruption_left_aside_returns_after_an_error(tmp_path, monkeypatch):
    tune(GEMM, out := tmp_path / "out")
    before, model = contents(out), product_model(tmp_path / "m.onnx")
    with interrupted(monkeypatch, (loop.Engine, "tune")):
        tune(model, out)
    with pytest.raises(loopcast.InputError, match="nothing to reuse"):
        tune(model, out, reuse=tmp_path / "nowhere")
    assert contents(out) == before
