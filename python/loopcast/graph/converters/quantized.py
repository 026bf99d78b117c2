"""Quantizing, and products of quantized integers."""

import numpy as np

from loopcast.graph.converters.node import Node, converts, dtype_of
from loopcast.graph.converters.products import convolve, matmul
from loopcast.graph.converters.values import (
    COMPUTED,
    INTEGERS,
    Value,
    constant,
    emit,
    require,
    where,
)


def _spread(node: Node, parameter: Value, x: Value) -> Value:
    """A scale or a zero point, for the tensor, for each place on an axis or for each block."""
    if parameter.size == 1:
        return parameter.reshape()
    axis = x.axis(node.get("axis", 1))
    if not (block := node.get("block_size")):
        return parameter.along(axis, x.rank)
    return emit("repeat", parameter, block, axis).slice(axis, 0, x.shape[axis])


def _rounded(x: Value, zero: Value | None, dtype: str) -> Value:
    require(dtype in INTEGERS, f"quantizing to {dtype} is not supported")
    x = emit("round", x.widened())
    x = x + zero.astype(x.dtype) if zero else x
    # Unlike a maximum, this also gives a NaN a value.
    x = where(x > np.iinfo(dtype).min, x, np.iinfo(dtype).min)
    return x.at_most(np.iinfo(dtype).max).astype(dtype)


@converts("QuantizeLinear", "com.microsoft.QuantizeLinear")
def _quantize(node: Node, x: Value, scale: Value, zero: Value | None = None) -> Value:
    dtype = zero.dtype if zero else dtype_of(node.get("output_dtype") or 2)
    require(dtype in INTEGERS, f"quantizing to {dtype} is not supported")
    precision = dtype_of(node["precision"]) if node.get("precision") else scale.dtype
    precision = precision if "float" in precision and precision in COMPUTED else "float32"
    quotient = x.astype(precision) / _spread(node, scale.astype(precision), x)
    return _rounded(quotient, zero and _spread(node, zero, x), dtype)


@converts("DequantizeLinear", "com.microsoft.DequantizeLinear")
def _dequantize(node: Node, x: Value, scale: Value, zero: Value | None = None) -> Value:
    """Only a constant can have a type of fewer than 8 bits, or be a float of 8."""
    dtype = dtype_of(node["output_dtype"]) if node.get("output_dtype") else scale.dtype
    if x.dtype not in COMPUTED:
        wide = "float32" if x.is_float else "int8"
        x, zero = x.astype(wide), zero and zero.astype(wide)
    scale, zero = scale.astype("float32"), zero or constant(0, x.dtype)
    if x.dtype in ("int8", "uint8") and x.rank and not node.get("block_size"):
        axis = x.axis(node.get("axis", 1)) if scale.size > 1 else 0
        scale, zero = (each.reshape() if each.size == 1 else each for each in (scale, zero))
        return emit("dequantize", x, scale, zero, axis, "float32").astype(dtype)
    exact = "float32" if x.is_float else "int32"
    steps = x.astype(exact) - _spread(node, zero.astype(exact), x)
    return (steps.astype("float32") * _spread(node, scale, x)).astype(dtype)


@converts("DynamicQuantizeLinear")
def _dynamic_quantize(node: Node, x: Value) -> tuple[Value, Value, Value]:
    """An empty range has the scale 1, as in onnxruntime."""
    low, high = emit("min", x).at_most(0), emit("max", x).at_least(0)
    scale = where(high.equals(low), 1, (high - low) / 255)
    zero = _rounded(0 - low / scale, None, "uint8")
    return _rounded(x / scale, zero, "uint8"), scale, zero


def _along(parameter: Value, axis: int, x: Value) -> Value:
    """A vector goes along the axis. Any other shape broadcasts as it is."""
    if parameter.size == 1:
        return parameter.reshape()
    return parameter.along(axis % x.rank, x.rank) if parameter.rank == 1 else parameter


def _centred(x: Value, zero: Value | None, axis: int) -> Value:
    require(x.dtype in INTEGERS, f"tensors of type {x.dtype} are not supported")
    wide = x.astype("int32")
    return wide - _along(zero.astype("int32"), axis, x) if zero else wide


@converts("MatMulInteger")
def _integer_matmul(
    node: Node, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    return matmul(_centred(a, a_zero, -2), _centred(b, b_zero, -1))


@converts("ConvInteger")
def _integer_conv(
    node: Node, x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None
) -> Value:
    return convolve(node, _centred(x, x_zero, 1), _centred(w, w_zero, 0))


@converts("QLinearMatMul", "QLinearConv")
def _requantized_product(node: Node, *operands: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero, *bias = operands
    if node.operator == "QLinearConv":
        sums, rows, columns = _integer_conv(node, a, b, a_zero, b_zero), 0, 1
        sums = sums + bias[0].along(1, sums.rank) if any(bias) else sums
    else:
        sums, rows, columns = _integer_matmul(node, a, b, a_zero, b_zero), -2, -1
    factor = _along(a_scale.widened(), rows, sums) * _along(b_scale.widened(), columns, sums)
    scaled = sums.astype("float32") * (factor / _along(scale.widened(), rows, sums))
    return _rounded(scaled, _along(zero, rows, sums), zero.dtype)
