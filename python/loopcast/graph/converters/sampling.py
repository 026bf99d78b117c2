"""Sampling images at places that are computed: GridSample, regions, and DeformConv."""

import functools
import math
import operator
from typing import Any

import numpy as np
from tvm import te, tirx

from loopcast.graph.converters.guards import within
from loopcast.graph.converters.indexing import take
from loopcast.graph.converters.node import Node, converts, in_float32
from loopcast.graph.converters.products import matmul
from loopcast.graph.converters.resize import cubic
from loopcast.graph.converters.values import Value, compute, concat, constant, emit, require, where
from loopcast.graph.converters.windows import stated_window

# The positions and weights of the samples along one axis. Each is [batch, taps, points].
Taps = tuple[Value, Value]


def _taps(at: Value, mode: str) -> Taps:
    """`at` is [batch, 1, points]."""
    if mode == "nearest":
        return emit("round", at), constant(1, at.dtype).broadcast(at.shape)
    offsets = np.array([[0], [1]] if mode == "linear" else [[-1], [0], [1], [2]])
    places = emit("floor", at) + offsets
    distances = emit("abs", places - at)
    if mode == "linear":
        return places, 1 - distances
    return places, where(Value(abs(offsets - 0.5) < 1), *cubic(distances, -0.75))


def _zero_outside(taps: Taps, size: int) -> Taps:
    places, weights = taps
    return places, where((places >= 0) & (places <= size - 1), weights, 0)


def _sample(x: Value, taps: list[Taps]) -> Value:
    """[batch, channels, points]. A position outside counts as the nearest."""
    sizes, (batch, _, points) = x.shape[2:], taps[0][0].shape
    places = [
        where(at > 0, at, 0).at_most(size - 1).astype("int32")
        for (at, _), size in zip(taps, sizes, strict=True)
    ]

    def element(index: list[Any], image: Any, *tensors: Any) -> Any:
        n, channel, point = index
        steps = [te.reduce_axis((0, each.shape[1]), "tap") for each in places]
        read = [tensor[n, step, point] for tensor, step in zip(tensors, steps * 2, strict=True)]
        at = (tirx.max(tirx.min(i, size - 1), 0) for i, size in zip(read, sizes, strict=False))
        weight = functools.reduce(operator.mul, read[len(sizes) :])
        return te.sum(image(n, channel, *at) * weight, steps)

    weights = (each for _, each in taps)
    return compute("sample", [batch, x.shape[1], points], element, x, *places, *weights)


def _reflected(at: Value, low: float, high: float) -> Value:
    if low == high:
        return at * 0 + low
    period = 2 * (high - low)
    at = emit("abs", at - low)
    at -= emit("floor", at / period) * period
    return at.at_most(period - at) + low


@converts("GridSample")
@in_float32
def _grid_sample(node: Node, x: Value, grid: Value) -> Value:
    require(x.is_float, "sampling integers is not supported")
    mode = node.choice("mode", ("linear", "nearest", "cubic", "bilinear", "bicubic")).removeprefix(
        "bi"
    )
    padding = node.choice("padding_mode", ("zeros", "border", "reflection"))
    sizes, margin = x.shape[2:], 0 if node["align_corners"] else 0.5
    require(grid.shape[-1] == len(sizes), "its grid needs a coordinate for each spatial axis")
    columns = grid.widened().astype(x.dtype).reshape(x.shape[0], -1, len(sizes)).transpose(0, 2, 1)
    taps = []
    for size, at in zip(sizes, columns.split(1, [1] * len(sizes))[::-1], strict=True):
        at = ((at + 1) * size - 1) / 2 if margin else (at + 1) / 2 * (size - 1)
        places, weights = _taps(at, mode)
        if padding == "reflection":
            places = emit("round", _reflected(places, -margin, size - 1 + margin))
        taps.append(
            _zero_outside((places, weights), size) if padding == "zeros" else (places, weights)
        )
    return _sample(x, taps).reshape(*x.shape[:2], *grid.shape[1:-1])


def _regions(node: Node, x: Value, images: Value, boxes: Value) -> Value:
    """Each box after the number of its image, as TVM takes them."""
    last = x.shape[0] - 1
    images = within(node, images, 0, last, "a batch index").at_least(0).at_most(last)
    return concat([images.astype(x.dtype).reshape(-1, 1), boxes], 1)


@converts("MaxRoiPool")
@in_float32
def _roi_pool(node: Node, x: Value, regions: Value) -> Value:
    """A corner that is halfway goes away from 0. TVM would round a negative one up."""
    images, boxes = regions.split(1, [1, 4])
    boxes = boxes * node["spatial_scale"]
    rounded = emit("floor", emit("abs", boxes) + 0.5)
    regions = _regions(node, x, images.astype("int64"), where(boxes < 0, 0 - rounded, rounded))
    return emit("vision.roi_pool", x, regions, (*node["pooled_shape"],), 1.0)


@converts("RoiAlign")
@in_float32
def _roi_align(node: Node, x: Value, boxes: Value, images: Value) -> Value:
    node.choice("mode", ("avg",))
    # Before opset 16 it has no such attribute, and no shift.
    is_shifted = node.get("coordinate_transformation_mode") == "half_pixel"
    boxes = boxes * node["spatial_scale"] - 0.5 * is_shifted
    regions = _regions(node, x, images, boxes)
    size = node["output_height"], node["output_width"]
    result = emit("vision.roi_align", x, regions, size, 1.0, node["sampling_ratio"], is_shifted)
    if node["sampling_ratio"] > 0 or not is_shifted:
        return result
    # A box with no area has no samples, and TVM then leaves its sums unwritten.
    left, top, right, bottom = (take(boxes, constant([[[n]]], "int64"), 1) for n in range(4))
    return where((left < right) & (top < bottom), result, 0)


@converts("DeformConv")
@in_float32
def _deformable_conv(
    node: Node, x: Value, weight: Value, offsets: Value, bias: Any = None, mask: Any = None
) -> Value:
    window, rank = stated_window(node, x.shape[2:], weight.shape[2:]), x.rank - 2
    batch, outputs, count = x.shape[0], offsets.shape[2:], math.prod(weight.shape[2:])
    planes, groups = batch * node["offset_group"], node["group"]
    shifts = offsets.reshape(planes, count, rank, -1).split(2, [1] * rank)
    kernel, points = (np.indices([*each]).reshape(rank, -1) for each in (window.kernel, outputs))
    taps = []
    for axis, size in enumerate(x.shape[2:]):
        starts = points[axis] * window.strides[axis] - window.before[axis]
        regular = kernel[axis][:, None] * window.dilations[axis] + starts
        at = shifts[axis].reshape(planes, 1, -1) + regular.ravel()
        taps.append(_zero_outside(_taps(at, "linear"), size))
    columns = _sample(x.reshape(planes, -1, *x.shape[2:]), taps)
    columns = columns * mask.reshape(planes, 1, -1) if mask else columns
    rows = weight.reshape(groups, weight.shape[0] // groups, -1)
    result = matmul(rows, columns.reshape(batch, groups, rows.shape[2], -1))
    result = result.reshape(batch, -1, *outputs)
    return result + bias.along(1, x.rank) if bias else result
