"""Reductions, scans along an axis, softmax, and picking the largest."""

import math
from typing import Any

import numpy as np

from loopcast.graph.converters.indexing import counting, keyed, take_along
from loopcast.graph.converters.node import Node, converts, in_float32
from loopcast.graph.converters.values import (
    NARROW,
    Value,
    constant,
    emit,
    filled,
    require,
    unless_empty,
    where,
)
from loopcast.workloads.sizes import bounds_of

_KINDS = "Sum Mean Prod Max Min L1 L2 SumSquare LogSum LogSumExp"
_OF_NOTHING = {"prod": 1, "max": -np.inf, "min": np.inf, "mean": np.nan}


def _reduce(how: str, x: Value, axes: list[int], keeps: bool) -> Value:
    if not axes:
        return x
    if x.dtype == "bool":
        return _reduce(how, x.astype("uint8"), axes, keeps).astype("bool")
    if how == "mean" and x.dtype in NARROW:  # It cannot hold a large count.
        return _reduce(how, x.widened(), axes, keeps).astype(x.dtype)
    if how == "mean" and not x.is_float and not x.is_empty:  # TVM's would change its type.
        total = emit("sum", x.astype("uint64" if x.dtype == "uint64" else "int64"), axes, keeps)
        return (total / math.prod(x.shape[each] for each in axes)).astype(x.dtype)
    value = _OF_NOTHING.get(how, 0)
    if not x.is_float and not math.isfinite(value):
        value = {"max": np.iinfo(x.dtype).min, "min": np.iinfo(x.dtype).max}.get(how, 0)
    if not x.is_empty:
        result = unless_empty(emit(how, x, axes, keeps), x, axes, value)
        count = math.prod(x.shape[each] for each in axes) if x.is_ranged else 1
        if how in ("max", "min") and not bounds_of(count).low:
            return where(constant(count, "int64").equals(0), value, result)
        return result
    shape = [1 if a in axes else n for a, n in enumerate(x.shape) if keeps or a not in axes]
    return filled(shape, value, x.dtype)


def _log_sum_exp(x: Value, axes: list[int], keeps: bool) -> Value:
    largest = _reduce("max", x, axes, True)
    shift = where(emit("abs", largest) < np.inf, largest, 0)
    result = emit("log", _reduce("sum", emit("exp", x - shift), axes, True)) + shift
    return result if keeps or not axes else emit("squeeze", result, axes)


def _cast_back(x: Value, dtype: str) -> Value:
    """TVM's folding fails on a scalar that is no number, if it becomes an integer."""
    if x.rank or not x.is_float or "float" in dtype:
        return x.astype(dtype)
    return x.reshape(1).astype(dtype).reshape()


@converts(*(f"Reduce{kind}" for kind in _KINDS.split()))
def _reduction(node: Node, x: Value, given: Value | None = None) -> Value:
    axes, keeps = sorted({*map(x.axis, node.numbers("axes", given))}), bool(node["keepdims"])
    if not axes and not node.get("noop_with_empty_axes"):
        axes = [*range(x.rank)]
    kind, dtype = node.operator.removeprefix("Reduce"), x.dtype
    if kind in ("Sum", "Mean", "Prod", "Max", "Min"):
        return _reduce(kind.lower(), x, axes, keeps).astype(dtype)
    x = x.widened() if x.is_float or kind in ("L1", "SumSquare") else x.astype("float64")
    if kind == "LogSumExp":
        return _cast_back(_log_sum_exp(x, axes, keeps), dtype)
    terms = x if kind == "LogSum" else emit("abs", x) if kind == "L1" else x * x
    total = _reduce("sum", terms, axes, keeps)
    last = {"L2": "sqrt", "LogSum": "log"}.get(kind)
    return _cast_back(emit(last, total) if last else total, dtype)


@converts("ArgMax", "ArgMin")
def _arg_extreme(node: Node, x: Value) -> Value:
    size = x.shape[axis := x.axis(node["axis"])]
    require(size, "its axis is empty")
    is_last = node.get("select_last_index")
    x = emit("flip", x, axis) if is_last else x
    found = emit(node.operator.lower(), x, axis, bool(node["keepdims"]))
    return constant(size - 1, found.dtype) - found if is_last else found


@converts("TopK")
def _top_k(node: Node, x: Value, k: Value | None = None) -> tuple[Value, Value]:
    (count,), axis = node.numbers("k", k), x.axis(node["axis"])
    require(0 < count <= x.shape[axis], f"it cannot take {count} of {x.shape[axis]}")
    keys = keyed(x, True)  # A NaN is the largest, as in NumPy's sort.
    if keys.dtype == "uint64":
        keys = emit("bitwise_xor", keys, constant(2**63, "uint64"))
    keys = keys if keys.dtype == "int32" else keys.astype("int64")
    found = emit("topk", keys, count, axis, "indices", bool(node.get("largest", 1)), "int64")
    return take_along(x, found.at_least(0).at_most(x.shape[axis] - 1), axis), found


@converts("CumSum", "CumProd")
@in_float32
def _cumulative(node: Node, x: Value, along: Value) -> Value:
    axis = x.axis(*node.numbers("axis", along))
    x = emit("flip", x, axis) if node["reverse"] else x
    x = emit(node.operator.lower(), x, axis, exclusive=bool(node["exclusive"]))
    return emit("flip", x, axis) if node["reverse"] else x


@converts("Softmax", "LogSoftmax", "Hardmax")
def _softmax(node: Node, x: Value) -> Value:
    """Before opset 13, all axes from the given one on count as one."""
    axis = x.axis(node["axis"])
    is_flat = node.opset < 13 and axis < x.rank - 1
    rows = x.reshape(*x.shape[:axis], -1) if is_flat else x
    if node.operator == "Hardmax":
        is_first = counting(rows.shape, axis).equals(emit("argmax", rows, axis, True))
        rows = is_first.astype("float32").astype(x.dtype)
    else:
        rows = emit("nn.softmax" if node.operator == "Softmax" else "nn.log_softmax", rows, axis)
    return rows.reshape(*x.shape) if is_flat else rows


def norm(x: Value, p: Any, axes: list[int]) -> Value:
    if p == 2:
        return emit("sqrt", emit("sum", x * x, axes, True))
    size = emit("abs", x)
    return emit("sum", size, axes, True) if p == 1 else emit("sum", size**p, axes, True) ** (1 / p)


@converts("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: Node, x: Value) -> Value:
    return _reduce("max" if "Max" in node.operator else "mean", x, [*range(2, x.rank)], True)


@converts("GlobalLpPool")
@in_float32
def _global_lp_pool(node: Node, x: Value) -> Value:
    return norm(x, node["p"], [*range(2, x.rank)])
