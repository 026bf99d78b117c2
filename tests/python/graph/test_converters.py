"""Imported models against onnxruntime, and against ONNX's own tests."""

import numpy as np
import onnx
import onnx_nodes
import pytest
import random_graphs
from onnx import helper
from onnx_runs import difference, outcome_of, run_onnxruntime

from loopcast.graph.onnx_file import read_onnx
from loopcast.graph.prepare import prepare
from loopcast.graph.tasks import extract_kernels
from onnx_models import CASES, Graph, ints, noise, single, subgraph
from support import CPU

# Operators that the models and the random graphs here do not reach.
MODULES = """
bitshift col2im deformconv dft maxunpool qlinearconv reversesequence roialign rotaryembedding scan
stft tensorscatter tile
"""
NODE_TESTS = onnx_nodes.cases(*MODULES.split())
# The last test of each.
QUICK = {
    case.model.graph.node[0].op_type: name
    for name, case in NODE_TESTS.items()
    if "mode_max" not in name
}


def assert_right(model, feed, route="linked"):
    expected = run_onnxruntime(model, feed)
    tolerance = 4e-3 if expected[0].dtype == "float16" else 1e-5
    judge = lambda outputs: difference(outputs, expected, tolerance, 2e-6)  # noqa: E731
    outcome = outcome_of(route, model, feed, judge)
    assert outcome.verdict == "right", outcome.detail


@pytest.mark.parametrize("name", CASES)
def test_what_tvm_imports_wrongly_is_right(name):
    assert_right(*CASES[name]())


@pytest.mark.parametrize(
    ("kernel", "strides", "dilations"),
    [([3, 3], [2, 2], [1, 1]), ([2, 5], [3, 2], [2, 3]), ([3, 2], [4, 3], [2, 1])],
)
def test_a_nan_in_a_transposed_convolution_reaches_only_its_own_window(kernel, strides, dilations):
    x = noise(2, 4, 5, 4)
    x[1, 2, 2, 1] = np.nan
    window = {"strides": strides, "dilations": dilations, "pads": [1, 0, 0, 1], "group": 2}
    assert_right(*single(17, "ConvTranspose", x, noise(4, 3, *kernel), noise(6), **window))


@pytest.mark.parametrize("name", QUICK.values())
def test_a_node_test_passes(name):
    outcome = onnx_nodes.ours("linked", NODE_TESTS[name])
    assert outcome.verdict == "right", outcome.detail


@pytest.mark.parametrize("seed", range(12))
def test_a_random_graph_is_right(seed):
    outcome = random_graphs.outcome("linked", seed)
    assert outcome.verdict == "right", outcome.detail


def test_the_comparison_sees_a_value_a_type_and_a_shape():
    x = noise(2, 3)
    assert difference([x], [x.copy()], 1e-5, 0) is None
    for other in ([x * 1.001], [x.astype("float64")], [x[:1]], [x * np.nan], [x, x]):
        assert difference(other, [x], 1e-5, 0)


def test_a_long_recurrence_is_a_loop_whose_steps_are_counted(tmp_path):
    weights = noise(1, 32, 6), noise(1, 32, 8) / 2
    model, feed = single(14, "LSTM", noise(523, 2, 6), *weights, hidden_size=8, results=3)
    assert_right(model, feed)
    onnx.save(model, path := tmp_path / "model.onnx")
    module = prepare(read_onnx(path, {}), CPU)
    assert len(module.script().splitlines()) < 1000
    assert 523 in {
        each.calls for each in extract_kernels(module, True) if "matmul" in each.workload.name
    }


@pytest.mark.parametrize("count", [3, 70])
def test_a_loop_reads_its_number_and_the_outer_graph(count):
    g, body = Graph(13), Graph(13, "body.")
    x = g.input(noise(4))
    state = body.Add(body.Mul(body.Tanh("state"), g.Neg(x)), body.Cast("number", to=1))
    step = subgraph(body, ["number", "go", "state"], body.Identity("go"), state, body.Sin(state))
    for value, kind in zip(step.input, (7, 9), strict=False):
        value.type.CopyFrom(helper.make_tensor_type_proto(kind, []))
    results = g.Loop(np.int64(count), np.bool_(True), x, body=step, results=2)
    assert_right(*g.done(results[0], g.Add(results[1], np.float32(9))))


@pytest.mark.parametrize("index", [2, 99])
def test_only_the_branch_that_is_taken_runs(index):
    g, then, otherwise = Graph(13), Graph(13, "then."), Graph(13, "else.")
    x, at = g.input(noise(5, 3)), g.input(np.array(index))
    branches = {
        "then_branch": subgraph(then, [], then.Gather(x, at)),
        "else_branch": subgraph(otherwise, [], otherwise.ReduceSum(x, ints(0), keepdims=0)),
    }
    assert_right(*g.done(g.Exp(g.If(g.Less(at, np.int64(5)), **branches))))


def test_a_function_of_the_model_is_expanded_with_its_attributes():
    g = Graph(18)
    model, feed = g.done(g.Twice(g.input(noise(3, 4)), domain="own", slope=0.3))
    nodes = [helper.make_node("LeakyRelu", [a], [b]) for a, b in ("ab", "bc")]
    nodes[0].attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    model.functions.append(
        helper.make_function("own", "Twice", ["a"], ["c"], nodes, model.opset_import[:1], ["slope"])
    )
    assert_right(model, feed)


def test_the_fused_operators_of_onnxruntime():
    g, own = Graph(13), {"domain": "com.microsoft"}
    ids, mask = (
        g.input(np.array(each, "int32"))
        for each in ([[3, 1, 4], [1, 5, 0]], [[1, 1, 1], [1, 1, 0]])
    )
    tables = noise(6, 8), noise(4, 8), noise(2, 8)
    x, lengths = g.EmbedLayerNormalization(
        ids, mask, *tables, noise(8), noise(8, seed=1), mask, results=2, **own
    )
    mixed = [
        g.Attention(x, noise(8, 24), noise(24), m, num_heads=2, unidirectional=u, **own)
        for m, u in ((lengths, 0), (mask, 1))
    ]
    x = g.SkipLayerNormalization(*mixed, noise(8), noise(8, seed=2), noise(8, seed=3), **own)
    assert_right(*g.done(g.BiasGelu(x, noise(8), **own)))


def test_results_may_be_empty_or_of_nothing():
    g = Graph(18)
    x = g.Slice(g.input(noise(2, 3)), ints(2), ints(2), ints(1))
    product = g.MatMul(g.Relu(x), np.zeros((0, 4), "float32"))
    image = g.Conv(g.input(noise(1, 0, 5, 4)), noise(2, 0, 3, 1), strides=[2, 1])
    assert_right(*g.done(product, image, g.Softmax(x), g.ReduceProd(x, ints(1))))


def test_weights_are_dequantized_by_blocks():
    g = Graph(21)
    weight = (noise(6, 8) * 127).astype("int8")
    weight = g.DequantizeLinear(weight, noise(2, 8), axis=0, block_size=4)
    assert_right(*g.done(g.MatMul(g.input(noise(3, 6)), weight)))


def test_a_size_may_depend_on_values():
    g = Graph(13)
    x = g.input(noise(9))
    places = g.NonZero(g.Greater(x, np.float32(0)))
    assert_right(
        *g.done(g.Gather(x, g.Squeeze(places, ints(0))), g.GatherND(x, g.Transpose(places)))
    )


@pytest.mark.parametrize("count", [0, 2])
def test_an_axis_that_is_reduced_may_turn_out_empty(count):
    g = Graph(18)
    rows = g.Compress(g.input(noise(3, 2)), g.input(np.arange(3) < count), axis=0)
    reduced = (how(rows, ints(0)) for how in (g.ReduceSum, g.ReduceProd, g.ReduceMax))
    assert_right(*g.done(*reduced, g.MatMul(g.Transpose(rows), rows)))


def test_the_bounds_of_a_slice_and_a_selection_may_be_inputs(capfd):
    g = Graph(11)
    x, at = g.input(noise(5, 4)), g.input(ints(-2, 3))
    both = g.Slice(x, at, g.input(ints(2**63 - 1, -99)), ints(0, 1), ints(1, -2))
    nothing = g.Slice(x, g.input(ints(3)), ints(1), ints(1))
    chosen = g.Compress(x, g.input(np.array([True, False, True])), axis=0)
    assert_right(*g.done(g.Relu(both), nothing, chosen))
    assert not any(capfd.readouterr())


@pytest.mark.parametrize("values", [[np.nan, np.inf, 0, -2], np.inf])
def test_a_constant_zero_gives_infinities_and_nans(values):
    g, zero = Graph(18), np.float32(0)
    x = g.input(np.array(values, "float32"))
    quotients = g.Div(x, zero), g.Div(zero, g.Sub(x, x)), g.Div(x, g.Sin(zero))
    assert_right(*g.done(g.Mul(x, zero), *quotients))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32"])
def test_the_place_of_an_extreme_among_integers_at_their_limit(dtype):
    g, limits = Graph(18), np.iinfo(dtype)
    rows = np.array([[limits.min] * 3, [limits.max] * 3, [limits.min, 1, limits.max]], dtype)
    found = [
        how(x, axis=1, select_last_index=last)
        for x, last in ((g.input(rows), 0), (g.input(rows), 1), (rows, 0))
        for how in (g.ArgMax, g.ArgMin)
    ]
    assert_right(*g.done(*found))


def test_constants_are_folded_as_inputs_are_computed():
    g, terms = Graph(18), np.full(9000, 0.5, "float16")
    x = g.Log(g.Sin(np.array([[-1, 1], [0, 0]], "float32")))  # A NaN, and a row of -inf.
    results = g.ReduceSum(terms), g.Relu(x), g.ArgMax(g.Gather(x, ints(1)), axis=1)
    assert_right(*g.done(*results, g.Neg(g.input(noise(1)))))


def test_the_logarithm_of_a_negative_sum_of_integers_does_not_stop_the_rest():
    g = Graph(13)
    model, feed = g.done(g.Neg(g.input(noise(2))), g.ReduceLogSum(ints(1, -5), keepdims=0))
    judge = lambda outputs: difference(outputs[0], -feed["x0"], 0, 0)  # noqa: E731
    assert outcome_of("linked", model, feed, judge).verdict == "right"


def test_a_cast_to_bfloat16_and_back_rounds():
    g = Graph(18)
    x = g.input(np.array([255.9, 257, 259, -3.4e38, np.nan, np.inf], "float32"))
    assert_right(*g.done(g.Cast(g.Cast(x, to=onnx.TensorProto.BFLOAT16), to=1)))


def test_log_softmax_of_a_row_that_is_all_masked_is_nan():
    assert_right(*single(13, "LogSoftmax", np.array([[-np.inf] * 2, [-np.inf, 1]], "float32")))


def test_batch_norm_in_float16_keeps_the_digits_beside_a_large_mean():
    x, scale = noise(1, 3, 4, dtype="float16") + 300, noise(3, dtype="float16")
    assert_right(*single(15, "BatchNormalization", x, scale, scale, scale + 300, scale + 2))


def test_batch_norm_after_a_bias_that_adds_channels():
    g = Graph(15)
    x = g.Add(g.Conv(g.input(noise(1, 2, 4, 4)), noise(1, 2, 1, 1)), noise(1, 3, 1, 1))
    assert_right(*g.done(g.BatchNormalization(x, *[noise(3)] * 3, noise(3) + 2)))


def test_a_kernel_that_llvms_optimizer_breaks_is_still_built():
    """LLVM 22 does so for AVX2."""
    x = noise(4, 3, 3, 1, dtype="float16")
    assert_right(*single(10, "MaxPool", x, kernel_shape=[1, 1], dilations=[2, 2], ceil_mode=1))


def test_where_a_node_test_is_less_exact_than_its_tolerance_we_are_near_the_true_value():
    case = NODE_TESTS["test_dft_inverse"]
    waves = np.fft.ifft(case.feed["x"].astype("float64") @ [1, 1j], axis=1)
    true = [np.stack([waves.real, waves.imag], -1).astype("float32")]
    assert case.fault_of(true)
    assert onnx_nodes.ours("linked", case._replace(expected=true)).verdict == "right"


def test_an_average_counts_pads_but_not_what_ceil_mode_adds_to_them():
    options = {"kernel_shape": [3], "strides": [2], "dilations": [2], "pads": [1, 0]}
    x = np.arange(1, 6, dtype="float32").reshape(1, 1, 5)
    model, feed = single(19, "AveragePool", x, ceil_mode=1, count_include_pad=1, **options)
    expected = [np.array([[[(0 + 2 + 4) / 3, (2 + 4) / 2]]], "float32")]
    judge = lambda outputs: difference(outputs, expected, 1e-6, 0)  # noqa: E731
    assert outcome_of("linked", model, feed, judge).verdict == "right"


def test_regions_with_corners_halfway_and_outside():
    g, random = Graph(16), np.random.default_rng(0)
    x, images = g.input(noise(2, 3, 9, 11)), random.integers(0, 2, 40)
    boxes = np.sort(random.integers(-8, 50, (40, 2, 2)), 1).reshape(40, 4).astype("float32") / 2
    regions = np.column_stack([images, boxes]).astype("float32")
    pooled = g.MaxRoiPool(x, g.input(regions), pooled_shape=[2, 3], spatial_scale=0.5)
    aligned = g.RoiAlign(x, g.input(boxes + np.float32(0.1)), images, spatial_scale=0.5)
    assert_right(*g.done(pooled, aligned))


def test_each_activation_of_a_recurrence_takes_its_own_parameters():
    names = ["HardSigmoid", "LeakyRelu", "Softsign", "Sigmoid", "ScaledTanh", "Elu"]
    options = {"activation_alpha": [0.3, 0.1, 0.9, 0.5], "activation_beta": [0.4, 0.7]}
    options |= {"activations": names, "direction": "bidirectional", "hidden_size": 4}
    assert_right(*single(14, "LSTM", noise(3, 2, 6), noise(2, 16, 6), noise(2, 16, 4), **options))
