"""The model check on Xenova/all-MiniLM-L6-v2, in float32 and in int8."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download

import loopcast
from checked import check_of, judge, library_of

SHAPES = {"input_ids": [1, 128]}


def inputs_for(seed):
    return {"input_ids": np.random.default_rng(seed).integers(1000, 30000, SHAPES["input_ids"])}


def with_last_layer_scaled(model, path):
    """By a fifth. One flipped rounding can change the int8 model's own scale by a twentieth."""
    changed = onnx.load(model)
    last = changed.graph.node[-1]
    output, last.output[0] = last.output[0], "unscaled"
    changed.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(1.2), "factor"))
    changed.graph.node.append(onnx.helper.make_node("Mul", ["unscaled", "factor"], [output]))
    onnx.save(changed, path)
    return path


@pytest.mark.parametrize("name", ["model", "model_quantized"])
def test_its_library_passes_on_other_inputs_and_a_wrong_one_fails(name, tmp_path):
    model = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx"))
    summary = loopcast.tune(
        model, out=tmp_path / "out", shapes=SHAPES, trials=0, threads=1, quiet=True
    )
    assert (summary["verified"], summary["reference"]) == (True, "onnxruntime")
    for seed in range(4):
        check = check_of(model, tmp_path, inputs=inputs_for(seed))
        verdict = judge(check, tmp_path / "out" / "module.so")
        assert verdict.passed, verdict
    wrong = with_last_layer_scaled(model, tmp_path / "wrong.onnx")
    verdict = judge(check, library_of(wrong, tmp_path, shapes=SHAPES))
    assert not verdict.passed
