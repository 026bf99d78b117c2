"""Arithmetic, casts and activations.

A change of layout passes through maxima and minima but not through `where`, so activations are
spelled with those.
"""

import functools
from typing import Any

import numpy as np
from onnx import helper
from tvm import tirx

from loopcast.graph.converters import stock
from loopcast.graph.converters.guards import nonzero
from loopcast.graph.converters.node import Node, converts, dtype_of, in_float32
from loopcast.graph.converters.values import (
    COMPUTED,
    INTEGERS,
    NARROW,
    Value,
    constant,
    emit,
    filled,
    pointwise,
    require,
    require_computed,
    where,
)


def negated(flags: Value) -> Value:
    """TVM would turn `not a < b` into `a >= b`, which differs for a NaN."""
    return emit("logical_xor", flags, constant(True, "bool"))


@converts("Not")
def _not(node: Node, x: Value) -> Value:
    return negated(x)


@converts("Equal")
def _equal(node: Node, x: Value, y: Value) -> Value:
    """TVM would compare booleans as floats."""
    return negated(emit("logical_xor", x, y)) if x.dtype == "bool" else x.equals(y)


def _nearest_bfloat16(x: Any) -> Any:
    """Within a kernel, TVM keeps a bfloat16 as the float32 that it came from."""
    bits = tirx.reinterpret("uint32", x)
    one, half, shift = (tirx.const(n, "uint32") for n in (1, 0x7FFF, 16))
    rounded = (bits + half + (bits >> shift & one)) >> shift << shift
    return tirx.Select(tirx.isnan(x), x, tirx.reinterpret("float32", rounded))


def _cast(node: Node, x: Value, dtype: str) -> Value:
    require_computed(dtype)
    is_constant = x.array is not None
    if x.dtype not in COMPUTED:
        require(x.dtype != "object", "tensors of type string are not supported")
        x = x.astype("float32")
    if dtype == "bool" and x.is_float:
        return negated(x.widened().equals(0))
    if x.is_float and dtype in INTEGERS:  # TVM's gives a defined value where ONNX has none.
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return stock.convert_as("Cast", node, x.widened(), to=kind)
    if x.dtype != dtype and {x.dtype, dtype} & {*NARROW}:  # TVM has few direct casts of these.
        x = x.astype("float32")
        if dtype == "bfloat16" and not is_constant:
            x = pointwise("to_bfloat16", _nearest_bfloat16, x)
    return x.astype(dtype)


@converts("Cast")
def _cast_to(node: Node, x: Value) -> Value:
    return _cast(node, x, dtype_of(node["to"]))


@converts("CastLike")
def _cast_like(node: Node, x: Value, like: Value) -> Value:
    return _cast(node, x, like.dtype)


@converts("BitCast")
def _bit_cast(node: Node, x: Value) -> Value:
    require_computed(dtype := dtype_of(node["to"]))
    require(np.dtype(dtype).itemsize == np.dtype(x.dtype).itemsize, "its types differ in width")
    if "bool" in (dtype, x.dtype):
        return x.astype(dtype)
    return pointwise("bit_cast", functools.partial(tirx.reinterpret, dtype), x)


def _safe_divisor(node: Node, y: Value) -> tuple[Value, Value | None]:
    """A CPU traps on a division by 0, and on the least integer over -1. Both become 1.

    The second result says where it was -1, if that can be.
    """
    y = nonzero(node, y)
    if y.array is not None and not (y.array == -1).any():
        return y, None
    if y.dtype.startswith("u"):
        return y.at_least(1), None
    return where(y.equals(0) | y.equals(-1), 1, y), y.equals(-1)


@converts("Div")
def _divide(node: Node, x: Value, y: Value) -> Value:
    if x.is_float and not y.rank and y.array is None:  # TVM fails if it folds a scalar to 0.
        quotient = x / y.reshape(*[1] * max(x.rank, 1))
        return quotient if x.rank else quotient.reshape()
    if x.is_float:
        return x / y
    y, is_minus_one = _safe_divisor(node, y)
    return x / y if is_minus_one is None else where(is_minus_one, 0 - x, x / y)


@converts("Mod")
@in_float32
def _modulo(node: Node, x: Value, y: Value) -> Value:
    if not x.is_float:
        return emit("mod" if node["fmod"] else "floor_mod", x, _safe_divisor(node, y)[0])
    name = "fmodf" if x.dtype == "float32" else "fmod"  # TVM's own loses digits.
    rest = pointwise("fmod", functools.partial(tirx.call_pure_extern, x.dtype, name), x, y)
    if node["fmod"]:
        return rest
    rest = where(((rest < 0) & (y > 0)) | ((rest > 0) & (y < 0)), rest + y, rest)
    return where(rest.equals(0), pointwise("signed_zero", tirx.copysign, rest, y), rest)


@converts("Pow")
def _power(node: Node, x: Value, exponent: Value) -> Value:
    if x.is_float:
        dtype = "float64" if exponent.dtype == "float64" else x.widened().dtype
        dtype = x.dtype if exponent.dtype == x.dtype != "bfloat16" else dtype
        return (x.astype(dtype) ** exponent.astype(dtype)).astype(x.dtype)
    is_small = exponent.array is not None and exponent.size == 1 and exponent.rank <= x.rank
    if is_small and (count := exponent.known("exponent").item()) in (1, 2, 3, 4):
        return functools.reduce(Value.__mul__, [x] * int(count))
    return _cast(node, x.astype("float64") ** exponent.widened().astype("float64"), x.dtype)


@converts("BitShift")
def _shift(node: Node, x: Value, count: Value) -> Value:
    last = np.iinfo(x.dtype).bits - 1
    is_within, within = (count >= 0) & (count <= last), count.at_least(0).at_most(last)
    if node.choice("direction", ("LEFT", "RIGHT")) == "LEFT":
        return where(is_within, emit("left_shift", x, within), 0)
    if x.dtype.startswith("u"):
        return where(is_within, emit("right_shift", x, within), 0)
    return emit("right_shift", x, where(is_within, within, last))


@converts("Sum", "Mean", "Max", "Min")
def _chain(node: Node, *operands: Value) -> Value:
    """TVM reduces a stack of the operands, which neither fuses nor lets a layout through."""
    if node.operator in ("Max", "Min"):
        pick = Value.at_least if node.operator == "Max" else Value.at_most
        return functools.reduce(pick, operands)
    total = functools.reduce(Value.__add__, map(Value.widened, operands))
    return (total / len(operands) if node.operator == "Mean" else total).astype(operands[0].dtype)


@converts("Clip")
def _clip(node: Node, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    """As in onnxruntime, a bound that is NaN bounds nothing."""
    for name, bound, pick in (("min", low, Value.at_least), ("max", high, Value.at_most)):
        if name in node.attributes:
            bound = constant(node[name], x.dtype)
        if bound is not None and bound.array is None:
            x = where(x < bound if name == "min" else x > bound, bound.reshape(), x)
        elif bound is not None and not np.isnan(bound.known(name)).any():
            x = pick(x, bound.reshape())
    return x


@converts("Relu")
def _relu(node: Node, x: Value) -> Value:
    return emit("nn.relu", x)


@converts("PRelu")
def _prelu(node: Node, x: Value, slope: Value) -> Value:
    if x.is_float and slope.array is not None and np.isfinite(slope.array).all():
        return x.at_least(0) + x.at_most(0) * slope
    return where(x < 0, x * slope, x)


@converts("Elu", "Selu", "Celu")
@in_float32
def _exponential_unit(node: Node, x: Value) -> Value:
    if node.operator == "Celu":
        return x.at_least(0) + ((emit("exp", x / node["alpha"]) - 1) * node["alpha"]).at_most(0)
    unit = x.at_least(0) + (emit("exp", x.at_most(0)) - 1) * node["alpha"]
    return unit * node["gamma"] if node.operator == "Selu" else unit


@converts("HardSigmoid", "HardSwish")
@in_float32
def _hard_sigmoid(node: Node, x: Value) -> Value:
    gate = (x * node.get("alpha", 1 / 6) + node.get("beta", 0.5)).at_least(0).at_most(1)
    return x * gate if node.operator == "HardSwish" else gate


@converts("Mish")
@in_float32
def _mish(node: Node, x: Value) -> Value:
    """tanh(log(1 + e)) is n / (n + 2) for n = e (e + 2), which keeps the digits of a small e."""
    e = emit("exp", x.at_most(20))
    n = e * (e + 2)
    return x * (n / (n + 2))


@converts("Shrink")
def _shrink(node: Node, x: Value) -> Value:
    wide = x.widened() if x.is_float else x.astype("float64")
    upper = where(wide > node["lambd"], wide - node["bias"], 0)
    return _cast(node, where(wide < -node["lambd"], wide + node["bias"], upper), x.dtype)


@converts("Sign")
@in_float32
def _sign(node: Node, x: Value) -> Value:
    return where(x > 0, 1, x if x.dtype.startswith("u") else where(x < 0, -1, x))


@converts("IsInf")
def _is_infinite(node: Node, x: Value) -> Value:
    signs = [sign for sign, name in ((1, "positive"), (-1, "negative")) if node[f"detect_{name}"]]
    tests = [x.widened().equals(sign * np.inf) for sign in signs]
    return functools.reduce(lambda a, b: a | b, tests) if tests else filled(x.shape, False, "bool")


@converts("Log1p", "Expm1")
@in_float32
def _near_zero(node: Node, x: Value) -> Value:
    name = node.operator.lower() + ("f" if x.dtype == "float32" else "")
    return pointwise(name, functools.partial(tirx.call_pure_extern, x.dtype, name), x)


@converts("Identity")
def _identity(node: Node, x: Any) -> Any:
    return (x,)


@converts("Dropout")
def _dropout(
    node: Node, x: Value, ratio: Value | None = None, training: Value | None = None
) -> Any:
    if training is not None and training.known("input training_mode").any():
        require(ratio and not ratio.known("input ratio").any(), "in training mode it is random")
    mask_type = "bool" if node.opset >= 10 else x.dtype
    return x, filled(x.shape, 1, mask_type) if node.wants(1) else None
