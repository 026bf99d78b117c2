"""Measurements, weights and evaluations that a release wrote give what they gave then."""

import json
import shutil

import pyarrow.parquet as pq
import pytest
import tvm

import loopcast
from loopcast.formats.measurements import read_measurements
from loopcast.lowering.schedules import replay
from support import RELEASED, ZEN3, as_candidate, cli, context_for

SCORES = json.loads((RELEASED / "scores.json").read_text())


def result_of(*arguments):
    run = cli(*arguments, "--json")
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


def scores_with(model, table):
    scores = []
    for row in [each for each in read_measurements([table]) if each.seconds][:8]:
        schedule = replay(row.module, row.trace)
        target = tvm.target.Target(row.target if row.threads else "nvidia/nvidia-v100")
        scores += [*model.predict(context_for(schedule.mod, target), [as_candidate(schedule)])]
    return scores


@pytest.mark.parametrize("name", SCORES)
def test_weights_predict_what_they_did_also_once_saved_again(tmp_path, name):
    device, table = ("v100", "imported") if name.startswith("gpu") else (ZEN3, "collected")
    model = loopcast.CostModel(device, weights=RELEASED / f"{name}.safetensors")
    model.save(tmp_path / "again.safetensors")
    for each in (model, loopcast.CostModel(device, weights=tmp_path / "again.safetensors")):
        scores = scores_with(each, RELEASED / f"{table}.parquet")
        assert scores == pytest.approx(SCORES[name], rel=1e-4)


@pytest.mark.parametrize(
    ("table", "weights", "rows"), [("collected", "cpu-r-gat", 24), ("imported", "gpu-node-mlp", 72)]
)
def test_weights_are_fine_tuned_on_every_measurement(tmp_path, table, weights, rows):
    recipe = {"data": f"{RELEASED}/{table}.parquet", "steps": 10, "validation": 0}
    recipe["start_from"] = f"{RELEASED}/{weights}.safetensors"
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    result = result_of("train", "--config", tmp_path / "recipe.yaml", "--out", tmp_path / "new")
    assert result["measurements"] == rows and result["training"]["kendall_tau"] > 0.7


def test_an_evaluation_is_repeated_summarized_and_replaced(tmp_path):
    out = shutil.copytree(RELEASED / "evaluation", tmp_path / "out")
    stored = json.loads((out / "eval.json").read_text())
    joined = result_of("eval", "--summarize", out)
    assert [x["top1"] for x in joined["workloads"]] == [x["top1"] for x in stored["workloads"]]
    weights = RELEASED / "cpu-node-mlp.safetensors"
    again = result_of("eval", RELEASED / "collected.parquet", "--weights", weights, "--out", out)
    for now, then in zip(again["workloads"], stored["workloads"], strict=True):
        for key, value in then.items():
            assert now[key] == (pytest.approx(value, rel=1e-3) if type(value) is float else value)


def test_merging_keeps_every_column_of_every_row(tmp_path):
    names = ["collected.parquet", "imported.parquet", "model/measurements.parquet"]
    result_of("collect", "--merge", *(RELEASED / n for n in names), "--out", tmp_path / "all")
    stored = [row for name in names for row in pq.read_table(RELEASED / name).to_pylist()]
    merged = pq.read_table(tmp_path / "all", columns=[*stored[0]]).to_pylist()
    assert sorted(map(repr, merged)) == sorted(map(repr, stored))
