"""Quantized models: exact sums in every form of kernel, and what onnxruntime's tools write."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_runs import outcome_of, run_onnxruntime
from tvm.target import Target

import loopcast
from checked import check_of, judge, library_of, with_weight
from loopcast.graph.quantized import pairs
from loopcast.graph.quantized.machine import dots_of
from mapped import A100, x86
from onnx_models import Graph, floats, noise, subgraph
from quantized_models import bell, compiled, convolution, drawn, statically_quantized
from support import CPU

AVX2, VNNI = x86("haswell"), x86("cascadelake")
ARM = Target({"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mcpu": "cortex-a76", "num-cores": 1})
OLDER_ARM = Target({**ARM.export(), "mcpu": "cortex-a53"})
MICROSOFT = {"domain": "com.microsoft"}
needs_words = pytest.mark.skipif(not dots_of(CPU).of_words, reason="needs AVX2")


def text_of(kernels):
    return "\n".join(each.name + each.module.script() for each in kernels)


PADDED = {"pads": [1, 2, 1, 0]}
# The target, the image's type and shape, the weights, the window, and what the kernels must show.
CONVOLUTIONS = {
    "words": (AVX2, "uint8", (2, 8, 5, 6), drawn("int8", 6, 8, 2, 3), PADDED, "int16"),
    "pairs": (AVX2, "int8", (1, 8, 5, 6), bell(6, 8, 2, 3, largest=64), PADDED, "bounded"),
    "reordered": (AVX2, "uint8", (1, 64, 3, 3), bell(64, 64, 2, 2), PADDED, "reordered"),
    "bytes": (VNNI, "int8", (1, 8, 7, 6), drawn("int8", 6, 8, 3, 3), PADDED, "uint8(128)"),
    "unsigned weights": (VNNI, "uint8", (1, 8, 4, 4), drawn("uint8", 6, 8, 1, 1), {}, "_sum"),
    "wide weights": (VNNI, "uint8", (1, 8, 4, 4), drawn("uint8", 6, 8, 1, 2), {}, "int16"),
    "rows": (
        VNNI,
        "uint8",
        (1, 3, 9, 8),
        drawn("int8", 5, 3, 3, 3),
        PADDED | {"strides": [2, 2]},
        "(12)",
    ),
    "groups": (
        AVX2,
        "int8",
        (1, 8, 7, 7),
        drawn("int8", 6, 4, 2, 2),
        {"group": 2, "dilations": [2, 3]},
        "int16",
    ),
    "depthwise": (
        AVX2,
        "int8",
        (1, 5, 6, 6),
        drawn("int8", 10, 1, 3, 3),
        PADDED | {"group": 5},
        "float32",
    ),
    "winograd by 4": (
        AVX2,
        "int8",
        (2, 48, 15, 14),
        drawn("int8", 48, 48, 3, 3),
        PADDED,
        "winograd",
    ),
    "winograd by 2": (
        AVX2,
        "uint8",
        (1, 256, 6, 6),
        drawn("uint8", 64, 256, 3, 3) // 128 * 255,
        {"pads": [1] * 4},
        "winograd",
    ),
    "signed bytes": (ARM, "uint8", (1, 8, 7, 6), drawn("int8", 6, 8, 3, 3), PADDED, "int8(-128)"),
    "signed rows": (ARM, "int8", (1, 3, 9, 8), drawn("int8", 5, 3, 3, 3), PADDED, "(12)"),
    "no intrinsic": (OLDER_ARM, "uint8", (1, 4, 4, 4), drawn("int8", 3, 4, 2, 2), PADDED, "int32"),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_convolution_of_integers_is_exact(name, tmp_path):
    target, dtype, shape, weights, window, sign = CONVOLUTIONS[name]
    g, x, zero = Graph(13), drawn(dtype, *shape), np.array(37, dtype)
    own = np.array(0 if weights.dtype == "int8" else 3, weights.dtype)
    model = g.done(g.ConvInteger(g.input(x), weights, zero, own, **window))
    kernels, (actual,) = compiled(*model, tmp_path, target)
    assert sign in text_of(kernels)
    assert np.array_equal(actual, convolution(x - np.int64(37), weights - np.int64(own), **window))


@pytest.mark.parametrize(("channels", "span"), [(112, 6), (120, 4)])
def test_winograd_is_exact_up_to_the_largest_sum_that_it_takes(channels, span, tmp_path):
    """Its products wrap on the way. With more channels, the results of F(4, 3) would too."""
    g, x = Graph(13), np.full((1, channels, 16, 16), 255, "uint8")
    x[:, :, 8:] *= drawn("uint8", 8, 16) % 2
    weights = (
        np.full((32, channels, 3, 3), 127, "int8") * np.int8([1, -1] * 16)[:, None, None, None]
    )
    kernels, (actual,) = compiled(*g.done(g.ConvInteger(g.input(x), weights)), tmp_path, AVX2)
    (products,) = (each.module["main"] for each in kernels if "products" in each.name)
    assert products.params[1].ty.shape[0] == span
    assert np.array_equal(actual, convolution(x, weights))


@pytest.mark.parametrize("target", [AVX2, VNNI, ARM])
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_a_product_of_integers_is_exact(target, dtype, tmp_path):
    """Its zero point comes at run time. Weights have 7 bits, 8, zero points, or are an input."""
    g, x, zero = Graph(13), drawn(dtype, 2, 1, 5, 22), np.array(101, dtype)
    factors = [
        (bell(22, 9, largest=64), np.int8(0)),
        (drawn("int8", 22, 9), np.int8(0)),
        (drawn("uint8", 22, 9), drawn("uint8", 9)),
        (drawn("int8", 3, 22, 4), np.int8(-7)),
    ]
    first, first_zero = g.input(x), g.input(zero)
    outputs = [
        g.MatMulInteger(first, g.input(b) if b.ndim > 2 else b, first_zero, z) for b, z in factors
    ]
    results = compiled(*g.done(*outputs), tmp_path, target)[1]
    for actual, (b, z) in zip(results, factors, strict=True):
        assert np.array_equal(actual, (x - np.int64(101)) @ (b - z.astype("int64")))


def test_an_order_is_found_only_if_it_bounds_all_pairs():
    weights = bell(384, 384)
    order = pairs.bounding_order(weights)
    assert sorted(order) == [*range(384)]
    assert pairs.are_bounded(weights[order]) and not pairs.are_bounded(weights)
    assert pairs.bounding_order(drawn("int8", 64, 256)) is None
    fitting, too_large = (
        ([[64], [64]], [[-128], [0]], [[127], [-128]]),
        ([[65], [64]], [[-128], [-1]]),
    )
    assert all(pairs.are_bounded(np.int8(each)) for each in fitting)
    assert not any(pairs.are_bounded(np.int8(each)) for each in too_large)


def test_quantizing_rounds_ties_to_even_and_clamps(tmp_path):
    g, x = Graph(13), floats(0.25, 0.75, -0.25, -0.75, 1e30, -1e30, np.inf, -np.inf, np.nan, 62)
    first = g.input(x)
    outputs = [g.QuantizeLinear(first, np.float32(0.5), zero) for zero in (np.uint8(3), np.int8(5))]
    unsigned, signed = compiled(*g.done(*outputs), tmp_path)[1]
    assert unsigned.tolist() == [3, 5, 3, 1, 255, 0, 255, 0, 0, 127]
    assert signed.tolist() == [5, 7, 5, 3, 127, -128, 127, -128, -128, 127]


def on_grid(g, x, scale=0.02, zero=-3):
    grid = np.float32(scale), np.int8(zero)
    return g.DequantizeLinear(g.QuantizeLinear(x, *grid), *grid)


def test_layers_that_differ_only_in_their_scales_are_one_task(tmp_path):
    g = Graph(13)
    x = on_grid(g, g.input(noise(4, 32)))
    for n in range(4):
        weight = g.DequantizeLinear(drawn("int8", 32, 32, seed=n), np.float32(0.002 + n / 1000))
        x = g.Tanh(g.MatMul(x, weight))
        x = on_grid(g, x, 0.01 + n / 1000, np.int8(n))
    kernels = compiled(*g.done(x), tmp_path, AVX2)[0]
    assert sum("matmul" in each.name for each in kernels) == 1


def test_a_sum_that_int32_might_not_hold_stays_in_floats(tmp_path):
    g, depth = Graph(13), 70000
    x = g.DequantizeLinear(g.input(np.full((1, depth), 255, "uint8")), np.float32(1))
    weight = g.DequantizeLinear(np.full((depth, 2), 127, "int8"), np.float32(1))
    (actual,) = compiled(*g.done(g.MatMul(x, weight)), tmp_path, AVX2)[1]
    np.testing.assert_allclose(actual, 255.0 * 127 * depth, rtol=1e-2)


def assert_near(actual, expected):
    """A few roundings may tip."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if "int" in expected.dtype.name:
        assert abs(actual - expected.astype("int64")).max() <= 1
        assert (actual != expected).mean() < 0.02 and len(np.unique(expected)) > 3
    else:
        np.testing.assert_allclose(actual, expected, atol=2e-5 * abs(expected).max())


def assert_as_onnxruntime(g, outputs, folder):
    model, feed = g.done(*outputs)
    results = compiled(model, feed, folder)[1]
    for actual, expected in zip(results, run_onnxruntime(model, feed), strict=True):
        assert_near(actual, expected)


def test_spellings_between_grids(tmp_path):
    """Weights that training left as floats, scales within a sum, and bytes that are only moved."""
    g = Graph(13)
    x, image = on_grid(g, g.input(noise(2, 6, 16) * 2)), on_grid(g, g.input(noise(1, 4, 6, 6)))
    trained = g.Transpose(on_grid(g, noise(9, 16), 0.01, np.int8(0)))
    by_row = g.DequantizeLinear(bell(16, 9), noise(16, low=0.001, high=0.01), axis=0)
    by_channel = g.DequantizeLinear(bell(5, 6, 3), noise(5, low=0.001, high=0.003), axis=0)
    outputs = [
        g.Clip(g.Add(g.MatMul(x, trained), noise(9)), np.float32(-0.3), np.float32(1.1)),
        g.MatMul(x, by_row),
        g.MatMul(x, g.Transpose(x, perm=[0, 2, 1])),
        g.Relu(g.Conv(x, by_channel, pads=[1, 0])),
        g.Concat(g.MaxPool(image, kernel_shape=[1, 2]), g.Sigmoid(image), axis=3),
        g.ConvTranspose(
            image, g.DequantizeLinear(bell(4, 3, 2, 2), np.float32(0.01)), strides=[2, 2]
        ),
    ]
    grid = np.float32(0.0317), np.uint8(101)
    assert_as_onnxruntime(g, [g.QuantizeLinear(each, *grid) for each in outputs], tmp_path)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_onnxruntimes_operators_on_bytes(dtype, tmp_path):
    g, zero = Graph(13), np.array(9, dtype)
    a = g.input(drawn(dtype, 2, 4, 6, 5)), np.float32(0.0213), zero
    b = g.input(drawn(dtype, 2, 4, 6, 5, seed=1)), np.float32(0.0117), np.array(77, dtype)
    row = drawn(dtype, 5), *b[1:]
    grid, window = (np.float32(0.0319), zero), {"kernel_shape": [2, 3], "pads": [1, 0, 0, 1]}
    shares = np.float32(1 / 256), np.array(np.iinfo(dtype).min, dtype)
    outputs = [
        g.QLinearAdd(*a, *b, *grid, **MICROSOFT),
        g.QLinearMul(*a, *row, *grid, **MICROSOFT),
        g.QLinearSigmoid(*a, *shares, **MICROSOFT),
        g.QLinearLeakyRelu(*b, *grid, alpha=0.3, **MICROSOFT),
        g.QLinearSoftmax(*a, *shares, axis=-1, opset=13, **MICROSOFT),
        g.QLinearAveragePool(*a, *grid, **window, **MICROSOFT),
        g.QLinearGlobalAveragePool(*a, *grid, channels_last=1, **MICROSOFT),
        g.QLinearConcat(*grid, *a, *b, axis=1, **MICROSOFT),
        g.QLinearWhere(g.input(noise(2, 4, 6, 5) > 0), *a, *b, *grid, **MICROSOFT),
    ]
    assert_as_onnxruntime(g, outputs, tmp_path)


def test_onnxruntimes_products(tmp_path):
    """With weights of 7 bits, on which it does not saturate."""
    g, scales = Graph(13), noise(24, low=0.001, high=0.004)
    rows, x = g.input(drawn("uint8", 5, 8)), g.input(noise(2, 5, 8))
    tokens, grid = g.input(drawn("uint8", 2, 5, 8)), (np.float32(0.0213), np.uint8(120))
    weight, zeros = bell(8, 24, largest=64), np.zeros(24, "int8")
    gemm = rows, *grid, weight.T.copy(), scales, zeros, drawn("int8", 24) * np.int32(30)
    outputs = [
        g.QGemm(*gemm, *grid, transB=1, alpha=0.7, **MICROSOFT),
        g.QGemm(*gemm, transB=1, **MICROSOFT),
        g.DynamicQuantizeMatMul(x, weight, scales, zeros, noise(24), **MICROSOFT),
        g.MatMulIntegerToFloat(tokens, weight, grid[0], scales, grid[1], **MICROSOFT),
        g.QAttention(
            tokens,
            weight,
            noise(24),
            grid[0],
            scales,
            None,
            grid[1],
            zeros,
            num_heads=2,
            **MICROSOFT,
        ),
    ]
    assert_as_onnxruntime(g, outputs, tmp_path)


def test_onnxruntimes_embedding_and_lstm(tmp_path):
    g, ids = Graph(13), (drawn("uint8", 2, 5) % 7).astype("int32")
    tables = [drawn("uint8", *shape) for shape in ((7, 8), (6, 8), (2, 8), (8,), (8,))]
    scales, zeros = [*noise(5, low=0.01, high=0.02)], [*drawn("uint8", 5)]
    operands = g.input(ids), g.input(ids % 2), *tables, g.input(np.ones_like(ids)), *scales, *zeros
    embedded, _ = g.QEmbedLayerNormalization(*operands, results=2, epsilon=1e-5, **MICROSOFT)
    matrices = bell(2, 6, 16, largest=64), bell(2, 4, 16, largest=64), noise(2, 32), *[None] * 4
    grids = [noise(2, 16, low=0.01, high=0.02), np.zeros((2, 16), "int8")] * 2
    options = {"hidden_size": 4, "direction": "bidirectional", **MICROSOFT}
    states = g.DynamicQuantizeLSTM(g.input(noise(5, 1, 6)), *matrices, *grids, **options)
    assert_as_onnxruntime(g, [embedded, states], tmp_path)


@pytest.mark.parametrize("operator", ["MatMulNBits", "DequantizeLinear"])
def test_weights_of_four_bits_are_refused(operator):
    g = Graph(21)
    x = g.input(noise(3, 16))
    if operator == "MatMulNBits":
        sizes = {"K": 16, "N": 8, "bits": 4, "block_size": 16}
        y = g.MatMulNBits(x, drawn("uint8", 8, 1, 8), noise(8), **sizes, **MICROSOFT)
    else:
        weight = bell(16, 8, largest=7).astype(
            helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
        )
        y = g.MatMul(x, g.DequantizeLinear(weight, noise(4, 8), axis=0, block_size=4))
    outcome = outcome_of("linked", *g.done(y), None)
    assert outcome.verdict == "refused" and f"{operator}, making" in outcome.detail
    assert (
        "weights of under 8 bits are not supported; quantize the model to 8 bits" in outcome.detail
    )


@needs_words
def test_a_model_of_quantized_operators_stays_in_bytes_and_is_checked(tmp_path):
    path = statically_quantized(tmp_path, "QOperator", "QUInt8", "QInt8", False)
    check = check_of(path, tmp_path)
    assert check.reference == "onnxruntime" and judge(check, library_of(path, tmp_path)).passed
    kernels = compiled(onnx.load(path), {"x0": noise(1, 3, 24, 24)}, tmp_path)[0]
    results = [str(each.module["main"].params[-1].ty.dtype) for each in kernels]
    assert all(each.endswith("int8") for each in results[:-1]), results
    (name,) = (
        each.name for each in onnx.load(path).graph.initializer if each.dims == [16, 16, 1, 1]
    )
    wrong = with_weight(path, name, lambda w: np.roll(w, 1, axis=1))
    assert not judge(check, library_of(wrong, tmp_path)).passed


@needs_words
def test_a_quantized_model_is_tuned_on_the_intrinsics(tmp_path):
    path = statically_quantized(tmp_path, "QDQ", "QInt8", "QInt8", True)
    summary = loopcast.tune(path, out=tmp_path / "out", trials=0, threads=1, quiet=True)
    assert (summary["verified"], summary["reference"]) == (True, "onnxruntime")
    tasks = [each for each in summary["tasks"] if each["status"] != "skipped"]
    assert all(each["status"] == "predicted" and each["verified"] for each in tasks)
    products = [each for each in tasks if "conv2d" in each["name"] or "matmul" in each["name"]]
    assert [each["tensorized"] for each in products] == [True] * 3


def test_a_gpu_has_bytes_only_where_its_tensor_cores_take_them():
    assert dots_of(A100) == (True, False, False, False)
    assert dots_of(AVX2) == (False, True, True, False)
    assert dots_of(ARM) == (True, False, False, True) and not any(dots_of(OLDER_ARM))


@pytest.mark.parametrize("form", ["int8", "float16"])
def test_a_rewritten_value_may_be_read_in_a_branch_and_after_it(form, tmp_path):
    g, then, otherwise = Graph(13), Graph(13, "then"), Graph(13, "else")
    x = g.Tanh(g.input(noise(4, 8, dtype="float32" if form == "int8" else form)))
    weight = noise(8, 8, dtype="float16")
    if form == "int8":
        x, weight = on_grid(g, x), g.DequantizeLinear(bell(8, 8), np.float32(0.01))
    branches = {
        "then_branch": subgraph(then, [], then.MatMul(x, weight)),
        "else_branch": subgraph(otherwise, [], otherwise.Neg(x)),
    }
    y = g.Add(g.If(g.input(np.array(True)), **branches), g.MatMul(x, weight))
    model, feed = g.done(y)
    (actual,), (expected,) = compiled(model, feed, tmp_path)[1], run_onnxruntime(model, feed)
    np.testing.assert_allclose(actual, expected, atol=4e-3)


@needs_words
def test_a_dynamically_quantized_product_takes_a_range_of_rows(tmp_path):
    g = Graph(13)
    x = g.input(noise(3, 32))
    weight = bell(32, 16), noise(16, low=0.001, high=0.004)
    model, _ = g.done(g.DynamicQuantizeMatMul(x, *weight, **MICROSOFT))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    onnx.save(model, path := tmp_path / "m.onnx")
    options = {"shapes": {x: [(1, 5), 32]}, "trials": 0, "threads": 1, "quiet": True}
    summary = loopcast.tune(path, out=tmp_path / "out", **options)
    assert (summary["verified"], summary["reference"]) == (True, "onnxruntime")
    products = [each for each in summary["tasks"] if "matmul" in each["name"]]
    assert products and all(each["tensorized"] for each in products)
