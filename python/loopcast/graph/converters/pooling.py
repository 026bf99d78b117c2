"""Pooling, its inverse, and Col2Im."""

import functools
import math
from typing import Any

import numpy as np

from loopcast.graph.converters.guards import positions
from loopcast.graph.converters.indexing import counting, scatter_rows, take
from loopcast.graph.converters.node import Node, converts, in_float32
from loopcast.graph.converters.values import Value, constant, emit, filled, require
from loopcast.graph.converters.windows import Window, sliding_window, stated_window


def _pooling_window(node: Node, x: Value) -> tuple[Window, np.ndarray]:
    """The window's `after` includes what ceil_mode adds. Also gives it as it was stated."""
    window = sliding_window(node, x.shape[2:], node["kernel_shape"])
    stated = window.after
    if node.get("ceil_mode"):
        steps = -(-window.room // window.strides)
        steps -= (
            steps * window.strides >= window.sizes + window.before
        )  # It would start in the pad.
        window.after = np.maximum(stated + steps * window.strides - window.room, 0)
    require((window.room >= 0).all(), "its window is larger than its input")
    return window, stated


def _taps(window: Window) -> list[np.ndarray]:
    """For each axis, the positions that each window reads: a matrix, [windows, kernel]."""
    axes = window.room, window.strides, window.kernel, window.dilations, window.before
    return [
        np.arange(0, room + 1, stride)[:, None] + np.arange(kernel) * dilation - before
        for room, stride, kernel, dilation, before in zip(*axes, strict=True)
    ]


def _pool(kind: str, x: Value, window: Window, **options: Any) -> Value:
    geometry = window.kernel.tolist(), window.strides.tolist(), window.pads
    return emit(f"nn.{kind}_pool{x.rank - 2}d", x, *geometry, window.dilations.tolist(), **options)


@converts("AveragePool")
def _average_pool(node: Node, x: Value) -> Value:
    window, after = _pooling_window(node, x)
    with_pads = bool(node.get("count_include_pad"))
    ends = -window.before * with_pads, window.sizes + after * with_pads
    axes = zip(_taps(window), *ends, strict=True)
    counts = [((taps >= low) & (taps < high)).sum(1) for taps, low, high in axes]
    factors = window.kernel.prod() / np.maximum(functools.reduce(np.multiply.outer, counts), 1)
    if (factors == 1).all():
        return _pool("avg", x, window, count_include_pad=True)
    return (_pool("avg", x.widened(), window, count_include_pad=True) * factors).astype(x.dtype)


@converts("LpPool")
@in_float32
def _lp_pool(node: Node, x: Value) -> Value:
    window, p = _pooling_window(node, x)[0], node["p"]
    means = _pool("avg", emit("abs", x) ** p, window, count_include_pad=True)
    return (means * window.kernel.prod()) ** (1 / p)


def _flat_taps(taps: list[np.ndarray], sizes: np.ndarray, order: str = "C") -> np.ndarray:
    """[windows, kernel], over all axes. Positions outside count as the nearest."""
    rank = len(taps)
    shapes = (
        [n if a == axis else 1 for n in t.shape for a in range(rank)] for axis, t in enumerate(taps)
    )
    grids = np.broadcast_arrays(*map(np.reshape, taps, shapes))
    flat = np.ravel_multi_index(grids, sizes, "clip", order)  # type: ignore[call-overload]
    return flat.reshape(math.prod(flat.shape[:rank]), -1)


def _places_of_maxima(node: Node, x: Value, window: Window) -> Value:
    taps = []
    for each, size in zip(_taps(window), window.sizes, strict=True):
        # A tap in the padding repeats its nearest one inside, and so never wins a tie wrongly.
        inside = (each >= 0) & (each < size)
        first, last = (
            pick(each, 1, where=inside, initial=start)
            for pick, start in ((np.min, size), (np.max, 0))
        )
        taps.append(np.clip(each, first[:, None], last[:, None]))
    planes = x.reshape(math.prod(x.shape[:2]), -1)
    read = constant(_flat_taps(taps, window.sizes), "int64")
    best = emit("argmax", take(planes, read, 1), 2)
    named = _flat_taps(taps, window.sizes, "F" if node.get("storage_order") else "C")
    found = take(
        constant(named.ravel(), "int64"), best + np.arange(0, named.size, read.shape[1]), 0
    )
    return found + counting(found.shape, 0) * planes.shape[1]


@converts("MaxPool")
def _max_pool(node: Node, x: Value) -> Any:
    window = _pooling_window(node, x)[0]
    result = _pool("max", x, window)
    return (
        (result, _places_of_maxima(node, x, window).reshape(*result.shape))
        if node.wants(1)
        else result
    )


@converts("MaxUnpool")
def _max_unpool(node: Node, x: Value, indices: Value, shape: Value | None = None) -> Value:
    window = stated_window(node, x.shape[2:], node["kernel_shape"])
    spatial = (window.sizes - 1) * window.strides + window.kernel - window.before - window.after
    sizes = node.numbers("output_shape", shape) or [*x.shape[:2], *spatial.tolist()]
    zeros = constant(0, x.dtype).broadcast([math.prod(sizes), 1])
    return scatter_rows(zeros, positions(node, indices, zeros.shape[:1]), x).reshape(*sizes)


@converts("Col2Im")
def _columns_to_image(node: Node, x: Value, image: Value, block: Value) -> Value:
    window = stated_window(
        node, node.numbers("image_shape", image), node.numbers("block_shape", block)
    )
    whole = window.sizes + window.before + window.after
    taps = [each + low for each, low in zip(_taps(window), window.before, strict=True)]
    places = _flat_taps(taps, whole).T
    require(x.shape[2] == places.shape[1], f"it needs {places.shape[1]} blocks, not {x.shape[2]}")
    columns = x.reshape(-1, places.size).transpose(1, 0)
    zeros = filled([], 0, x.dtype).broadcast([int(whole.prod()), columns.shape[1]])
    sums = scatter_rows(zeros, constant(places, "int64"), columns, "add")
    result = sums.transpose(1, 0).reshape(x.shape[0], -1, *whole.tolist())
    for axis, (low, size) in enumerate(
        zip(window.before.tolist(), window.sizes.tolist(), strict=True), 2
    ):
        result = result.slice(axis, low, low + size)
    return result
