"""Models that TVM imports wrongly: each is right, refused, or caught at the right node."""

import numpy as np
import onnx
import onnxruntime
import pytest

import loopcast
from checked import check_of, compiler, judge, library_of
from loopcast.measure.executor import LOCAL_CPU
from onnx_models import CASES
from small_models import run_library

# The operator at fault, where a model has several.
AT_FAULT = {"batch_norm_of_constant": "BatchNormalization", "sign_of_quotient": "Sign"}


def is_right(library, path, feed):
    """By this test's own comparison."""
    expected = onnxruntime.InferenceSession(str(path)).run(None, feed)
    return all(
        actual.shape == wanted.shape and np.allclose(actual, wanted, 4e-3, 1e-6, equal_nan=True)
        for actual, wanted in zip(run_library(library, *feed.values()), expected, strict=True)
    )


@pytest.mark.parametrize("name", CASES)
def test_a_model_is_right_or_refused_or_caught(name, tmp_path):
    model, feed = CASES[name]()
    onnx.save(model, path := tmp_path / "model.onnx")
    try:
        library = library_of(path, tmp_path, inputs=feed)
    except loopcast.InputError as refusal:
        assert "cannot" in str(refusal)
        return
    check = check_of(path, tmp_path, inputs=feed)
    verdict = judge(check, library)
    assert check.reference == "onnxruntime"
    assert verdict.passed == is_right(library, path, feed), verdict
    if not verdict.passed:
        operator = AT_FAULT.get(name, model.graph.node[0].op_type)
        found = check.first_difference(compiler(tmp_path), LOCAL_CPU, 1)
        assert "The first to differ is node" in found and f"({operator}," in found
