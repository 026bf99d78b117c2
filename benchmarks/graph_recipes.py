"""How a random graph gets a node of each operator. One that onnxruntime rejects is dropped."""

import math

import numpy as np

# A recipe, and whether it needs an operand with no rounding error, and gives a result with none.
RECIPES = {}
TYPES = ["float32"] * 8 + ["float16", "float64", "int32", "int64", "uint8", "int8"]


def recipe(operators: str, *, sensitive: bool = False, exact: bool = False):
    def register(function):
        RECIPES.update(dict.fromkeys(operators.split(), (function, sensitive, exact)))
        return function

    return register


def ints(values):
    return np.array(values, "int64")


@recipe("Abs Neg Relu Identity Dropout", exact=True)
@recipe("Tanh Sigmoid Erf Sin Cos Atan Asinh Softplus Softsign HardSwish Mish Det")
@recipe("Exp Log Sqrt Reciprocal Tan Sinh Cosh Asin Acos Acosh Atanh", sensitive=True)
@recipe("Floor Ceil Round Sign IsNaN BitwiseNot Not", sensitive=True, exact=True)
@recipe("GlobalAveragePool GlobalMaxPool GlobalLpPool Shape Size")
def _unary(g, x):
    return [x], {}


@recipe("LeakyRelu Elu Selu Celu HardSigmoid Swish")
@recipe("ThresholdedRelu", sensitive=True, exact=True)
def _with_alpha(g, x):
    return [x], g.some(alpha=g.pick(0.1, 0.5, 1.5, -0.25))


@recipe("Gelu")
def _gelu(g, x):
    return [x], g.some(approximate="tanh")


@recipe("Shrink", sensitive=True)
def _shrink(g, x):
    return [x], g.some(bias=0.25, lambd=1.0)


@recipe("Add Sub Mul PRelu")
@recipe("Div Pow", sensitive=True)
@recipe("Equal Less Greater LessOrEqual GreaterOrEqual And Or Xor", sensitive=True, exact=True)
@recipe("BitwiseAnd BitwiseOr BitwiseXor", sensitive=True, exact=True)
def _binary(g, x):
    other = g.beside(x)
    if g.operator == "Pow" and g.flip():
        other = np.array(g.pick(2, 3, -1, 1), g.pick(x.dtype, "int64") if x.is_float else x.dtype)
    elif g.operator in ("Div", "Pow") and not x.is_float:
        other = g.operand(g.random.integers(1, 4, g.broadcasting(x.shape)).astype(x.dtype))
    return g.pick([x, other], [other, x]) if x.is_float or g.operator not in ("Div", "Pow") else [
        x,
        other,
    ], {}


@recipe("Mod", sensitive=True, exact=True)
def _modulo(g, x):
    divisor = g.random.choice([-3, -2, 2, 3, 5], g.broadcasting(x.shape)).astype(x.dtype)
    return [x, g.operand(divisor)], {"fmod": int(x.is_float or g.flip())}


@recipe("Sum Mean Max Min")
def _variadic(g, x):
    return [x, *(g.beside(x) for _ in range(g.between(0, 2)))], {}


@recipe("Where")
def _where(g, x):
    return [g.fresh(g.broadcasting(x.shape), "bool"), x, g.beside(x)], {}


@recipe("Clip", exact=True)
def _clip(g, x):
    low, high = sorted(g.values([2], x.dtype))
    if g.opset < 11:
        return [x], g.some(min=float(low), max=float(high))
    return [x, *(g.pick(None, np.array(each), g.operand(each)) for each in (low, high))], {}


@recipe("Cast", sensitive=True, exact=True)
def _cast(g, x):
    return [x], {"to": g.pick(1, 6, 7, 9, 10, 11, 3)}


@recipe(
    "ReduceSum ReduceMean ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSumExp"
)
@recipe("ReduceProd ReduceLogSum", sensitive=True)
def _reduce(g, x):
    if g.operator == "ReduceLogSumExp" and not x.is_float:
        raise ValueError("onnxruntime truncates each exponential.")
    attributes, axes = g.some(keepdims=0), g.axes(x.rank)
    if g.opset < (13 if g.operator == "ReduceSum" else 18):
        return [x], attributes | ({"axes": axes} if axes else {})
    return [x, ints(axes)], attributes | g.some(noop_with_empty_axes=1)


@recipe("ArgMax ArgMin", sensitive=True, exact=True)
def _arg(g, x):
    return [x], g.some(axis=g.axis(x.rank), keepdims=0, select_last_index=1)


@recipe("Softmax LogSoftmax LpNormalization Flatten")
@recipe("Hardmax", sensitive=True, exact=True)
def _along_axis(g, x):
    return [x], g.some(axis=g.axis(x.rank))


@recipe("TopK", sensitive=True, exact=True)
def _top_k(g, x):
    k, g.outputs = g.between(1, x.shape[axis := g.axis(x.rank)]), 2
    return (
        ([x], {"k": k, "axis": axis})
        if g.opset < 10
        else ([x, ints([k])], {"axis": axis} | g.some(largest=0))
    )


@recipe("CumSum")
def _cumulative(g, x):
    return [x, ints(g.axis(x.rank))], g.some(exclusive=1, reverse=1)


@recipe("Transpose", exact=True)
def _transpose(g, x):
    return [x], g.some(perm=g.random.permutation(x.rank).tolist())


@recipe("Reshape", exact=True)
def _reshape(g, x):
    return [x, ints(g.pick([-1], [0, -1], [-1, 1, x.shape[-1]], x.shape[::-1]))], {}


@recipe("Squeeze Unsqueeze", exact=True)
def _squeeze(g, x):
    axes = g.axes(x.rank + 1) if g.operator == "Unsqueeze" else [x.shape.index(1)]
    return ([x], {"axes": axes}) if g.opset < 13 else ([x, ints(axes)], {})


@recipe("Expand Tile", exact=True)
def _repeat(g, x):
    if g.operator == "Tile":
        return [x, ints([g.pick(1, 1, 2, 3) for _ in x.shape])], {}
    return [x, ints(g.pick([], [2]) + [g.pick(1, n if n != 1 else 3) for n in x.shape])], {}


@recipe("Concat")
def _concat(g, x):
    shape, axis = [*x.shape], g.axis(x.rank)
    shape[axis] = g.between(0, 3)
    return g.pick([x, g.fresh(shape, x.dtype)], [g.fresh(shape, x.dtype), x, x]), {"axis": axis}


@recipe("Split", exact=True)
def _split(g, x):
    size, g.outputs = x.shape[axis := g.axis(x.rank)], 2
    if g.flip():
        return [x], {"axis": axis} | ({"num_outputs": 2} if g.opset >= 18 else {})
    parts = [first := g.between(0, size), size - first]
    return (
        ([x], {"axis": axis, "split": parts})
        if g.opset < 13
        else ([x, ints(parts)], {"axis": axis})
    )


@recipe("Slice", exact=True)
def _slice(g, x):
    axes = g.axes(x.rank) or [0]
    starts, ends = (
        [g.pick(g.between(-7, 7), g.between(-2, 2), n) for _ in axes] for n in (0, 2**40)
    )
    if g.opset < 10:
        return [x], {"starts": starts, "ends": ends, "axes": axes}
    return [x, *map(ints, (starts, ends, axes, [g.pick(1, 1, 2, 3, -1, -2) for _ in axes]))], {}


@recipe("Pad", exact=True)
def _pad(g, x):
    mode = g.pick("constant", "edge", "reflect", *["wrap"] * (g.opset >= 19))
    pads = [g.between(-(mode == "constant"), min(2, n - 1)) for n in x.shape * 2]
    if g.opset < 11:
        return [x], {"mode": mode, "pads": pads, "value": 1.5}
    return [x, ints(pads), g.pick(None, g.fresh([], x.dtype))], {"mode": mode}


@recipe("Trilu", exact=True)
def _triangle(g, x):
    return [x, g.operand(ints(g.between(-3, 3)))], g.some(upper=0)


@recipe("DepthToSpace SpaceToDepth", exact=True)
def _blocks(g, x):
    x = g.fresh([g.size(), 4 * g.between(1, 2), 2 * g.size(), 2 * g.size()], x.dtype)
    return [x], {"blocksize": 2} | g.some(mode="CRD")


@recipe("Gather GatherElements ScatterElements")
def _index(g, x):
    size = x.shape[axis := g.axis(x.rank)]
    shape = (
        g.shape(g.between(0, 2)) if g.operator == "Gather" else [g.between(1, n) for n in x.shape]
    )
    indices = g.operand(g.random.integers(-size, size, shape).astype(g.pick("int64", "int32")))
    if g.operator != "ScatterElements":
        return [x, indices], {"axis": axis}
    how = g.some(reduction=g.pick("add", "mul", "max", "min"))
    return [x, indices, g.fresh(shape, x.dtype)], {"axis": axis} | how


@recipe("GatherND ScatterND")
def _index_tuples(g, x):
    batch = g.between(0, x.rank - 1) * (g.operator == "GatherND" and g.opset >= 12)
    sizes = ints(x.shape[batch : g.between(batch + 1, x.rank)])
    front = [*x.shape[:batch], *g.shape(g.between(0, 2))]
    indices = g.operand(g.random.integers(-sizes, sizes, [*front, len(sizes)]))
    if g.operator == "GatherND":
        return [x, indices], {"batch_dims": batch} if batch else {}
    updates = g.fresh([*front, *x.shape[len(sizes) :]], x.dtype)
    return [x, indices, updates], {"reduction": g.pick("add", "max", "mul")}


@recipe("OneHot", exact=True)
def _one_hot(g, x):
    indices = g.operand(g.random.integers(-5 * (g.opset >= 11), 6, x.shape))
    return [indices, ints(4), g.fresh([2], "float32")], g.some(axis=g.axis(x.rank + 1))


@recipe("MatMul")
def _matmul(g, x):
    shape = g.pick([x.shape[-1]], [*g.broadcasting(x.shape[:-2]), x.shape[-1], g.size()])
    return [x, g.fresh(shape, x.dtype)], {}


@recipe("Gemm")
def _gemm(g, x):
    x, columns = g.of_rank(x, 2), g.size()
    turned = g.some(transA=1, transB=1, alpha=0.5, beta=-2.0)
    rows, depth = x.shape[:: -1 if "transA" in turned else 1]
    b = g.fresh([depth, columns][:: -1 if "transB" in turned else 1], x.dtype)
    return [x, b, g.fresh(g.broadcasting([rows, columns]), x.dtype)], turned


@recipe("Einsum")
def _einsum(g, x):
    own = "abcde"[: x.rank]
    sizes = {c: g.size() for c in "xy"} | dict(zip(own, x.shape, strict=True))
    other = "".join(g.random.choice([*sizes], g.between(1, 3)))
    kept = "".join(c for c in g.random.permutation(sorted({*own, *other})) if g.flip())
    equation = f"{own},{other}" + g.pick("", f"->{kept}")
    return [x, g.fresh([sizes[c] for c in other], x.dtype)], {"equation": equation}


def _window(g, x):
    kernel = [g.between(1, min(n, 3)) for n in x.shape[2:]]
    window = g.some(strides=[g.between(1, 3) for _ in kernel])
    if g.between(0, 3) == 0:
        # onnxruntime pads wrongly for a dilation, and crops where a stride passes the window.
        strides = [*map(min, window.get("strides", kernel), kernel)]
        return kernel, {"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER", "VALID"), "strides": strides}
    pads = [g.between(0, n - 1) for n in kernel * 2]
    return kernel, window | g.some(pads=pads, dilations=[g.between(1, 2) for _ in kernel])


@recipe("Conv ConvTranspose")
def _convolution(g, x):
    x = g.image(x)
    (kernel, window), channels = _window(g, x), x.shape[1]
    groups = g.pick(1, 1, channels, math.gcd(channels, 2))
    outputs = groups * g.between(1, 3)
    shape = [outputs, channels // groups] if g.operator == "Conv" else [channels, outputs // groups]
    if g.operator == "ConvTranspose" and "auto_pad" not in window:
        strides = window.get("strides", [1] * len(kernel))
        wanted = [n * s - g.between(0, 1) for n, s in zip(x.shape[2:], strides, strict=True)]
        window |= g.pick(
            {}, {"output_padding": [g.between(0, s - 1) for s in strides]}, {"output_shape": wanted}
        )
    bias = g.pick(None, g.fresh([outputs], x.dtype))
    return [x, g.fresh(shape + kernel, x.dtype), bias], window | {"group": groups}


@recipe("AveragePool LpPool")
@recipe("MaxPool", sensitive=True, exact=True)
def _pool(g, x):
    kernel, window = _window(g, x := g.image(x))
    own = {
        "AveragePool": {"count_include_pad": 1},
        "LpPool": {"p": 3},
        "MaxPool": {"storage_order": 1},
    }
    g.outputs = g.pick(1, 2) if g.operator == "MaxPool" else 1
    return [x], {"kernel_shape": kernel} | window | g.some(ceil_mode=1, **own[g.operator])


@recipe("Resize Upsample")
def _resize(g, x):
    x, mode = g.image(x), g.pick("nearest", "linear", "cubic")
    scales = np.array([1, 1, *(g.pick(0.5, 0.75, 1, 1.5, 2, 2, 3) for _ in x.shape[2:])], "float32")
    if g.opset < 11:
        return (
            ([x], {"mode": mode, "scales": scales.tolist()})
            if g.opset < 9
            else ([x, scales], {"mode": mode})
        )
    nothing = np.zeros(0, "float32") if g.opset < 13 else None
    sizes = ints([*x.shape[:2], *(g.between(2, 11) for _ in x.shape[2:])])
    transforms = "asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric"
    options = g.some(
        coordinate_transformation_mode=g.pick(*transforms[: 3 + (g.opset >= 19)]),
        **{"nearest_mode": g.pick("floor", "ceil", "round_prefer_ceil")}
        if mode == "nearest"
        else {"antialias": 1},
        **{"exclude_outside": 1, "cubic_coeff_a": -0.5} if mode == "cubic" else {},
    )
    return [x, nothing, *g.pick([scales], [nothing, sizes])], options | {"mode": mode}


@recipe("GridSample")
def _grid_sample(g, x):
    x, modes = g.of_rank(x, 4), ("linear", "cubic") if g.opset >= 20 else ("bilinear", "bicubic")
    grid = g.operand(g.random.uniform(-1.5, 1.5, [x.shape[0], 3, 2, 2]).astype(x.dtype))
    options = g.some(align_corners=1, padding_mode=g.pick("border", "reflection"))
    return [x, grid], options | {"mode": g.pick("nearest", *modes)}


@recipe("BatchNormalization InstanceNormalization GroupNormalization", sensitive=True)
def _channel_norm(g, x):
    x = g.image(x)
    parameters = [g.fresh(x.shape[1:2], x.dtype) for _ in range(3)]
    variance = g.operand(g.random.uniform(0.5, 2, x.shape[1]).astype(x.dtype))
    options = {"epsilon": 0.01} | (
        {"num_groups": g.pick(1, x.shape[1])} if "Group" in g.operator else {}
    )
    return [x, *([*parameters, variance] if "Batch" in g.operator else parameters[:2])], options


@recipe("LayerNormalization RMSNormalization", sensitive=True)
def _layer_norm(g, x):
    shape = g.pick(x.shape[(axis := g.axis(x.rank)) :], x.shape[-1:])
    count, g.outputs = (g.between(1, 2), g.pick(1, 3)) if "Layer" in g.operator else (1, 1)
    return [x, *(g.fresh(shape, x.dtype) for _ in range(count))], {"axis": axis, "epsilon": 0.01}


@recipe("LRN")
def _local_norm(g, x):
    return [g.of_rank(x, 4)], {"size": g.pick(1, 3, 5), "alpha": 0.5}


@recipe("QuantizeLinear DequantizeLinear", sensitive=True)
def _quantize(g, x):
    axis, dtype = g.axis(x.rank), g.pick("int8", "uint8")
    x = g.fresh(x.shape, dtype) if g.operator == "DequantizeLinear" else x
    shape, options = g.pick(([], {}), ([x.shape[axis]], {"axis": axis}))
    scale = g.random.choice([0.5, 0.02, 0.3], shape).astype("float32")
    return [x, g.operand(scale), g.fresh(shape, dtype)], options


@recipe("RNN GRU LSTM")
def _recurrent(g, x):
    x, size, direction = g.of_rank(x, 3), g.size(), g.pick("forward", "reverse", "bidirectional")
    (steps, batch, features), sides = x.shape, 1 + (direction == "bidirectional")
    width, g.outputs = (
        {"RNN": 1, "GRU": 3, "LSTM": 4}[g.operator] * size,
        2 + (g.operator == "LSTM"),
    )
    shapes = [
        [width, features],
        [width, size],
        [2 * width],
        [batch, size],
        [batch, size],
        [3 * size],
    ]
    w, r, *rest = (g.operand(g.values([sides, *each], x.dtype) / 4) for each in shapes)
    rest.insert(1, g.operand(g.random.integers(1, steps + 1, batch).astype("int32")))
    rest = [g.pick(None, each) for each in rest[: 5 if g.operator == "LSTM" else 3]]
    options = g.some(clip=0.7, linear_before_reset=1, input_forget=1)
    return [x, w, r, *rest], options | {"hidden_size": size, "direction": direction}


@recipe("Attention")
def _attention(g, x):
    batch, heads, length, width = (x := g.of_rank(x, 4)).shape
    shape = [batch, g.pick(1, heads), keys := g.size(), width]
    mask = g.pick(None, g.fresh([length, keys], x.dtype))
    return [x, g.fresh(shape, x.dtype), g.fresh(shape, x.dtype), mask], g.some(
        is_causal=1, scale=0.3
    )
