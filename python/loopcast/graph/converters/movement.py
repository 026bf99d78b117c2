"""Constants, shapes, and operators that only move elements to places that are known."""

import math
from typing import Any

import numpy as np
from tvm import tirx

from loopcast.graph.converters import stock
from loopcast.graph.converters.broadcasting import broadcast_shape
from loopcast.graph.converters.indexing import take
from loopcast.graph.converters.node import Node, converts, dtype_of, optionals
from loopcast.graph.converters.values import (
    SMALL,
    Value,
    compute,
    concat,
    constant,
    counted,
    emit,
    filled,
    require,
    where,
)
from loopcast.workloads.sizes import Extent, Size, bounds_of, greatest, least, ranges_in


def distinct_axes(x: Value, axes: list[int], added: int = 0) -> list[int]:
    axes = [x.axis(each, added) for each in axes]
    require(len({*axes}) == len(axes), "it names an axis twice")
    return axes


@converts("Constant")
def _constant(node: Node) -> Value:
    require(len(node.attributes) == 1, "it must have one value")
    ((name, value),) = node.attributes.items()
    require("string" not in name, "tensors of type string are not supported")
    return value if isinstance(value, Value) else constant(value, _CONSTANT_TYPES[name.rstrip("s")])


_CONSTANT_TYPES = {"value_float": "float32", "value_int": "int64"}


@converts("ConstantOfShape")
def _constant_of_shape(node: Node, shape: Value) -> Value:
    value = node.get("value", constant(0, "float32"))
    sizes, value = node.numbers("shape", shape), value.reshape()
    is_small = not ranges_in(sizes) and math.prod(sizes) <= SMALL
    return filled(sizes, value.array, value.dtype) if is_small else value.broadcast(sizes)


@converts("Range")
def _range(node: Node, *operands: Value) -> Value:
    start, limit, step = (each.known("bounds").item() for each in operands)
    require(step, "its step is 0")
    if ranges_in([start, limit]):
        count = greatest((limit - start + step - (1 if step > 0 else -1)) // step, 0)
        return counted(start, count, step).astype(operands[0].dtype)
    if not operands[0].is_float:
        return constant(np.arange(start, limit, step), operands[0].dtype)
    count = math.ceil((limit - start) / step)
    return constant(start + np.arange(count) * step, operands[0].dtype)


@converts("EyeLike")
def _eye(node: Node, x: Value) -> Value:
    rows, columns = x.shape
    dtype = dtype_of(node["dtype"]) if "dtype" in node.attributes else x.dtype
    return constant(np.eye(rows, columns, node["k"]), dtype)


@converts("Shape")
def _shape(node: Node, x: Value) -> Value:
    return constant(x.shape[node.get("start") : node.get("end")], "int64")


@converts("Size")
def _size(node: Node, x: Value) -> Value:
    return constant(x.size, "int64")


@converts("Reshape")
def _reshape(node: Node, x: Value, shape: Value) -> Value:
    sizes = node.numbers("shape", shape)
    if not node.get("allowzero"):
        require(0 not in sizes[x.rank :], "a 0 in its shape stands for an axis that is not there")
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    rest = math.prod(size for size in sizes if size != -1)
    fits = (rest and x.size % rest == 0) if -1 in sizes else rest == x.size
    is_valid = fits and sizes.count(-1) <= 1 and all(size >= -1 for size in sizes)
    require(is_valid, f"the shape {x.shape} cannot become {sizes}")
    return x.reshape(*sizes)


@converts("Flatten")
def _flatten(node: Node, x: Value) -> Value:
    require(abs(axis := node["axis"]) <= x.rank, f"there is no axis {axis} among {x.rank}")
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@converts("Squeeze")
def _squeeze(node: Node, x: Value, axes: Value | None = None) -> Value:
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    if not (chosen := distinct_axes(x, node.numbers("axes", axes))):
        may_be_one = (isinstance(n, Size) and bounds_of(n).low <= 1 for n in x.shape)
        require(
            not any(may_be_one), f"the rank of its result differs within the range of {x.shape}"
        )
        chosen = ones
    require({*chosen} <= {*ones}, f"in {x.shape}, not all of the axes {chosen} have the size 1")
    if x.array is not None:
        return x.reshape(*x.array.squeeze((*chosen,)).shape)
    return emit("squeeze", x, chosen) if chosen else x


@converts("Unsqueeze")
def _unsqueeze(node: Node, x: Value, axes: Value | None = None) -> Value:
    added = node.numbers("axes", axes)
    added = sorted(distinct_axes(x, added, len(added)))
    if x.array is not None:
        return x.reshape(*np.expand_dims(x.array, added).shape)
    return emit("expand_dims", x, added) if added else x


@converts("Expand")
def _expand(node: Node, x: Value, shape: Value) -> Value:
    return x.broadcast(broadcast_shape(x.shape, node.numbers("shape", shape)))


@converts("Tile")
def _tile(node: Node, x: Value, repeats: Value) -> Value:
    counts = node.numbers("repeats", repeats)
    require(
        len(counts) == x.rank and all(each >= 0 for each in counts),
        "it needs a count for each axis",
    )
    # Through tables, since LLVM 22 vectorizes the remainders of TVM's tile wrongly for AVX-512.
    for axis, (size, count) in enumerate(zip(x.shape, counts, strict=True)):
        if count != 1 and size not in (0, 1):
            x = emit("take", x, constant(np.arange(size * count) % size, "int64"), axis, "clip")
    return x.broadcast(
        [count if size == 1 else size for size, count in zip(x.shape, counts, strict=True)]
    )


@converts("Concat")
def _concat(node: Node, *parts: Value) -> Value:
    return concat(parts, parts[0].axis(node["axis"]))


@converts("Split")
def _split(node: Node, x: Value, split: Value | None = None) -> tuple[Value, ...]:
    size, count = x.shape[axis := x.axis(node["axis"])], len(node.wanted)
    if not (sizes := node.numbers("split", split)):
        share = -(-size // count)
        sizes = [share] * (count - 1) + [size - share * (count - 1)]
    fits = sum(sizes) == size and all(each >= 0 for each in sizes)
    require(fits, f"a size of {size} does not split into {sizes}")
    return tuple(x.split(axis, sizes))


def _sliced_positions(node: Node, start: Value, end: Value, step: int, size: int) -> Value:
    """For bounds that are only known at run time."""
    start, end = (each.astype("int64").reshape() for each in (start, end))
    start, end = (where(each < 0, each + size, each) for each in (start, end))
    if step > 0:
        start = start.at_least(0).at_most(size)
        end = end.at_most(size).at_least(start)
    else:
        start = start.at_least(0).at_most(size - 1)
        end = end.at_least(-1).at_most(start)
    return stock.convert_as("Range", node, start, end, constant(step, "int64"))


def _clamped(start: Extent, end: Extent, step: int, size: Extent) -> tuple[Extent, Extent]:
    """Unlike Python, ONNX starts a backward slice from before the front at the first element."""
    start, end = (each + size if each < 0 else each for each in (start, end))
    last = size if step > 0 else size - 1
    start, end = least(greatest(start, 0), last), least(greatest(end, last - size), last)
    return start, (greatest if step > 0 else least)(start, end)


@converts("Slice")
def _slice(node: Node, x: Value, *operands: Value | None) -> Value:
    starts, ends, *lists = optionals(operands, 4)
    starts, ends = (
        starts or constant(node["starts"], "int64"),
        ends or constant(node["ends"], "int64"),
    )
    is_varying = any(each.array is None and each.formulas is None for each in (starts, ends))
    count = starts.size
    require(all(e.array is not None for e in lists if e), "its axes and steps must be constant")
    require(x.sizes is not None or not is_varying, "both its bounds and its data's shape vary")
    axes, steps = map(node.numbers, ("axes", "steps"), lists)
    axes, steps = distinct_axes(x, axes or [*range(count)]), steps or [1] * count
    require(count == ends.size == len(axes) == len(steps), "its lists differ in length")
    require(all(steps), "a step is 0")
    sizes = x.shape
    for place, (axis, step) in enumerate(zip(axes, steps, strict=True)):
        if is_varying:
            start, end = (each.reshape(-1).slice(0, place, place + 1) for each in (starts, ends))
            x = take(x, _sliced_positions(node, start, end, step, sizes[axis]), axis)
        else:
            start, end = (each.known("bounds").ravel().tolist()[place] for each in (starts, ends))
            x = x.slice(axis, *_clamped(start, end, step, sizes[axis]), step)
    return x


def padded(x: Value, before: list[int], after: list[int], fill: Value) -> Value:
    shape = [sum(each) for each in zip(x.shape, before, after, strict=True)]
    if shape == x.shape or x.is_empty:
        return x if shape == x.shape else fill.broadcast(shape)

    def element(index: list[Any], source: Any, value: Any, *firsts: Any) -> Any:
        inner = [i - low for i, low in zip(index, firsts, strict=True)]
        tests = [i >= 0 for i, low in zip(inner, before, strict=True) if low]
        tests += [
            i < size for i, size, high in zip(inner, source.shape, after, strict=True) if high
        ]
        return tirx.if_then_else(tirx.all(*tests), source(*inner), value())

    return compute("pad", shape, element, x, fill, *before)


def _source_position(mode: str, at: Any, size: int) -> Any:
    if mode == "edge" or size == 1:
        return tirx.max(tirx.min(at, size - 1), 0)
    if mode == "wrap":
        return at % size
    at %= 2 * (size - 1)
    return tirx.min(at, 2 * (size - 1) - at)


@converts("Pad")
def _pad(
    node: Node,
    x: Value,
    pads: Value | None = None,
    fill: Value | None = None,
    axes: Value | None = None,
) -> Value:
    mode = node.choice("mode", ("constant", "edge", "reflect", "wrap"))
    chosen = distinct_axes(x, node.numbers("axes", axes)) if axes else [*range(x.rank)]
    amounts = node.numbers("pads", pads)
    require(len(amounts) == 2 * len(chosen), "it needs two pads for each axis")
    before: list[Any] = [0] * x.rank
    after = [*before]
    for axis, low, high in zip(chosen, amounts, amounts[len(chosen) :], strict=False):
        start, stop = greatest(-low, 0), x.shape[axis] - greatest(-high, 0)
        if start > stop:  # Only padding is left.
            start, stop, low, high = 0, 0, 0, x.shape[axis] + low + high
            require(high >= 0, "it crops more than there is")
        x = x.slice(axis, start, stop)
        before[axis], after[axis] = greatest(low, 0), greatest(high, 0)
    if mode == "constant" or not any(before + after):
        fill = fill if fill and fill.size else constant(node.get("value", 0), x.dtype)
        return padded(x, before, after, fill.reshape())
    require(not x.is_empty, "it has no element to repeat")
    sides = [
        (a, int(n) if a or b else n, b) for a, n, b in zip(before, x.shape, after, strict=True)
    ]

    def element(index: list[Any], source: Any) -> Any:
        places = zip(index, sides, strict=True)
        return source(
            *(_source_position(mode, i - a, n) if a or b else i for i, (a, n, b) in places)
        )

    return compute("pad", [*map(sum, sides)], element, x)


@converts("DepthToSpace")
def _depth_to_space(node: Node, x: Value) -> Value:
    (batch, channels, height, width), block = x.shape, node["blocksize"]
    depth = channels // block**2
    if node.choice("mode", ("DCR", "CRD")) == "DCR":
        x = x.reshape(batch, block, block, depth, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        x = x.reshape(batch, depth, block, block, height, width).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(batch, depth, height * block, width * block)


@converts("SpaceToDepth")
def _space_to_depth(node: Node, x: Value) -> Value:
    (batch, channels, height, width), block = x.shape, node["blocksize"]
    x = x.reshape(batch, channels, height // block, block, width // block, block)
    is_depth_first = node.choice("mode", ("DCR", "CRD")) == "DCR"
    x = x.transpose(0, 3, 5, 1, 2, 4) if is_depth_first else x.transpose(0, 1, 3, 5, 2, 4)
    return x.reshape(batch, channels * block**2, height // block, width // block)
