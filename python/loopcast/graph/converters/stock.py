"""The operators that TVM's own converters get right."""

import dataclasses
from typing import Any

from tvm import relax
from tvm.relax.frontend.onnx import onnx_frontend

from loopcast.graph.converters.node import Node, converts, in_float32
from loopcast.graph.converters.values import Value, Varying, builder, operator_result

_RIGHT = """
Abs Add And BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Ceil Cos Erf Exp Floor Greater
GreaterOrEqual LeakyRelu Less LessOrEqual Log Mul Neg Or Reciprocal Round Sigmoid Sin Softsign Sqrt
Sub Tanh Transpose Trilu Where Xor com.microsoft.BiasGelu com.microsoft.FastGelu
com.microsoft.Gelu com.microsoft.MatMulInteger16
"""
_RIGHT_IF_WIDE = "Acos Acosh Asin Asinh Atan Atanh Cosh Gelu IsNaN Sinh Softplus Tan"
# Ours need every size. These of TVM's take over where one is only known at run time.
_FOR_VARYING_SIZES = "Cast Flatten NonZero Range Reshape Shape Slice Squeeze Tile Unsqueeze"

_TABLE = onnx_frontend._get_convert_map()


def _tensor(result: Any) -> Value:
    result = builder().normalize(result)
    if isinstance(result.ty, relax.ShapeType):
        result = relax.op.shape_to_tensor(result)
    return operator_result(result)


@converts(*_RIGHT.split())
def convert(node: Node, *operands: Value | None) -> tuple[Value, ...]:
    attributes = {k: v.encode() if isinstance(v, str) else v for k, v in node.attributes.items()}
    attributes["tvm_custom"] = {"name": "", "num_outputs": len(node.wanted)}
    inputs = onnx_frontend.onnx_input(each and each.expr for each in operands)
    converter = _TABLE[node.operator].get_converter(node.opset)
    result = converter(builder(), inputs, attributes, [{}, {}])
    return tuple(map(_tensor, result.fields if isinstance(result, relax.Tuple) else [result]))


converts(*_RIGHT_IF_WIDE.split())(in_float32(convert))


def convert_as(operator: str, node: Node, *operands: Value, **attributes: Any) -> Value:
    """Another operator, as a step of the node's."""
    step = dataclasses.replace(node, operator=operator, attributes=attributes)
    return convert(step, *operands)[0]


def convert_varying(reason: Varying, node: Node, *operands: Value | None) -> tuple[Value, ...]:
    """If TVM's converter cannot take over, the reason why ours could not is the one to give."""
    if node.operator not in _FOR_VARYING_SIZES.split():
        raise reason
    try:
        return convert(node, *operands)
    except Exception as error:  # TVM raises any kind.
        raise reason from error


@converts("Unique")
def _unique(node: Node, x: Value) -> tuple[Value, ...]:
    return convert(node, x if "axis" in node.attributes else x.reshape(-1))
