"""The operators that onnxruntime's quantizer and optimizer add to ONNX's quantized ones."""

import dataclasses
from typing import Any

from loopcast.graph.converters import recurrent
from loopcast.graph.converters.microsoft import attend
from loopcast.graph.converters.node import CONVERTERS, Node, converts, optionals
from loopcast.graph.converters.quantized import (
    FEW_BITS,
    along,
    dequantized,
    dynamic_quantize,
    integer_matmul,
    quantized,
)
from loopcast.graph.converters.values import Refusal, Value, constant, require

# Those of the float operators, where onnxruntime's are the same.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "LeakyRelu": {"alpha": 0.01},
    "Softmax": {"axis": -1},
    "ReduceMean": {"keepdims": 1},
}
_OPSET = 13


def _microsoft(names: str) -> list[str]:
    return [f"com.microsoft.{name}" for name in names.split()]


def _in_floats(node: Node, *operands: Value) -> Value:
    operator = node.operator.removeprefix("QLinear")
    attributes = _DEFAULTS.get(operator, {}) | {**node.attributes}
    opset = attributes.pop("opset", _OPSET)
    plain = dataclasses.replace(node, operator=operator, opset=opset, attributes=attributes)
    if not attributes.pop("channels_last", 0):
        result = CONVERTERS[operator](plain, *operands)
        return result[0] if isinstance(result, tuple) else result
    (x,) = operands
    result = _in_floats(plain, x.transpose(0, x.rank - 1, *range(1, x.rank - 1)))
    return result.transpose(0, *range(2, x.rank), 1)


def _dequantized_triples(operands: Any) -> list[Value]:
    require(len(operands) % 3 == 0, "each of its operands needs a scale and a zero point")
    return [dequantized(*operands[first : first + 3]) for first in range(0, len(operands), 3)]


@converts(*_microsoft("QLinearAdd QLinearMul QLinearSigmoid QLinearLeakyRelu QLinearSoftmax"))
@converts(*_microsoft("QLinearAveragePool QLinearGlobalAveragePool QLinearReduceMean"))
def _between_grids(node: Node, *operands: Any) -> Value:
    count = 2 if node.operator in ("QLinearAdd", "QLinearMul") else 1
    *inputs, scale, zero = optionals(operands, 3 * count + 2)
    result = _in_floats(node, *_dequantized_triples(inputs))
    return quantized(result, scale, zero or constant(0, inputs[0].dtype))


@converts("com.microsoft.QLinearConcat")
def _concat(node: Node, scale: Value, zero: Value, *operands: Value) -> Value:
    return quantized(_in_floats(node, *_dequantized_triples(operands)), scale, zero)


@converts("com.microsoft.QLinearWhere")
def _where(node: Node, condition: Value, *operands: Value) -> Value:
    *inputs, scale, zero = operands
    return quantized(_in_floats(node, condition, *_dequantized_triples(inputs)), scale, zero)


@converts("com.microsoft.QGemm")
def _gemm(node: Node, *operands: Any) -> Value:
    """With no scale for its result, that is float32."""
    a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero = optionals(operands, 9)
    a, b = (x.transpose(1, 0) if node.get(key) else x for x, key in ((a, "transA"), (b, "transB")))
    sums = integer_matmul(node, a, b, a_zero, b_zero)
    sums = (sums + bias if bias else sums).astype("float32")
    factor = along(a_scale, -2, sums) * node.get("alpha", 1.0) * along(b_scale, -1, sums)
    if not scale:
        return sums * factor
    steps = sums * (factor / scale.reshape())
    return quantized(steps, constant(1, "float32"), zero or constant(0, a.dtype))


@converts("com.microsoft.MatMulIntegerToFloat")
def _product_in_floats(
    node: Node, a: Value, b: Value, a_scale: Value, b_scale: Value, *optional: Any
) -> Value:
    a_zero, b_zero, bias = optionals(optional, 3)
    sums = integer_matmul(node, a, b, a_zero, b_zero).astype("float32")
    result = sums * (along(a_scale.widened(), -1, sums) * along(b_scale.widened(), -1, sums))
    return (result + bias.widened() if bias else result).astype(a_scale.dtype)


@converts("com.microsoft.DynamicQuantizeMatMul")
def _dynamic_product(node: Node, a: Value, b: Value, b_scale: Value, *optional: Any) -> Value:
    a, a_scale, a_zero = dynamic_quantize(node, a)
    return _product_in_floats(node, a, b, a_scale, b_scale, a_zero, *optional)


@converts("com.microsoft.QAttention")
def _attention(node: Node, x: Value, weight: Value, bias: Value, *operands: Any) -> Value:
    scale, weight_scale, mask, zero, weight_zero, past = optionals(operands, 6)
    mixed = _product_in_floats(node, x, weight, scale, weight_scale, zero, weight_zero, bias)
    return attend(node, mixed, mask, past)


@converts("com.microsoft.QEmbedLayerNormalization")
def _embed_norm(node: Node, tokens: Value, segments: Value | None, *operands: Any) -> Any:
    """It has three tables, a scale and a shift; a mask; and then their scales and zero points."""
    triples = zip(operands[:5], operands[6:11], operands[11:], strict=True)
    floats = [each[0] and dequantized(*each) for each in triples]
    embed = CONVERTERS["com.microsoft.EmbedLayerNormalization"]
    return embed(node, tokens, segments, *floats, operands[5])


@converts("com.microsoft.DynamicQuantizeLSTM")
def _lstm(node: Node, x: Value, weights: Value, recurrence: Value, *operands: Any) -> Any:
    """Its matrices are transposed. The state is quantized anew in each step."""
    *optional, scale, zero, recurrent_scale, recurrent_zero = operands

    def product(rows: Value, matrix: Value, direction: int, is_recurrent: bool) -> Value:
        grid = (recurrent_scale, recurrent_zero) if is_recurrent else (scale, zero)
        own = (each.slice(0, direction, direction + 1).reshape(-1) for each in grid)
        return _dynamic_product(node, rows, matrix, *own)

    attributes = {"input_forget": 0, **node.attributes}
    plain = dataclasses.replace(node, operator="LSTM", attributes=attributes)
    matrices = (each.transpose(0, 2, 1) for each in (weights, recurrence))
    return recurrent.layer(plain, product, x, *matrices, *optional)


@converts(*_microsoft("MatMulNBits MatMulBnb4 MatMulFpQ4 GatherBlockQuantized"))
def _few_bits(node: Node, *operands: Any) -> Value:
    if node.get("bits", 4) < 8:
        raise Refusal(FEW_BITS)
    raise Refusal("weights in blocks are not supported; quantize the model by tensor or by channel")
