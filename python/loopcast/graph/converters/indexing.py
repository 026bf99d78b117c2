"""Gathers and scatters. An index that is out of range is an error."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import te, tirx

from loopcast.graph.converters import stock
from loopcast.graph.converters.guards import positions, within
from loopcast.graph.converters.node import Node, converts
from loopcast.graph.converters.values import (
    Value,
    bound,
    builder,
    constant,
    counted,
    emit,
    filled,
    require,
    where,
)
from loopcast.graph.extrema import keys_of, values_of

_COMBINE: dict[str, Callable[[Any, Any], Any]] = {
    "none": lambda _, update: update,
    "add": operator.add,
    "mul": operator.mul,
    "max": tirx.max,
    "min": tirx.min,
}


def take(x: Value, indices: Value, axis: int) -> Value:
    """For indices that are known to be in range."""
    return emit("take", x, indices, axis, "clip")


def counting(shape: list[int], axis: int) -> Value:
    """The positions along one axis, to broadcast over the others."""
    return counted(0, shape[axis]).along(axis, len(shape))


def take_along(x: Value, indices: Value, axis: int) -> Value:
    return emit("gather_elements", x, indices, axis)


@converts("Gather")
def _gather(node: Node, x: Value, indices: Value) -> Value:
    axis = x.axis(node["axis"])
    return take(x, positions(node, indices, [x.shape[axis]]), axis)


def _element_positions(node: Node, x: Value, indices: Value) -> tuple[Value, int]:
    axis = x.axis(node["axis"])
    fits = (
        a == axis or m <= n for a, (m, n) in enumerate(zip(indices.shape, x.shape, strict=False))
    )
    require(indices.rank == x.rank and all(fits), f"{indices.shape} cannot index {x.shape}")
    return positions(node, indices, [x.shape[axis]]), axis


@converts("GatherElements")
def _gather_elements(node: Node, x: Value, indices: Value) -> Value:
    return take_along(x, *_element_positions(node, x, indices))


def _row_numbers(node: Node, indices: Value, sizes: list[int]) -> Value:
    """For the tuples in the last axis of `indices`."""
    require(len(sizes) == indices.extents[-1], "its indices have more parts than its data has axes")
    if not sizes:
        return filled(indices.shape[:-1], 0, "int64")
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    return emit("sum", positions(node, indices, sizes) * strides, -1)


@converts("GatherND")
def _gather_nd(node: Node, x: Value, indices: Value) -> Value:
    first = node.get("batch_dims", 0)
    batch, end = x.shape[:first], first + (indices.extents[-1] or 0)
    require(indices.extents[:first] == batch, "its operands differ in their batch")
    rows = _row_numbers(node, indices, x.shape[first:end])
    if batch:
        starts = counted(0, math.prod(batch)) * math.prod(x.shape[first:end])
        rows += starts.reshape(*batch, *[1] * (rows.rank - first))
    return take(x.reshape(-1, *x.shape[end:]), rows, 0)


def _scattered(data: te.Tensor, rows: te.Tensor, updates: te.Tensor, how: str) -> te.Tensor:
    """TVM's own needs an index for each element, and makes LLVM print a warning."""

    def each_element(like: Any, statement: Callable[[Any, Any], Any]) -> Any:
        index = [tirx.Var(name, "int64") for name in ("row", "column")]
        body = statement(*index)
        for variable, size in reversed([*zip(index, like.shape, strict=True)]):
            body = tirx.For(variable, tirx.const(0, "int64"), size, tirx.ForKind.SERIAL, body)
        return body

    def define(inputs: list[Any], outputs: list[Any]) -> Any:
        (old, places, new), (result,) = inputs, outputs

        def copy(*at: Any) -> Any:
            return tirx.BufferStore(result, tirx.BufferLoad(old, at), at)

        def update(row: Any, column: Any) -> Any:
            at = tirx.max(tirx.min(tirx.BufferLoad(places, [row]), old.shape[0] - 1), 0), column
            pair = tirx.BufferLoad(result, at), tirx.BufferLoad(new, [row, column])
            return tirx.BufferStore(result, _COMBINE[how](*pair), at)

        return tirx.SeqStmt([each_element(old, copy), each_element(new, update)])

    return te.extern([data.shape], [data, rows, updates], define, "scatter", str(data.dtype))


def scatter_rows(x: Value, rows: Value, updates: Value, reduction: str = "none") -> Value:
    """Into the matrix `x`, one update after another. `rows` are in range."""
    updates = updates.reshape(-1, x.shape[1])
    rows = rows.reshape(-1)

    def scatter(data: Value, values: Value, how: str) -> Value:
        operands = data.expr, rows.expr, values.expr, how
        return bound(builder().call_te(_scattered, *operands, primfunc_name_hint="scatter"))

    if reduction == "none":
        return scatter(x, updates, "none")
    if x.dtype == "bool":
        how = "max" if reduction in ("add", "max") else "min"
        return scatter(x.astype("uint8"), updates.astype("uint8"), how).astype("bool")
    if reduction in ("max", "min") and x.is_float:
        data, values = (keyed(each, reduction == "max") for each in (x, updates))
        return bound(builder().call_te(values_of, scatter(data, values, reduction).expr, x.dtype))
    if reduction != "mean":
        return scatter(x.widened(), updates.widened(), reduction).astype(x.dtype)
    wide = x.widened().dtype if x.is_float else "uint64" if x.dtype[0] == "u" else "int64"
    counts = scatter(filled([x.shape[0], 1], 1, wide), filled([rows.size, 1], 1, wide), "add")
    totals = scatter(x.astype(wide), updates.astype(wide), "add")
    mean = totals / counts if x.is_float else emit("floor_divide", totals, counts.at_least(1))
    return mean.astype(x.dtype)


def keyed(x: Value, is_max: bool) -> Value:
    """Integers of the same order, in which a NaN is the extreme."""
    return bound(builder().call_te(keys_of, x.expr, is_max)) if x.is_float else x


def _reduction(node: Node) -> str:
    return node.choice("reduction", (*_COMBINE, "mean"))


@converts("ScatterElements", "Scatter")
def _scatter_elements(node: Node, x: Value, indices: Value, updates: Value) -> Value:
    require(indices.shape == updates.shape, "its indices and updates differ in shape")
    if updates.is_empty:
        return x
    indices, axis = _element_positions(node, x, indices)
    places = indices * math.prod(x.shape[axis + 1 :])
    for other in {*range(x.rank)} - {axis}:
        places += counting(indices.shape, other) * math.prod(x.shape[other + 1 :])
    return scatter_rows(x.reshape(-1, 1), places, updates, _reduction(node)).reshape(*x.shape)


@converts("ScatterND")
def _scatter_nd(node: Node, x: Value, indices: Value, updates: Value) -> Value:
    depth = indices.shape[-1]
    wanted = indices.shape[:-1] + x.shape[depth:]
    require(updates.shape == wanted, f"its updates have the shape {updates.shape}, not {wanted}")
    if updates.is_empty:
        return x
    rows = _row_numbers(node, indices, x.shape[:depth])
    matrix = x.reshape(-1, math.prod(x.shape[depth:]))
    return scatter_rows(matrix, rows, updates, _reduction(node)).reshape(*x.shape)


@converts("TensorScatter")
def _write_cache(node: Node, cache: Value, update: Value, starts: Value | None = None) -> Value:
    axis = cache.axis(node["axis"])
    size, count = cache.shape[axis], update.shape[axis]
    if not count:
        return cache
    starts = starts or filled(cache.shape[:1], 0, "int64")
    is_circular = node.choice("mode", ("linear", "circular")) == "circular"
    if not is_circular:
        starts = within(node, starts, 0, size - count, "a write index")
    offsets = counting(cache.shape, axis) - starts.along(0, cache.rank)
    if is_circular:
        offsets = emit("floor_mod", offsets, constant(size, "int64"))
    written = take_along(
        update, offsets.at_least(0).at_most(count - 1).broadcast(cache.shape), axis
    )
    return where((offsets >= 0) & (offsets < count), written, cache)


def reversed_within(x: Value, lengths: Value, time: int, batch: int) -> Value:
    """Reverses the first `lengths` steps of each sequence."""
    steps, ends = counting(x.shape, time), lengths.astype("int64").along(batch, x.rank)
    sources = where(steps < ends, ends - 1 - steps, steps).at_most(x.shape[time] - 1)
    return take_along(x, sources.broadcast(x.shape), time)


@converts("ReverseSequence")
def _reverse_sequence(node: Node, x: Value, lengths: Value) -> Value:
    time, batch = x.axis(node["time_axis"]), x.axis(node["batch_axis"])
    return reversed_within(x, within(node, lengths, 0, x.shape[time], "a length"), time, batch)


@converts("OneHot")
def _one_hot(node: Node, indices: Value, depth: Value, values: Value) -> Value:
    count, axis = int(depth.known("input depth").item()), indices.axis(node["axis"], 1)
    indices = emit("expand_dims", indices.widened().astype("int64"), axis)
    classes = constant(np.arange(count), "int64").along(axis, indices.rank)
    is_on = classes.equals(indices)
    if node.opset >= 11:
        is_on |= (classes - count).equals(indices)
    off, on = values.split(0, [1, 1])
    return where(is_on, on, off)


@converts("NonZero")
def _nonzero(node: Node, x: Value) -> Value:
    return constant(np.argwhere(x.known("input")).T, "int64")


@converts("Compress")
def _compress(node: Node, x: Value, condition: Value) -> Value:
    require(condition.rank == 1, "its condition must be a vector")
    if condition.array is None:
        kept = emit("squeeze", stock.convert_as("NonZero", node, condition), [0])
    else:
        kept = constant(np.flatnonzero(condition.array), "int64")
    x = x if "axis" in node.attributes else emit("flatten", x)
    size = x.extents[axis := x.axis(node.get("axis", 0))]
    return take(x, kept if size is None else positions(node, kept, [size]), axis)
