"""Whole models for a GPU that is absent."""

import json

import numpy as np
import pytest
from onnx import TensorProto
from tvm import topi

import loopcast
from loopcast.engine.variant import Variant
from loopcast.graph.operators import DEFINITIONS
from loopcast.tuning import model
from small_models import Graph, image_model, product_model, text_model
from support import needs_no_gpu

pytestmark = needs_no_gpu


def tune(path, out, **options):
    return loopcast.tune(path, out=out, trials=0, device="a100", quiet=True, **options)


def half_model(path):
    graph = Graph()

    def weight(*shape):
        return graph.constant(graph.random.normal(0, np.prod(shape[1:]) ** -0.5, shape), "float16")

    x = graph.input("image", [2, 32, 14, 14], TensorProto.FLOAT16)
    x = graph("Relu", graph("Conv", x, weight(64, 32, 3, 3), weight(64), pads=[1] * 4))
    return graph.save(path, graph("Conv", x, weight(48, 64, 3, 3), strides=[2, 2]))


@pytest.mark.parametrize("make", [image_model, text_model])
def test_each_kernel_and_the_whole_are_verified_on_the_interpreter(make, tmp_path):
    shapes = {"ids": [2, 7]} if make is text_model else None
    summary = tune(make(tmp_path / "m.onnx"), tmp_path / "out", shapes=shapes)
    assert (summary["verified"], summary["verified_on"]) == (True, "interpreter")
    assert (summary["status"], summary["reference"]) == ("predicted", "onnxruntime")
    assert all(each["verified"] for each in summary["tasks"] if each["status"] != "skipped")
    assert b".entry kernel_" in (tmp_path / "out" / "module.so").read_bytes()


def test_float16_convolutions_run_on_tensor_cores_with_their_weights_packed_ahead(tmp_path):
    path = half_model(tmp_path / "m.onnx")
    for _ in range(2):  # The second is linked from the kernel cache.
        summary = tune(path, tmp_path / "out")
        convolutions = [each for each in summary["tasks"] if "conv2d" in each["name"]]
        assert summary["verified"] and [each["tensorized"] for each in convolutions] == [True] * 2
    assert all("packed" in json.dumps(each["mapping"]["sources"]) for each in convolutions)
    assert all(each["mapping"]["intrinsic"] == "mma_f16_f32" for each in convolutions)
    assert any(each["name"].startswith("transpose") for each in summary["tasks"])
    records = (tmp_path / "out" / "intrinsics" / "database_tuning_record.json").read_text()
    assert records.count("loopcast.prepacked") == 2


def test_a_model_that_is_wrong_is_not_published_and_its_node_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(
        DEFINITIONS, "relax.nn.relu", lambda b, call: b.call_te(topi.abs, *call.args)
    )
    with pytest.raises(loopcast.VerificationError, match="Relu"):
        tune(product_model(tmp_path / "m.onnx"), tmp_path / "out")
    assert not (tmp_path / "out" / "module.so").exists()


def test_a_model_too_large_to_interpret_is_not_called_verified(tmp_path, monkeypatch):
    monkeypatch.setattr(model, "_MOST_INTERPRETED_OPERATIONS", 1000)
    summary = tune(product_model(tmp_path / "m.onnx"), tmp_path / "out")
    assert (summary["verified"], summary["verified_on"]) == (False, None)
    assert "1 of its 1 kernels passed" in summary["unverified_reason"]


def test_a_kernel_that_keeps_its_original_is_checked_and_linked_too(tmp_path, monkeypatch):
    propose = Variant.propose

    def propose_no_softmax(variant, *arguments):
        return [] if "softmax" in variant.workload.name else propose(variant, *arguments)

    monkeypatch.setattr(Variant, "propose", propose_no_softmax)
    summary = tune(text_model(tmp_path / "m.onnx"), tmp_path / "out", shapes={"ids": [2, 7]})
    (kept,) = [each for each in summary["tasks"] if each["status"] == "kept"]
    assert "softmax" in kept["name"] and kept["verified"] and summary["verified"]
