"""Models that round or pick: right libraries pass on many inputs, and wrong ones fail."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from checked import check_of, judge, library_of, with_weight
from loopcast.checking.reference import Reference
from loopcast.checking.source import load_source
from loopcast.graph.onnx_file import read_onnx
from small_models import Graph

ROWS, WIDTH = 64, 256


def layer(graph, x, dtype="float32"):
    weight = graph.random.standard_normal((WIDTH, WIDTH)) / WIDTH**0.5
    return graph("MatMul", x, graph.constant(weight, dtype))


def int8_weight(graph):
    return graph.constant(graph.random.integers(-127, 128, (WIDTH, WIDTH)), "int8")


def dynamic(graph):
    x = layer(graph, graph.input("x", [ROWS, WIDTH]))
    for _ in range(3):
        quantized = graph("DynamicQuantizeLinear", x)
        graph.nodes[-1].output.extend([scale := f"{x}.scale", zero := f"{x}.zero"])
        x = graph("Cast", graph("MatMulInteger", quantized, int8_weight(graph), zero), to=1)
        x = graph("Tanh", graph("Mul", x, graph("Mul", scale, graph.constant(1e-3))))
    return [x]


def qdq(graph):
    x = layer(graph, graph.input("x", [ROWS, WIDTH]))
    for _ in range(3):
        grid = graph.constant(0.02), graph.constant(128, "uint8")
        x = graph("DequantizeLinear", graph("QuantizeLinear", x, *grid), *grid)
        x = graph("MatMul", x, graph("DequantizeLinear", int8_weight(graph), graph.constant(8e-4)))
    return [x, graph("QuantizeLinear", x, *grid)]


def picking(graph):
    """The offset leaves so few digits that near ties are common."""
    x = layer(graph, graph.input("x", [ROWS, WIDTH]))
    x = graph("Add", x, graph.constant(1000))
    x = graph("MatMul", x, graph.constant(np.eye(WIDTH) + 1))
    return [graph("ArgMax", x, axis=1)]


def top_k(graph):
    x = layer(graph, graph("Tanh", layer(graph, graph.input("x", [ROWS, WIDTH]))))
    values = graph("TopK", x, graph.constant([WIDTH // 2], "int64"))
    graph.nodes[-1].output.append("indices")
    return [values, "indices"]


def half(graph):
    x = graph.input("x", [ROWS, WIDTH], TensorProto.FLOAT16)
    for _ in range(3):
        x = graph("Add", graph("Tanh", layer(graph, x, "float16")), x)
    return [graph("Softmax", x, axis=-1)]


def cancelling(graph):
    x = graph("Add", layer(graph, graph.input("x", [ROWS, WIDTH])), graph.constant(100))
    mean = graph("ReduceMean", x, axes=[1])
    return [
        graph("Sub", graph("ReduceMean", graph("Mul", x, x), axes=[1]), graph("Mul", mean, mean))
    ]


@pytest.mark.parametrize(
    ("define", "opset"),
    [
        (dynamic, 13),
        (qdq, 13),
        (qdq, 23),
        (picking, 13),
        (top_k, 13),
        (half, 13),
        (half, 23),
        (cancelling, 13),
    ],
)
def test_right_libraries_pass_and_wrong_ones_fail(define, opset, tmp_path):
    graph = Graph()
    model = graph.save(tmp_path / "m.onnx", *define(graph), opset=opset)
    right = library_of(model, tmp_path)
    # One input channel of the 256 is lost in the first layer.
    lost = with_weight(model, "w0", lambda w: w * (np.arange(WIDTH) > 0)[:, None])
    scaled = with_weight(model, "w0", lambda w: w * (1.2 if define is cancelling else 1.05))
    changed = {picking: [], cancelling: [scaled], top_k: [lost]}.get(define, [lost, scaled])
    changed.append(with_weight(model, "w0", lambda w: np.roll(w, 1, axis=0)))
    for seed in range(6):
        x = np.random.default_rng(seed).uniform(-1, 1, (ROWS, WIDTH))
        check = check_of(model, tmp_path, inputs={"x": x})
        verdict = judge(check, right)
        assert check.reference == "onnxruntime" and verdict.passed, verdict
        assert verdict.error <= verdict.tolerance <= 0.25
    for each in changed:
        assert not judge(check, library_of(each, tmp_path)).passed, each


@pytest.mark.parametrize("define", [qdq, picking, cancelling])
def test_an_unscheduled_reference_is_perturbed_too(define, tmp_path):
    """The other library takes its sums in another order, as its inputs are permuted."""
    graph, order = Graph(), np.random.default_rng(0).permutation(WIDTH)
    model = graph.save(tmp_path / "m.onnx", *define(graph))
    check = check_of(read_onnx(model, {}), tmp_path)
    reordered = onnx.load(with_weight(model, "w0", lambda w: w[order]))
    reordered.graph.initializer.append(onnx.numpy_helper.from_array(order, "order"))
    reordered.graph.node[0].input[0] = "permuted"
    gather = onnx.helper.make_node("Gather", ["x", "order"], ["permuted"], axis=1)
    reordered.graph.node.insert(0, gather)
    onnx.save(reordered, tmp_path / "reordered.onnx")
    verdict = judge(check, library_of(tmp_path / "reordered.onnx", tmp_path))
    assert check.reference == "unscheduled" and verdict.passed, verdict
    assert not judge(check, library_of(with_weight(model, "w0", np.square), tmp_path)).passed


@pytest.mark.parametrize("opset", [7, 21, 24])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_noise_runs_in_every_opset_and_type(opset, dtype, tmp_path):
    graph = Graph()
    x = graph.input("x", [ROWS, WIDTH], onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    source = load_source(graph.save(tmp_path / "m.onnx", layer(graph, x, dtype), opset=opset))
    reference = Reference(source, tmp_path)
    (finding,) = reference.compare([reference.expected[0] * 1.1])
    assert reference.kind == "onnxruntime" and "could not be perturbed" not in finding.fault
    assert finding.tolerance < 0.02
    first, second = (outputs[0] for outputs in reference._perturbed_runs(0, 2))
    assert (first != second).mean() > 0.5
