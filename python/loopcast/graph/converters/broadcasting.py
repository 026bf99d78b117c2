"""Broadcasting among sizes that may be in a range."""

import itertools
from collections.abc import Sequence
from typing import Any

from tvm import relax

from loopcast.graph.bindings import operator_of, sizes_of
from loopcast.workloads.sizes import Extent, Size, Undecided, bounds_of, ranges_in


class Mismatch(Undecided):
    """Two sizes that must be equal are not so for all their values."""

    def __init__(self, a: Extent, b: Extent) -> None:
        super().__init__(f"its sizes {a} and {b} must be equal, but can differ in their ranges")
        self._sizes = a, b

    @property
    def tie(self) -> dict[str, Extent]:
        """A variable that can stand for the other size, with that size; or else nothing."""
        for own, other in itertools.permutations(self._sizes):
            if isinstance(own, Size) and own.name and isinstance(other, Size):
                is_same_range = bounds_of(own) == bounds_of(other)
                if own.name not in other.ranges and (is_same_range or not other.name):
                    return {own.name: other}
        return {}


def broadcast_shape(*shapes: Sequence[Extent]) -> list[Extent]:
    shape: list[Extent] = []
    for sizes in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        first, *others = [*dict.fromkeys(each for each in sizes if each != 1)] or [1]
        if others:
            raise Mismatch(first, others[0]) if ranges_in(sizes) else ValueError(shapes)
        shape.insert(0, first)
    return shape


def require_broadcasting(call: Any) -> None:
    """TVM takes it on trust that two symbolic sizes agree, and would read out of bounds."""
    operator = operator_of(call)
    if operator in ("", "call_tir") or not isinstance(call.ty, relax.TensorType):
        return
    operands = call.args[0].fields if operator == "concat" else call.args
    shapes: Any = [sizes_of(each) for each in operands if isinstance(each.ty, relax.TensorType)]
    if None in shapes or not ranges_in([*itertools.chain(*shapes)]):
        return
    if operator == "concat":
        for axis, (first, *others) in enumerate(zip(*shapes, strict=True)):
            for other in others if axis != call.attrs.axis % call.ty.ndim else ():
                _require_equal(first, other)
    elif operator == "broadcast_to":
        for own, wanted in zip(shapes[0][::-1], (sizes_of(call) or [])[::-1], strict=False):
            _require_equal(wanted if own == 1 else own, wanted)
    elif operator == "matmul":
        _require_equal(shapes[0][-1], shapes[1][-2:][0])
        broadcast_shape(*(each[:-2] for each in shapes))
    elif sizes_of(call) is None and len(shapes) > 1:
        broadcast_shape(*shapes)


def require_covering(positions: Sequence[Extent], sizes: Sequence[Extent]) -> None:
    """For positions of this shape, counted from sizes alone, that index axes of these `sizes`.

    transformers reads a mask so, at 0 to past + length. Nothing else says how long the mask is.
    """
    indexed, counted = ranges_in(sizes), ranges_in(positions)
    free = [Size.ranging(name, each) for name, each in indexed.items() if name not in counted]
    counts = [each for each in positions if ranges_in([each]).keys() - indexed.keys()]
    for size, count in itertools.product(free, counts):
        is_pair = len(free) == len(counts) == 1 or bounds_of(size) == bounds_of(count)
        if is_pair and bounds_of(size - count).low < 0 and Mismatch(size, count).tie:
            raise Mismatch(size, count)


def _require_equal(a: Extent, b: Extent) -> None:
    if a != b:
        raise Mismatch(a, b)
