"""A NaN wins a maximum and a minimum, with a schedule and without."""

import numpy as np
import onnx
import pytest
from onnx_runs import run_library

import loopcast
from loopcast.checking.unscheduled import export_unscheduled
from loopcast.graph.onnx_file import read_onnx
from onnx_models import Graph, noise


def odd_values(dtype, seed):
    x = noise(1, 6, 4, 40, dtype=dtype, seed=seed)
    x[0, 0, 0, 0], x[0, 1, 1, 17], x[0, 2, 3, 39] = np.nan, -np.nan, np.nan
    x[0, 3, 0], x[0, 4, 1, 5], x[0, 5, 2] = -np.inf, np.inf, [-0.0, 0.0] * 20
    return np.roll(x, seed, 1)


@pytest.mark.parametrize(("dtype", "is_tuned"), [("float32", True), ("float16", False)])
def test_extremes_are_those_of_numpy(dtype, is_tuned, tmp_path):
    g, a, b = Graph(13), odd_values(dtype, 0), odd_values(dtype, 1)
    x, y = g.input(noise(*a.shape, dtype=dtype)), g.input(noise(*a.shape, dtype=dtype))
    expected = {
        g.Min(g.Max(g.Relu(x), y), g.Neg(x)): np.minimum(np.maximum(np.maximum(a, 0), b), -a),
        g.ReduceMax(x, axes=[3]): a.max(3, keepdims=True),
        g.ReduceMin(x, axes=[1]): a.min(1, keepdims=True),
        g.MaxPool(x, kernel_shape=[1, 2], strides=[1, 2]): a.reshape(1, 6, 4, 20, 2).max(4),
        g.ArgMax(x, axis=3, keepdims=0): a.argmax(3),
        g.Not(g.Less(x, y)): ~(a < b),
    }
    onnx.save(g.done(*expected)[0], path := tmp_path / "model.onnx")
    if is_tuned:
        summary = loopcast.tune(path, out=tmp_path, trials=0, quiet=True)
        assert all(
            each["status"] == "predicted" for each in summary["tasks"] if "arg" not in each["name"]
        )
    else:
        export_unscheduled(read_onnx(path, {}), tmp_path / "module.so")
    outputs = run_library(tmp_path / "module.so", {x: a, y: b})
    for actual, wanted in zip(outputs, expected.values(), strict=True):
        np.testing.assert_array_equal(actual, wanted)
