import dataclasses
import json

import numpy as np
import pytest
import tvm
from tvm import relax
from tvm.s_tir import meta_schedule as ms

import loopcast
from loopcast.formats.measurements import read_file, write_measurements
from loopcast.graph import link
from loopcast.graph.onnx_file import read_onnx
from loopcast.tuning import model as whole_model
from small_models import (
    Graph,
    assert_matches_onnxruntime,
    floats,
    image_model,
    product_model,
    text_model,
)
from support import CASES, CPU, ROOT, cli, python

# A prime, which TVM's own space cannot tile. So a packed program wins, however noisy the times.
WIDTH = 79
FEED = {"x": floats(24, WIDTH)}


def tune(model, out, **options):
    return loopcast.tune(model, out=out, threads=1, quiet=True, **options)


def refuse(*_):
    tvm.target.Target("no such kind")


def rows_in(folder):
    return list(read_file(folder / "measurements.parquet"))


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A model that calls one kernel twice, and its folder after three trials."""
    folder = tmp_path_factory.mktemp("tuned")
    model = product_model(folder / "product.onnx", width=WIDTH)
    return model, folder / "out", tune(model, folder / "out", trials=3)


def test_one_command_gives_a_verified_library_and_its_coverage(tmp_path):
    model, out = text_model(tmp_path / "my modèle.ONNX"), tmp_path / "out"
    run = cli("tune", model, "--shape", "ids=2x9", "--trials", 3, "--threads", 1, "--out", out)
    assert run.returncode == 0, run.stderr
    summary = json.loads((out / "summary.json").read_text())
    assert summary["status"] == "tuned" and summary["error"] <= summary["tolerance"] < 1e-4
    tasks = summary["tasks"]
    assert summary["trials"] == sum(each["trials"] for each in tasks) == len(rows_in(out)) == 3
    assert summary["hits"] == sum(each["status"] in ("tuned", "predicted") for each in tasks) > 1
    assert sum(each["share"] for each in tasks) == pytest.approx(1)
    assert all(each["name"][:40] in run.stdout for each in tasks)
    assert "model about" in run.stderr and "s of search left" in run.stderr
    feed = {"ids": np.arange(18).reshape(2, 9), "mask": np.arange(18).reshape(2, 9) % 2}
    assert_matches_onnxruntime(out / "module.so", model, feed)


def test_with_no_trials_every_task_takes_the_models_choice(tmp_path):
    model = image_model(tmp_path / "image.onnx")
    summary = tune(model, tmp_path, trials=0)
    assert (summary["status"], summary["verified"], summary["trials"]) == ("predicted", True, 0)
    assert {each["status"] for each in summary["tasks"]} <= {"predicted", "skipped"}
    assert_matches_onnxruntime(tmp_path / "module.so", model, {"image.1": floats(1, 3, 12, 12)})


def test_weights_are_packed_when_the_model_is_compiled(tuned):
    model, folder, summary = tuned
    (task,) = summary["tasks"]
    assert task["calls"] == 2 and task["tensorized"] and task["seconds"] < task["original_seconds"]
    assert task["mapping"]["factors"][1]["site"] == "compiled"
    prepared = loopcast.passes.Prepare(CPU)(read_onnx(model, {}))
    applied = loopcast.passes.ApplyDatabase(folder, CPU, quiet=True)(prepared)
    assert len(applied.functions) == 2 and "loopcast.prepacked" not in applied.script()
    assert_matches_onnxruntime(tvm.compile(applied, CPU), model, FEED)
    with CPU:  # Stock TVM takes the same record, and packs in each call.
        by_stock = relax.transform.MetaScheduleApplyDatabase(str(folder))(prepared)
    assert "loopcast.prepacked" in by_stock.script()
    assert_matches_onnxruntime(tvm.compile(by_stock, CPU), model, FEED)


def test_a_database_with_no_hit_is_an_error(tuned, tmp_path):
    model, folder, _ = tuned
    module = read_onnx(model, {})
    prepared = loopcast.passes.Prepare(CPU)(module)
    other = {"kind": "llvm", "mcpu": "generic", "num-cores": 1}
    for where, target in [(tmp_path / "mistyped", CPU), (folder, other)]:
        with pytest.raises(loopcast.InputError, match="none of the module's 1 kernels"):
            loopcast.passes.ApplyDatabase(where, target)(prepared)
    assert not (tmp_path / "mistyped").exists()
    with pytest.raises(loopcast.InputError, match="Prepare first"):
        loopcast.passes.ApplyDatabase(folder, CPU)(module)


def test_a_second_run_resumes(tuned, tmp_path):
    model, folder, _ = tuned
    write_measurements(tmp_path / "measurements.parquet", rows_in(folder))
    summary = tune(model, tmp_path, trials=5)
    assert (summary["trials"], summary["earlier_trials"]) == (5, 3)
    assert len({loopcast.Program(row.nest).fingerprint for row in rows_in(tmp_path)}) == 5
    summary = tune(model, tmp_path, trials=5)
    assert (summary["status"], summary["trials"], summary["earlier_trials"]) == ("tuned", 5, 5)
    assert len(ms.database.JSONDatabase(work_dir=str(tmp_path))) == 1


def test_equal_kernels_of_another_model_are_reused_on_the_same_device(tuned, tmp_path):
    _, folder, _ = tuned
    other = product_model(tmp_path / "other.onnx", seed=1, name="y", width=WIDTH)
    summary = tune(other, tmp_path / "out", trials=0, reuse=folder)
    assert (summary["status"], summary["earlier_trials"]) == ("tuned", 3)
    assert summary["tasks"][0]["tensorized"]
    assert_matches_onnxruntime(tmp_path / "out" / "module.so", other, {"y": FEED["x"]})
    far = [dataclasses.replace(row, hardware='{"name": "far"}') for row in rows_in(folder)]
    write_measurements(tmp_path / "far" / "measurements.parquet", far)
    for source, message in [("far", "another device"), ("nowhere", "nothing to reuse")]:
        with pytest.raises(loopcast.InputError, match=message):
            tune(other, tmp_path / "new", trials=0, reuse=tmp_path / source)


def test_the_reused_device_model_serves_other_kernels(tuned, tmp_path):
    _, folder, _ = tuned
    slow = [dataclasses.replace(r, seconds=100 * r.seconds) for r in rows_in(folder)]
    write_measurements(tmp_path / "slow" / "measurements.parquet", slow)
    graph = Graph()
    model = graph.save(
        tmp_path / "m.onnx", graph("MatMul", graph.input("x", [8, 40]), graph.weight(40, 32))
    )
    summary = tune(model, tmp_path / "out", trials=0, reuse=tmp_path / "slow")
    (task,) = summary["tasks"]
    assert not task["earlier_trials"] and task["predicted_seconds"] > 10e-6


def test_a_task_that_cannot_be_tuned_stops_no_other(tmp_path):
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType([16, 16], "float32"))
    odd = tvm.script.from_source("""
@T.prim_func(s_tir=True, private=True)
def odd(a: T.Buffer((16, 16), "float32"), b: T.Buffer((16, 16), "float32")):
    for i in range(16):
        for j in range(i + 1):
            with T.sblock("lower"):
                vi, vj = T.axis.remap("SS", [i, j])
                b[vi, vj] = a[vi, vj]
                b[vj, vi] = a[vi, vj]
""")
    with builder.function("main", [x]):
        with builder.dataflow():
            y = relax.call_tir(builder.add_func(odd, "odd"), [x], x.ty)
            y = builder.emit_output(relax.op.matmul(y, relax.const(floats(16, 64))))
        builder.emit_func_output(y)
    summary = tune(builder.get(), tmp_path, trials=2)
    odd, product = summary["tasks"]
    assert odd["status"] == "kept" and odd["reason"] and product["trials"] and summary["verified"]


def test_a_model_that_cannot_be_fused_is_tuned_operator_by_operator(tuned, tmp_path, monkeypatch):
    monkeypatch.setattr(whole_model, "prepare", refuse)
    assert tune(tuned[0], tmp_path, trials=0)["status"] == "predicted"
    assert_matches_onnxruntime(tmp_path / "module.so", tuned[0], FEED)


def test_a_model_that_cannot_be_linked_is_refused_and_not_shipped_unscheduled(
    tuned, tmp_path, monkeypatch
):
    monkeypatch.setattr(link, "export", refuse)
    with pytest.raises(loopcast.InputError, match="TVM cannot compile"):
        tune(tuned[0], tmp_path, trials=0)
    assert not (tmp_path / "module.so").exists()


def test_outputs_that_could_verify_nothing_are_refused(tmp_path):
    graph = Graph()
    negative = graph("Sub", graph.constant(-1), graph("Abs", graph.input("x", [4, 4])))
    with pytest.raises(loopcast.InputError, match="all NaN"):
        tune(graph.save(tmp_path / "m.onnx", graph("Sqrt", negative)), tmp_path, trials=0)


def test_options_for_models_are_refused_for_a_kernel(tmp_path):
    with pytest.raises(loopcast.InputError, match="for whole models"):
        tune(CASES / "gather.py", tmp_path, shapes={"x": [1]})
    with pytest.raises(loopcast.InputError, match=r"Expected a loopcast\.CostModel"):
        loopcast.passes.Tune(tmp_path, cost_model="xgb")


def test_the_example_of_the_pipeline_runs(tmp_path):
    run = python(ROOT / "examples" / "relax_pipeline.py", "--trials", 2, "--out", tmp_path)
    assert run.returncode == 0, run.stderr
    assert "had schedules for 3 of 3 kernels" in run.stderr and "Matches NumPy" in run.stdout
