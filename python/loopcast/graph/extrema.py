"""Maxima and minima that a NaN wins, as in ONNX and NumPy.

TIR's own keep or drop a NaN by the order of their operands and by the target, and so by the
schedule. Here a pair is picked by comparisons. A reduction is taken over integers of the same
order, so it is still a plain maximum, which can be split and reordered freely.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from tvm import te, tirx, topi

from loopcast.graph.bindings import is_constant
from loopcast.graph.constants import view_of


def _wide(dtype: Any) -> tuple[str, str]:
    return ("float64", "int64") if str(dtype) == "float64" else ("float32", "int32")


def keys_of(x: te.Tensor, is_max: bool) -> te.Tensor:
    """The bits of each size, with the sign. A NaN fails the test, and its bits are the largest."""
    wide, whole = _wide(x.dtype)

    def key(*index: Any) -> Any:
        value, zero = x(*index).astype(wide), tirx.const(0, wide)
        size = tirx.reinterpret(whole, tirx.abs(value))
        return (
            tirx.Select(value < zero, -size, size)
            if is_max
            else tirx.Select(value >= zero, size, -size)
        )

    return te.compute(x.shape, key, "keys", tag=topi.tag.ELEMWISE)


def values_of(keys: te.Tensor, dtype: str) -> te.Tensor:
    def value(*index: Any) -> Any:
        key, wide = keys(*index), _wide(dtype)[0]
        is_negative = key < 0
        size = tirx.reinterpret(
            wide, tirx.Select(is_negative, -tirx.max(key, -tirx.max_value(key.ty.dtype)), key)
        )
        return tirx.Select(is_negative, -size, size).astype(dtype)

    return te.compute(keys.shape, value, "values", tag=topi.tag.ELEMWISE)


def _pick(a: Any, b: Any, is_max: bool) -> Any:
    def of(x: Any, y: Any) -> Any:
        takes_y = x < y if is_max else y < x
        if not isinstance(y, tirx.FloatImm):
            takes_y = tirx.any(takes_y, tirx.isnan(y.astype(_wide(y.ty.dtype)[0])))
        return tirx.Select(takes_y, y, x)

    if not isinstance(b, te.Tensor):
        return te.compute(a.shape, lambda *index: of(a(*index), b), "pick", tag=topi.tag.ELEMWISE)
    shape = topi.add(a, b).shape

    def element(*index: Any) -> Any:
        pairs = (zip(index[len(index) - x.ndim :], x.shape, strict=True) for x in (a, b))
        at = [
            [0 if isinstance(n, tirx.IntImm) and n == 1 else i for i, n in each] for each in pairs
        ]
        return of(a(*at[0]), b(*at[1]))

    return te.compute(shape, element, "pick", tag=topi.tag.BROADCAST)


def _is_number(operand: Any) -> bool:
    return is_constant(operand) and not operand.ty.ndim and not math.isnan(view_of(operand.value))


def _pair(builder: Any, call: Any, name: str) -> Any:
    a, b = call.args[0], call.args[1] if len(call.args) > 1 else None
    a, b = (b, a) if b is not None and _is_number(a) else (a, b)
    if b is None or _is_number(b):
        b = tirx.FloatImm(str(a.ty.dtype), 0 if b is None else float(view_of(b.value)))
    return builder.call_te(_pick, a, b, name != "minimum", primfunc_name_hint=name)


def _reduction(builder: Any, call: Any, name: str) -> Any:
    attributes, is_max = call.attrs, "max" in name

    def define(x: te.Tensor) -> te.Tensor:
        keys = keys_of(x, is_max)
        if "pool" in name:
            window = (
                attributes.pool_size,
                attributes.strides,
                attributes.dilation,
                attributes.padding,
            )
            pool = getattr(topi.nn, name.removeprefix("max_"))
            found = pool(keys, *window, "max", attributes.ceil_mode, attributes.layout)
        else:
            found = getattr(topi, name)(keys, attributes.axis, attributes.keepdims)
        return found if name.startswith("arg") else values_of(found, str(x.dtype))

    return builder.call_te(define, call.args[0], primfunc_name_hint=name)


def _place_among_integers(builder: Any, call: Any, name: str) -> Any:
    """TVM gives -1 where all have the value that its search starts from, such as unsigned 0."""

    def define(x: te.Tensor) -> te.Tensor:
        found = getattr(topi, name)(x, call.attrs.axis, call.attrs.keepdims)
        return topi.maximum(found, tirx.const(0, found.dtype))

    return builder.call_te(define, call.args[0], primfunc_name_hint=name)


def _by_type(define: Callable[..., Any], builder: Any, call: Any) -> Any:
    name = str(call.op.name).rpartition(".")[2]
    if all(
        "float" in str(getattr(each.ty, "dtype", "")) and hasattr(each.ty, "ndim")
        for each in call.args
    ):
        return define(builder, call, name)
    if name.startswith("arg"):
        return _place_among_integers(builder, call, name)
    return call.op.get_attr("FLegalize")(builder, call)


_REDUCTIONS = "max min argmax argmin nn.max_pool1d nn.max_pool2d nn.max_pool3d"
EXTREMA = {
    f"relax.{name}": functools.partial(_by_type, define)
    for define, names in ((_pair, "maximum minimum nn.relu"), (_reduction, _REDUCTIONS))
    for name in names.split()
}
