import json
import shutil

import pytest
from onnx import TensorProto, helper

import loopcast
from loopcast.wording import layers as words
from pages import Page
from small_models import Graph, named_model
from support import RELEASED, needs_no_gpu

ODD = "</td><script src='x'>&\x1b[2J\n[red]'\"\u202e"
NAMES = [ODD, "bias", "größe", "", "last"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return named_model(tmp_path_factory.mktemp("model") / "small.onnx", NAMES)


@pytest.fixture(scope="module")
def folder(model):
    loopcast.tune(model, out=model.parent / "tuned", trials=0, threads=1, quiet=True)
    return model.parent / "tuned"


def assert_adds_up(model):
    total = model["predicted_seconds"]
    for parts in (model["layers"], model["kernels"]):
        assert sum(each["predicted_seconds"] for each in parts) == pytest.approx(total)
        assert sum(each["share"] for each in parts) == pytest.approx(1)
        for each in parts:
            seconds = words.seconds_of(each)
            above = sum(gain["seconds"] for gain in each["gains"] if not gain["lowers_roof"])
            assert above == pytest.approx(max(seconds - each["roof_seconds"], 0))
    assert sum(each["seconds"] for each in model["causes"]) == pytest.approx(total)


def test_a_folder_is_profiled_by_layer_under_the_nodes_names(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("loopcast.explaining.layers._PROFILING_SECONDS", 0.05)
    result = loopcast.explain(folder, advice=0, measure=True, html=tmp_path / "page.html")
    model, summary = result["model"], json.loads((folder / "summary.json").read_text())
    first, _, last = model["layers"]
    assert [each["name"] for each in model["layers"]] == [ODD, "größe", "n3"]
    assert [each["name"] for each in last["nodes"]] == ["n3", "last"]
    assert first["kernels"] == last["kernels"] and first["weight_bytes"] == 4 * 33 * 32
    assert first["operations"] == 2 * 16 * 32 * 32 + 16 * 32
    assert model["predicted_seconds"] == pytest.approx(summary["predicted_seconds"], rel=1e-3)
    assert_adds_up(model)
    times = [each["measured_seconds"] for each in model["layers"]]
    assert min(times) > 0 and sum(times) == pytest.approx(model["kernel_seconds"])
    peak = model["roofline"]["operations_per_second"]
    assert model["share_of_peak"] == pytest.approx(
        model["operations"] / model["measured_seconds"] / peak
    )
    assert 0 < model["share_of_peak"] < 1 and 1e8 < model["clock_hz"] < 1e10
    assert (result["format"], result["loopcast"]) == (1, loopcast.__version__)
    assert result["nest"] and json.loads(json.dumps(result, allow_nan=False)) == result
    text, page = words.explanation(result), Page(tmp_path / "page.html")
    for shown in (text, page.text):
        assert "</td><script src='x'>&\\x1b[2J\\n[red]" in shown and "größe" in shown
        assert "\x1b" not in shown and "\u202e" not in shown
    assert "script" not in page.tags and not {"src", "href"} & page.attributes


def test_a_branch_that_is_not_taken_takes_no_time_of_a_later_layer(tmp_path, monkeypatch):
    def branch(operator):
        result = helper.make_tensor_value_info(operator, TensorProto.FLOAT, [8])
        return helper.make_graph([helper.make_node(operator, ["x"], [operator])], "", [], [result])

    monkeypatch.setattr("loopcast.explaining.layers._PROFILING_SECONDS", 0.01)
    graph = Graph()
    graph.input("x", [8])
    flag = graph.input("flag", [], TensorProto.BOOL)
    y = graph(
        "Softmax", graph("If", flag, then_branch=branch("Softmax"), else_branch=branch("Identity"))
    )
    options = {"inputs": {"flag": False}, "advice": 0, "measure": True, "threads": 1}
    model = loopcast.explain(graph.save(tmp_path / "m.onnx", y), **options)["model"]
    skipped, last = model["layers"]
    assert (skipped["operator"], skipped["calls"], skipped["measured_seconds"]) == ("If", 0, 0)
    assert last["kernels"] == skipped["kernels"] and last["measured_seconds"] > 0


def test_a_file_is_explained_as_it_would_be_tuned(model, folder):
    own, tuned = (loopcast.explain(each, advice=0, threads=1)["model"] for each in (model, folder))
    assert own["layers"] == tuned["layers"] and own["measured_seconds"] is None
    one = loopcast.explain(folder, advice=0, task="softmax")
    assert (
        one["model"] is None and one["predicted_seconds"] == own["layers"][1]["predicted_seconds"]
    )


@needs_no_gpu
def test_a_model_is_predicted_for_an_absent_gpu(model):
    result = loopcast.explain(model, device="a100", advice=0, measure=True)
    whole = result["model"]
    assert [each["name"] for each in whole["layers"]] == [ODD, "größe", "n3"]
    assert whole["measured_seconds"] is None and "no CUDA GPU" in whole["unmeasured_reason"]
    assert whole["gains"][0]["remedy"] == "launches"
    assert_adds_up(whole)


def test_a_folder_of_the_first_release_is_explained_by_kernel():
    result = loopcast.explain(RELEASED / "model", advice=0)
    assert [each["name"] for each in result["model"]["layers"]] == [
        each["name"] for each in result["model"]["kernels"]
    ]
    assert "an earlier version wrote the folder" in words.explanation(result)
    assert_adds_up(result["model"])


def test_damaged_sites_are_refused(folder, tmp_path):
    path = shutil.copytree(folder, tmp_path / "copy") / "summary.json"
    path.write_text(path.read_text().replace('"task": 1', '"task": -1'))
    with pytest.raises(loopcast.InputError, match="are damaged"):
        loopcast.explain(path.parent)


def test_options_that_do_not_fit_are_refused(folder):
    with pytest.raises(loopcast.InputError, match="--shape is for a model's file"):
        loopcast.explain(folder, shapes={"x": [1, 32]})
    with pytest.raises(loopcast.InputError, match="--inputs is for whole models"):
        loopcast.explain("gemm", inputs={})
    with pytest.raises(loopcast.InputError, match="has the shape"):
        loopcast.explain(folder, measure=True, inputs={"x": [1.0]})
