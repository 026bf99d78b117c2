"""The networks that whole-model tuning is measured on, as ONNX files."""

import hashlib
import subprocess
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from loopcast.base.files import replacing

NETWORKS = ["resnet18", "mobilenet_v2", "minilm"]
# The generated files, and stock's runs on them, last until a script that makes them changes.
_SCRIPTS = [Path(__file__).with_stem(name) for name in ("networks", "stock_model", "relief")]
_VERSION = hashlib.sha256(b"".join(each.read_bytes() for each in _SCRIPTS)).hexdigest()[:12]
FOLDER = Path(__file__).resolve().parent.parent / "runs" / "networks" / _VERSION
SHAPES = {
    "minilm": dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), (1, 128)),
    "whisper_encoder": {"input_features": (1, 80, 3000)},
}
_PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "whisper_encoder": ("Xenova/whisper-tiny", "onnx/encoder_model.onnx"),
}


class _Graph:
    """With random weights that keep the activations' size, and batch norms left unfolded."""

    def __init__(self) -> None:
        self.nodes, self.weights = [], []
        self.random = np.random.default_rng(0)

    def constant(self, values) -> str:
        name = f"weight{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(values, "float32"), name))
        return name

    def add(self, operator: str, *inputs: str, **attributes) -> str:
        name = f"{operator.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def convolution(self, x, inner, outer, kernel, stride=1, groups=1) -> str:
        shape = (outer, inner // groups, kernel, kernel)
        weight = self.random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        window = {"strides": [stride] * 2, "pads": [kernel // 2] * 4, "kernel_shape": [kernel] * 2}
        x = self.add("Conv", x, self.constant(weight), group=groups, **window)
        ranges = [(1, 1.5), (-0.2, 0.2), (-0.2, 0.2), (0.8, 1.2)]
        statistics = [self.constant(self.random.uniform(*each, outer)) for each in ranges]
        return self.add("BatchNormalization", x, *statistics)

    def classify(self, x: str, width: int) -> onnx.ModelProto:
        x = self.add("Flatten", self.add("GlobalAveragePool", x))
        weight = self.constant(self.random.normal(0, width**-0.5, (1000, width)))
        x = self.add("Gemm", x, weight, self.constant(self.random.normal(0, 0.1, 1000)), transB=1)
        return self.model({"image": (1, 3, 224, 224)}, {x: (1, 1000)})

    def model(self, inputs: dict, outputs: dict) -> onnx.ModelProto:
        """Both give shapes by name."""
        ends = [
            [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, s) for n, s in each.items()]
            for each in (inputs, outputs)
        ]
        graph = helper.make_graph(self.nodes, "network", *ends, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def resnet18() -> onnx.ModelProto:
    graph = _Graph()
    x = graph.add("Relu", graph.convolution("image", 3, 64, 7, 2))
    x, width = graph.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 64
    for outer in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = outer // width
        y = graph.add("Relu", graph.convolution(x, width, outer, 3, stride))
        y = graph.convolution(y, outer, outer, 3)
        x = x if stride == 1 else graph.convolution(x, width, outer, 1, stride)
        x, width = graph.add("Relu", graph.add("Add", y, x)), outer
    return graph.classify(x, width)


def resnet50() -> onnx.ModelProto:
    graph = _Graph()
    x = graph.add("Relu", graph.convolution("image", 3, 64, 7, 2))
    x, width = graph.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 64
    for inner, repeats, first_stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
        for stride in [first_stride] + [1] * (repeats - 1):
            y = graph.add("Relu", graph.convolution(x, width, inner, 1))
            y = graph.add("Relu", graph.convolution(y, inner, inner, 3, stride))
            y = graph.convolution(y, inner, outer := 4 * inner, 1)
            x = x if width == outer else graph.convolution(x, width, outer, 1, stride)
            x, width = graph.add("Relu", graph.add("Add", y, x)), outer
    return graph.classify(x, width)


def unet() -> onnx.ModelProto:
    """Four levels, from 32 channels at 128 x 128."""
    graph = _Graph()

    def block(x: str, inner: int, outer: int) -> str:
        x = graph.add("Relu", graph.convolution(x, inner, outer, 3))
        return graph.add("Relu", graph.convolution(x, outer, outer, 3))

    x, skipped = block("image", 3, 32), {}
    for width in (32, 64, 128):
        skipped[width] = x
        x = block(graph.add("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), width, 2 * width)
    for width in (128, 64, 32):
        weight = graph.random.normal(0, (2 * width) ** -0.5, (2 * width, width, 2, 2))
        constants = map(graph.constant, (weight, graph.random.normal(0, 0.1, width)))
        x = graph.add("ConvTranspose", x, *constants, kernel_shape=[2, 2], strides=[2, 2])
        x = block(graph.add("Concat", skipped[width], x, axis=1), 2 * width, width)
    x = graph.convolution(x, 32, 2, 1)
    return graph.model({"image": (1, 3, 128, 128)}, {x: (1, 2, 128, 128)})


def mobilenet_v2() -> onnx.ModelProto:
    graph = _Graph()

    def layer(*arguments) -> str:
        x = graph.convolution(*arguments)
        return graph.add("Clip", x, graph.constant(0), graph.constant(6))

    x, width = layer("image", 3, 32, 3, 2), 32
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1)]
    for growth, outer, repeats, first_stride in [*stages, (6, 160, 3, 2), (6, 320, 1, 1)]:
        for stride in [first_stride] + [1] * (repeats - 1):
            wide = growth * width
            y = layer(x, width, wide, 1) if growth > 1 else x
            y = graph.convolution(layer(y, wide, wide, 3, stride, wide), wide, outer, 1)
            x, width = graph.add("Add", x, y) if (stride, width) == (1, outer) else y, outer
    return graph.classify(layer(x, width, 1280, 1), 1280)


def _products(width: int, layers: int) -> onnx.ModelProto:
    graph, x = _Graph(), "x"
    for _ in range(layers):
        weight = graph.random.standard_normal((width, width), "float32")
        weight *= (2 / width) ** 0.5
        x = graph.add("Relu", graph.add("MatMul", x, graph.constant(weight)))
    return graph.model({"x": (8, width)}, {x: (8, width)})


_GENERATED = {
    "resnet18": resnet18,
    "resnet50": resnet50,
    "mobilenet_v2": mobilenet_v2,
    "unet": unet,
    # Each has 500 MB of weights.
    "many_layers": lambda: _products(1024, 120),
    "one_matrix": lambda: _products(11200, 1),
}


def network_file(name: str, python_with_torch: str | None = None) -> Path:
    if name == "dinov2":
        if not (path := FOLDER.with_name("dinov2.onnx")).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            script = Path(__file__).with_name("dinov2_export.py")
            subprocess.run([python_with_torch, script, path], check=True)
        return path
    if name in _PUBLISHED:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(*_PUBLISHED[name]))
    path = FOLDER / f"{name}.onnx"
    if not path.exists():
        with replacing(path) as partial:
            partial.write_bytes(_GENERATED[name]().SerializeToString())
    return path


def shape_options(name: str) -> list[str]:
    """For `loopcast tune`."""
    shapes = SHAPES.get(name, {}).items()
    return [f"--shape={key}={'x'.join(map(str, shape))}" for key, shape in shapes]
