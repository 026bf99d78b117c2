"""Small ONNX models, and onnxruntime's results for them."""

import numpy as np
import onnx
import onnxruntime
import tvm
from onnx import TensorProto, helper, numpy_helper
from tvm import relax


class Graph:
    def __init__(self, seed=0):
        self.nodes, self.weights, self.inputs = [], [], []
        self.random = np.random.default_rng(seed)

    def input(self, name, shape, kind=TensorProto.FLOAT):
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def constant(self, values, dtype="float32"):
        self.weights.append(
            numpy_helper.from_array(np.array(values, dtype), f"w{len(self.weights)}")
        )
        return self.weights[-1].name

    def weight(self, *shape, low=-0.5):
        return self.constant(self.random.uniform(low, low + 1, shape))

    def __call__(self, operator, *inputs, **attributes):
        self.nodes.append(helper.make_node(operator, inputs, [f"n{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def batch_norm(self, x, width):
        statistics = [self.weight(width) for _ in range(3)]
        return self("BatchNormalization", x, *statistics, self.weight(width, low=0.5))

    def spelled_layer_norm(self, x, width):
        centred = self("Sub", x, self("ReduceMean", x, axes=[-1]))
        variance = self("ReduceMean", self("Pow", centred, self.constant(2)), axes=[-1])
        x = self("Div", centred, self("Sqrt", self("Add", variance, self.constant(1e-5))))
        return self("Add", self.weight(width), self("Mul", x, self.weight(width)))

    def save(self, path, *outputs, opset=13):
        ends = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "small", self.inputs, ends, self.weights)
        opsets = [helper.make_opsetid("", opset)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
        return path


def image_model(path):
    graph = Graph()
    x = graph.input("image.1", [1, 3, 12, 12])
    x = graph.batch_norm(
        graph("Conv", x, graph.weight(20, 3, 3, 3), graph.weight(20), pads=[1] * 4), 20
    )
    x = graph("Clip", x, graph.constant(0), graph.constant(6))
    y = graph.batch_norm(graph("Conv", x, graph.weight(20, 1, 3, 3), pads=[1] * 4, group=20), 20)
    x = graph("MaxPool", graph("Add", x, y), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = graph("Flatten", graph("GlobalAveragePool", x))
    return graph.save(path, graph("Gemm", x, graph.weight(7, 20), graph.weight(7), transB=1))


def named_model(path, names):
    """A product with its bias, a softmax down the columns, and the same product again.

    Along the rows, the three would be one attention. `names` are the nodes'.
    """
    graph = Graph()
    x = graph.input("x", [16, 32])
    for _ in range(2):
        x = graph("Add", graph("MatMul", x, graph.weight(32, 32)), graph.weight(32))
        x = graph("Softmax", x, axis=0) if len(graph.nodes) == 2 else x
    for node, name in zip(graph.nodes, names, strict=True):
        node.name = name
    return graph.save(path, x)


def text_model(path):
    """Its sizes are free, and it has two outputs."""
    graph = Graph()
    ids, mask = (graph.input(n, ["batch", "tokens"], TensorProto.INT64) for n in ("ids", "mask"))
    x = graph.spelled_layer_norm(graph("Gather", graph.weight(50, 32), ids), 32)
    y = graph("MatMul", x, graph.weight(32, 24))
    y = graph("Mul", y, graph("Erf", graph("Div", y, graph.constant(1.4142))))
    kept = graph("Unsqueeze", graph("Cast", mask, to=1), graph.constant([2], "int64"))
    return graph.save(path, graph("Softmax", graph("Mul", y, kept), axis=-1), x)


def product_model(path, seed=0, name="x", width=64):
    graph = Graph(seed)
    x = graph("MatMul", graph.input(name, [24, width]), graph.weight(width, width))
    x = graph("MatMul", graph("Relu", x), graph.weight(width, width))
    return graph.save(path, graph("Relu", x))


def run_library(library, *arrays):
    if not isinstance(library, tvm.runtime.Executable):
        library = tvm.runtime.load_module(str(library))
    result = relax.VirtualMachine(library, tvm.cpu())["main"](*map(tvm.runtime.tensor, arrays))
    return [each.numpy() for each in ([result] if hasattr(result, "numpy") else result)]


def assert_matches_onnxruntime(library, model, feed):
    expected = onnxruntime.InferenceSession(str(model)).run(None, feed)
    for actual, wanted in zip(run_library(library, *feed.values()), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=1e-5 * abs(wanted).max())


def floats(*shape):
    return np.random.default_rng(5).standard_normal(shape, "float32")
