"""Writes a small image classifier with random weights as net.onnx, and an input as image.bin."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper, parser

GRAPH = """
<ir_version: 8, opset_import: ["": 17]>
classifier (float[1, 3, 64, 64] image) => (float[1, 10] scores) {
    edges = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (image, first)
    positive = Relu(edges)
    shapes = Conv <pads = [1, 1, 1, 1]> (positive, second)
    means = GlobalAveragePool(shapes)
    features = Flatten(means)
    scores = MatMul(features, last)
}
"""
WEIGHTS = {"first": (32, 3, 3, 3), "second": (64, 32, 3, 3), "last": (64, 10)}


def main() -> None:
    model, random = parser.parse_model(GRAPH), np.random.default_rng(0)
    for name, shape in WEIGHTS.items():
        values = random.standard_normal(shape, "float32") / 8
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    onnx.save(model, "net.onnx")
    image = random.standard_normal((1, 3, 64, 64), "float32")
    image.tofile("image.bin")
    (scores,) = onnxruntime.InferenceSession("net.onnx").run(None, {"image": image})
    print(f"onnxruntime's best score is at {scores.argmax()}, with {scores.max():g}.")


if __name__ == "__main__":
    main()
