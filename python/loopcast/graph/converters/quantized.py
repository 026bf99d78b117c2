"""Quantizing, and products of quantized integers."""

import functools
import re

import numpy as np
from tvm import tirx

from loopcast.graph.converters.node import Node, converts, dtype_of
from loopcast.graph.converters.products import convolve, matmul
from loopcast.graph.converters.values import (
    COMPUTED,
    INTEGERS,
    Value,
    constant,
    emit,
    pointwise,
    require,
    where,
)

BYTES = ("int8", "uint8")
FEW_BITS = "weights of under 8 bits are not supported; quantize the model to 8 bits"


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


def _by_axis(operator: str, x: Value, scale: Value, zero: Value, axis: int, dtype: str) -> Value:
    """Relax's own operator, which graph/quantized knows. Both parameters may be vectors."""
    axis = x.axis(axis) if max(scale.size, zero.size) > 1 else 0
    scale, zero = (each.reshape() if each.size == 1 else each for each in (scale, zero))
    if not x.rank:
        return _by_axis(operator, x.reshape(1), scale, zero, 0, dtype).reshape()
    return emit(operator, x, scale, zero, axis, dtype)


def quantized(x: Value, scale: Value, zero: Value, axis: int = -1) -> Value:
    """To bytes."""
    return _by_axis("quantize", x.widened(), scale.widened(), zero, axis, zero.dtype)


def dequantized(x: Value, scale: Value, zero: Value | None, axis: int = -1) -> Value:
    """From bytes, to float32."""
    require(x.dtype in BYTES, f"tensors of type {x.dtype} are not supported")
    return _by_axis("dequantize", x, scale.widened(), zero or constant(0, x.dtype), axis, "float32")


@converts("QuantizeLinear", "com.microsoft.QuantizeLinear")
def _quantize(node: Node, x: Value, scale: Value, zero: Value | None = None) -> Value:
    dtype = zero.dtype if zero else dtype_of(node.get("output_dtype") or 2)
    require(dtype in INTEGERS, f"quantizing to {dtype} is not supported")
    precision = dtype_of(node["precision"]) if node.get("precision") else scale.dtype
    precision = precision if "float" in precision and precision in COMPUTED else "float32"
    if dtype in BYTES and precision == "float32" and not node.get("block_size"):
        operands = x.astype(precision), scale.astype(precision), zero or constant(0, dtype)
        return quantized(*operands, node.get("axis", 1))
    quotient = x.astype(precision) / _spread(node, scale.astype(precision), x)
    return _rounded(quotient, zero and _spread(node, zero, x), dtype)


@converts("DequantizeLinear", "com.microsoft.DequantizeLinear")
def _dequantize(node: Node, x: Value, scale: Value, zero: Value | None = None) -> Value:
    """Only a constant can have a type of fewer than 8 bits, or be a float of 8."""
    dtype = dtype_of(node["output_dtype"]) if node.get("output_dtype") else scale.dtype
    if x.dtype not in COMPUTED:
        # They would be stored as floats, in eight times the memory.
        require(x.rank < 2 or not re.match(r"u?int[24]$|float4", x.dtype), FEW_BITS)
        wide = "float32" if x.is_float else "int8"
        x, zero = x.astype(wide), zero and zero.astype(wide)
    scale, zero = scale.astype("float32"), zero or constant(0, x.dtype)
    if x.dtype in BYTES and not node.get("block_size"):
        return dequantized(x, scale, zero, node.get("axis", 1)).astype(dtype)
    exact = "float32" if x.is_float else "int32"
    steps = x.astype(exact) - _spread(node, zero.astype(exact), x)
    return (steps.astype("float32") * _spread(node, scale, x)).astype(dtype)


def _furthest(x: Value, bits: str, zero: int) -> Value:
    """From 0, on one side, in one instruction for each vector.

    As signed integers the largest bits are the highest float's, and as unsigned ones the lowest's.
    """
    whole = pointwise("bits", functools.partial(tirx.reinterpret, bits), x)
    largest = emit("max", whole, None, True).reshape().at_least(zero)
    return pointwise("value", functools.partial(tirx.reinterpret, "float32"), largest)


@converts("DynamicQuantizeLinear")
def dynamic_quantize(node: Node, x: Value) -> tuple[Value, Value, Value]:
    """An empty range has the scale 1, as in onnxruntime."""
    require(x.dtype == "float32", f"tensors of type {x.dtype} are not supported")
    low, high = _furthest(x, "uint32", 1 << 31), _furthest(x, "int32", 0)
    scale = where(high.equals(low), 1, (high - low) / 255)
    zero = _rounded(0 - low / scale, None, "uint8")
    return quantized(x, scale, zero), scale, zero


def along(parameter: Value, axis: int, x: Value) -> Value:
    """A vector goes along the axis. Any other shape broadcasts as it is."""
    if parameter.size == 1:
        return parameter.reshape()
    return parameter.along(axis % x.rank, x.rank) if parameter.rank == 1 else parameter


def _centred(x: Value, zero: Value | None, axis: int) -> Value:
    require(x.dtype in INTEGERS, f"tensors of type {x.dtype} are not supported")
    wide = x.astype("int32")
    return wide - along(zero.astype("int32"), axis, x) if zero else wide


@converts("MatMulInteger")
def integer_matmul(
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
        sums, rows, columns = integer_matmul(node, a, b, a_zero, b_zero), -2, -1
    factor = along(a_scale.widened(), rows, sums) * along(b_scale.widened(), columns, sums)
    scaled = sums.astype("float32") * (factor / along(scale.widened(), rows, sums))
    if zero.size == 1 and zero.dtype in BYTES:
        return quantized(scaled, constant(1, "float32"), zero)
    return _rounded(scaled, along(zero, rows, sums), zero.dtype)
