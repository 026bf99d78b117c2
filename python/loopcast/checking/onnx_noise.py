"""A copy of an ONNX graph whose arithmetic is perturbed, differently on each run."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from loopcast.checking.noise import ELEMENTWISE, LARGEST_EXACT, Shape, summing
from loopcast.checking.onnx_graph import OnnxGraph
from loopcast.graph.onnx_file import opset_of

# They move or pick values, and round nothing.
_EXACT = """
Abs ArgMax ArgMin Ceil Clip Compress Concat ConcatFromSequence DepthToSpace Dropout Equal Expand
Flatten Floor Gather GatherElements GatherND GlobalMaxPool Greater GreaterOrEqual Hardmax Identity
If IsInf IsNaN Less LessOrEqual Max MaxPool MaxUnpool Min Neg NonZero OneHot Pad ReduceMax ReduceMin
Relu Reshape Round SequenceAt Sign Slice SpaceToDepth Split Squeeze ThresholdedRelu Tile TopK
Transpose Trilu Unique Unsqueeze Where
"""
# Any other operator is taken to sum.
_ELEMENTWISE = """
Acos Acosh Add Asin Asinh Atan Atanh Cos Cosh DequantizeLinear Div Elu Erf Exp HardSigmoid LeakyRelu
Log Mod Mul Pow PRelu Reciprocal Selu Sigmoid Sin Sinh Sqrt Sub Tan Tanh
"""
_QUANTIZED = ("QLinear", "QGemm")
# From this opset on, onnxruntime has no RandomUniformLike.
_FIRST_WITHOUT_RANDOM = 22


class _Perturber:
    def __init__(self, graph: OnnxGraph, opset: int) -> None:
        self._graph, self._opset = graph, opset
        self.nodes: list[onnx.NodeProto] = []

    def fresh_name(self) -> str:
        return f"loopcast.noise.{len(self.nodes)}"

    def _add(self, operator: str, *operands: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, operands, [self.fresh_name()], **attributes))
        return self.nodes[-1].output[0]

    def _constant(self, value: float, dtype: str) -> str:
        return self._add("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def dtype(self, value: str) -> str | None:
        """None unless it is a float."""
        port = self._graph.values.get(value)
        return port.dtype if port and port.dtype in ELEMENTWISE else None

    def shape(self, value: str) -> Shape:
        shape = self._graph.values[value].shape if value in self._graph.values else None
        return None if shape is None else [n if isinstance(n, int) else str(n) for n in shape]

    def _noise_like(self, x: str, amplitude: float) -> str:
        add, seed = self._add, len(self.nodes) * 7919 % 2**24
        if self._opset < _FIRST_WITHOUT_RANDOM:
            return add("RandomUniformLike", x, low=-amplitude, high=amplitude, seed=float(seed))
        # A dropout's mask gives random signs. This size has the uniform noise's variance.
        size = amplitude / 3**0.5
        kept = add(
            "Dropout", x, self._constant(0.5, "float32"), self._constant(1, "bool"), seed=seed
        )
        self.nodes[-1].output.append(mask := f"{kept}.mask")
        return add("Where", mask, *(self._constant(each, "float32") for each in (size, -size)))

    def noisy(self, value: str, dtype: str, amplitude: float) -> str:
        add, wide = self._add, "float64" if dtype == "float64" else "float32"
        own, kind = (helper.np_dtype_to_tensor_dtype(np.dtype(each)) for each in (dtype, wide))
        x = add("Cast", value, to=TensorProto.FLOAT)
        is_large = add("Greater", add("Abs", x), self._constant(LARGEST_EXACT, "float32"))
        is_rounded = add("Cast", add("Or", add("Less", add("Floor", x), x), is_large), to=kind)
        noise = add("Cast", self._noise_like(x, amplitude), to=kind)
        factor = add("Add", add("Mul", noise, is_rounded), self._constant(1, wide))
        return add("Cast", add("Mul", add("Cast", value, to=kind), factor), to=own)


def perturbed_model(graph: OnnxGraph) -> onnx.ModelProto:
    """Only what depends on the inputs' values gets noise, so computed sizes stay as they are."""
    model = graph.model()
    perturber = _Perturber(graph, opset_of(model))
    exact, elementwise = set(_EXACT.split()), set(_ELEMENTWISE.split())
    varying = {port.name for port in graph.inputs}
    for node, original in zip(graph.nodes, model.graph.node, strict=True):
        copy = onnx.NodeProto()
        copy.CopyFrom(original)
        if not varying.isdisjoint(node.operands) and node.operator not in ("Shape", "Size"):
            varying.update(node.results)
        result = copy.output[0] if copy.output else ""
        dtype, is_cast = perturber.dtype(result), node.operator in ("Cast", "CastLike")
        # onnxruntime leaves out a cast to a narrow type if it widens the result again.
        is_exact = dtype not in ("float16", "bfloat16") if is_cast else node.operator in exact
        if is_exact or result not in varying:
            perturber.nodes.append(copy)
            continue
        # These compute in floats between bytes, so only their scales can carry the noise.
        for place, name in enumerate(copy.input if node.operator.startswith(_QUANTIZED) else ()):
            if perturber.dtype(name) == "float32":
                copy.input[place] = perturber.noisy(name, "float32", ELEMENTWISE["float32"])
        sums = not is_cast and node.operator not in elementwise
        shapes = [perturber.shape(each) for each in (result, *node.operands[:2]) if each]
        # Noise on its terms shows what a sum loses by cancelling.
        if sums and (operand := perturber.dtype(copy.input[0])) and copy.input[0] in varying:
            amplitude = summing(node.operator, operand, shapes)
            copy.input[0] = perturber.noisy(copy.input[0], operand, amplitude)
        if dtype:
            copy.output[0] = perturber.fresh_name()
        perturber.nodes.append(copy)
        if dtype:
            amplitude = summing(node.operator, dtype, shapes) if sums else ELEMENTWISE[dtype]
            perturber.noisy(copy.output[0], dtype, amplitude)
            perturber.nodes[-1].output[0] = result
    del model.graph.node[:]
    model.graph.node.extend(perturber.nodes)
    return model
