"""Small ONNX models that TVM's own importer gets wrong or refuses. onnxruntime has their values.

CASES maps a name to a function that gives (model, feeds).
"""

import numpy as np
from onnx import helper, numpy_helper, shape_inference

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def noise(*shape, dtype="float32", low=-1.0, high=1.0, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape).astype(dtype)


def ints(*values):
    return np.array(values, "int64")


def floats(*values):
    return np.array(values, "float32")


class Graph:
    """g.Op(operands, attributes) adds a node. An array is a constant, and None is left out."""

    def __init__(self, opset, prefix=""):
        self.opset, self.prefix, self.nodes, self.weights, self.feeds = opset, prefix, [], [], {}

    def input(self, values):
        self.feeds[name := f"x{len(self.feeds)}"] = values
        return name

    def _name(self, operand):
        if operand is None or isinstance(operand, str):
            return operand or ""
        self.weights.append(
            numpy_helper.from_array(np.asarray(operand), f"{self.prefix}w{len(self.weights)}")
        )
        return self.weights[-1].name

    def __getattr__(self, operator):
        def add(*operands, results=1, **attributes):
            names = [f"{self.prefix}v{len(self.nodes)}_{n}" for n in range(results)]
            operands = [*map(self._name, operands)]
            self.nodes.append(helper.make_node(operator, operands, names, **attributes))
            return names if results > 1 else names[0]

        return add

    def done(self, *outputs):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
            for name, v in self.feeds.items()
        ]
        outputs = [*map(helper.make_empty_tensor_value_info, outputs)]
        graph = helper.make_graph(self.nodes, "case", inputs, outputs, self.weights)
        domains = {"": self.opset} | {each.domain: 1 for each in self.nodes if each.domain}
        opsets = [helper.make_opsetid(*each) for each in domains.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        return shape_inference.infer_shapes(model), self.feeds


def subgraph(g, inputs, *outputs):
    """Of the nodes that `g` has got. Its weights stay with it."""
    ends = ([*map(helper.make_empty_tensor_value_info, each)] for each in (inputs, outputs))
    return helper.make_graph(g.nodes, "inner", *ends, g.weights)


def single(opset, operator, x, *constants, **attributes):
    g = Graph(opset)
    outputs = getattr(g, operator)(g.input(x), *constants, **attributes)
    return g.done(*([outputs] if isinstance(outputs, str) else outputs))


@case
def resize_fractional_scale():
    """Bilinear Resize by 1.5 of odd sizes, where output over input is not the given scale."""
    return single(13, "Resize", noise(1, 2, 7, 9), None, floats(1, 1, 1.5, 1.5), mode="linear")


@case
def resize_11_empty_scales():
    """Resize at opset 11 to given sizes, with the empty roi and scales which that opset needs."""
    sizes = ints(1, 2, 12, 10)
    return single(11, "Resize", noise(1, 2, 6, 5), floats(), floats(), sizes, mode="linear")


@case
def upsample_7_nearest():
    """Upsample at opset 7, doubling by the nearest pixel."""
    return single(7, "Upsample", noise(1, 2, 5, 4), scales=[1.0, 1.0, 2.0, 2.0], mode="nearest")


@case
def resize_antialias():
    """Bilinear Resize to a quarter, with the antialiasing filter."""
    x, sizes = noise(1, 3, 16, 16), ints(1, 3, 4, 4)
    return single(18, "Resize", x, None, None, sizes, mode="linear", antialias=1)


@case
def conv_transpose_output_shape():
    """ConvTranspose whose padding follows from its output_shape."""
    x, w = noise(1, 4, 5, 5), noise(4, 3, 4, 4)
    return single(13, "ConvTranspose", x, w, strides=[2, 2], output_shape=[10, 10])


@case
def max_pool_indices():
    """MaxPool with its second output, as an encoder keeps for MaxUnpool."""
    return single(13, "MaxPool", noise(1, 2, 6, 6), kernel_shape=[2, 2], strides=[2, 2], results=2)


@case
def half_softmax_vocabulary():
    """Softmax in float16 over 32,000 classes, as in a language model's last layer."""
    return single(13, "Softmax", noise(1, 32000, dtype="float16", low=-4, high=4), axis=-1)


@case
def lstm():
    """One forward LSTM layer."""
    return single(14, "LSTM", noise(5, 1, 6), noise(1, 16, 6), noise(1, 16, 4), hidden_size=4)


@case
def layer_norm_statistics():
    """LayerNormalization with its outputs Mean and InvStdDev."""
    return single(17, "LayerNormalization", noise(3, 8), noise(8), noise(8, seed=1), results=3)


@case
def is_inf_one_sign():
    """IsInf of minus infinity alone, as in a test of an attention mask."""
    return single(13, "IsInf", floats(np.inf, -np.inf, 0, 2), detect_positive=0)


@case
def dynamic_quantize_zeros():
    """DynamicQuantizeLinear of all zeros, whose range is empty."""
    return single(13, "DynamicQuantizeLinear", np.zeros((2, 8), "float32"), results=3)


@case
def constant_value_float():
    """A Constant given by value_float and value_ints, as newer exporters write."""
    g = Graph(18)
    y = g.Mul(g.input(noise(4, 6)), g.Constant(value_float=0.5))
    return g.done(g.Reshape(y, g.Constant(value_ints=[2, 12])))


@case
def attention_23():
    """The standard Attention operator, causal."""
    g = Graph(23)
    return g.done(g.Attention(*(g.input(noise(1, 2, 6, 8, seed=n)) for n in range(3)), is_causal=1))


@case
def power_of_integer_exponent():
    """Pow of floats with an int64 exponent."""
    return single(15, "Pow", noise(3, 4), np.int64(2))


@case
def layer_norm_broadcast_scale():
    """LayerNormalization over two axes, with a scale that has only the last."""
    return single(17, "LayerNormalization", noise(2, 8, 8), noise(8), axis=1)


@case
def clip_nan():
    """Clip of a NaN, which stays one."""
    return single(13, "Clip", floats(np.nan, 1, -1, 7), np.float32(0), np.float32(6))


@case
def sign_of_quotient():
    """Sign(x / 41 - 1) at 41 is 0; a product with the reciprocal misses it."""
    g = Graph(13)
    return g.done(g.Sign(g.Sub(g.Div(g.input(floats(41, 1)), np.float32(41)), np.float32(1))))


@case
def batch_norm_of_constant():
    """BatchNormalization at opset 11 of a constant, with a momentum, which inference ignores."""
    g, one = Graph(11), np.ones(2, "float32")
    y = g.BatchNormalization(noise(1, 2, 3, 3) * 5 + 3, one, one * 0, one * 0, one, momentum=0.9)
    return g.done(g.Add(g.input(noise(1, 2, 3, 3)), y))


@case
def empty_past():
    """A decoder's first step, whose cache has length 0."""
    g = Graph(13)
    return g.done(g.Concat(g.input(noise(1, 2, 0, 4)), g.input(noise(1, 2, 3, 4)), axis=2))
