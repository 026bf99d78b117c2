"""Operands that are an error for some values: refused if constant, or else checked at run time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm import relax

from loopcast.graph.assertions import asserting
from loopcast.graph.converters.broadcasting import require_covering
from loopcast.graph.converters.node import Node
from loopcast.graph.converters.values import Value, bound, builder, constant, require, where
from loopcast.workloads.sizes import Extent, bounds_of, ranges_in


def _checked(
    node: Node, x: Value, ranges: list[tuple[int, int]], inside: bool, fault: str
) -> Value:
    if x.array is not None:
        low, high = np.array(ranges).T
        require((((x.array >= low) & (x.array <= high)) == inside).all(), fault)
        return x
    function = asserting(x.extents, x.dtype, ranges, inside, f"In {node.label}, {fault}.")
    return bound(relax.call_tir(builder().add_func(function, "check"), [x.expr], x.expr.ty))


def within(node: Node, x: Value, low: int, high: int, role: str) -> Value:
    return _checked(node, x, [(low, high)], True, f"{role} is not within {low} to {high}")


def nonzero(node: Node, divisor: Value) -> Value:
    return _checked(node, divisor, [(0, 0)], False, "an integer is divided by zero")


def _ranged_positions(node: Node, indices: Value, sizes: Sequence[Extent], fault: str) -> Value:
    if indices.array is not None:
        smallest = np.array([bounds_of(each).low for each in sizes])
        if ((indices.array >= 0) & (indices.array < smallest)).all():
            return constant(indices.array, "int64")
    if indices.is_from_sizes and indices.sizes:
        require_covering(indices.shape, sizes)
    limits = constant(sizes if sizes[1:] else sizes[0], "int64")
    indices = indices.astype("int64")
    found = where(indices < 0, indices + limits, indices)
    clamped = found.at_most(limits - 1).at_least(0)
    faults = ((found < 0) | (found >= limits)).astype("int64")
    return clamped + _checked(node, faults, [(0, 0)], True, fault)  # The sum keeps the check alive.


def positions(node: Node, indices: Value, sizes: Sequence[Any]) -> Value:
    """Indices counted from the front. With several sizes, its last axis has an index for each.

    They are also clamped, as a GPU runs no check, and a kernel is verified on random values.
    """
    require("int" in indices.dtype, f"its indices are {indices.dtype}, and no integers")
    fault = f"an index is out of range for a size of {' x '.join(map(str, sizes))}"
    require(all(sizes), fault)
    if ranges_in(sizes):
        return _ranged_positions(node, indices, sizes, fault)
    indices = _checked(node, indices, [(-size, size - 1) for size in sizes], True, fault)
    limits = np.array(sizes if sizes[1:] else sizes[0])
    if indices.array is not None:
        return constant(indices.array % limits, "int64")
    indices = indices.astype("int64")
    return where(indices < 0, indices + limits, indices).at_least(0).at_most(limits - 1)
