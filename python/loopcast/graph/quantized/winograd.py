"""A 3 x 3 convolution of integers by Winograd's minimal filtering, with no error at all.

F(m, 3) makes m x m results from (m + 2)^2 products for each pair of channels, and not from 9 m^2.
The transformed image and weights fit int16. The method's divisions all move to the end, and are
done modulo 2^32: by 3 as a product with its inverse, and by 2 as a shift. So sums may wrap on the
way, and only the result must leave room for that shift.
"""

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np
from tvm import te, tirx

from loopcast.graph.constants import constant_of
from loopcast.graph.quantized.steps import barrier

_WORD = 2**32
_LARGEST_STEP = 255
# Nominal costs, in products of a dot instruction: of a byte of weights, which comes from the last
# cache or from memory; and of a transformed element of the image, and of the result.
_WEIGHT_BYTE, _IMAGE_ELEMENT, _RESULT_ELEMENT = 4, 14, 24


class Method(NamedTuple):
    """Along one axis, results @ ((weights @ g) * (image @ d)) is g over d, times 2^shift."""

    image: list[list[int]]
    weights: list[list[int]]
    results: list[list[int]]
    shift: int

    @property
    def step(self) -> int:
        return len(self.results)

    @property
    def span(self) -> int:
        return len(self.image)


_THIRD = pow(3, -1, _WORD)
_METHODS = [
    # At the points 0, 1, -1 and infinity.
    Method(
        [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, -1, 0, 1]],
        [[1, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 1]],
        [[2, 1, 1, 0], [0, 1, -1, 2]],
        1,
    ),
    # And at 2 and -2.
    Method(
        [
            [4, 0, -5, 0, 1, 0],
            [0, -4, -4, 1, 1, 0],
            [0, 4, -4, -1, 1, 0],
            [0, -2, -1, 2, 1, 0],
            [0, 2, -1, -2, 1, 0],
            [0, 4, 0, -5, 0, 1],
        ],
        [[1, 0, 0], [1, 1, 1], [1, -1, 1], [1, 2, 4], [1, -2, 4], [0, 0, 1]],
        [
            [each * _THIRD for each in row]
            for row in (
                [6, -4, -4, 1, 1, 0],
                [0, -4, 4, 2, -2, 0],
                [0, -4, -4, 4, 4, 0],
                [0, -4, 4, 8, -8, 24],
            )
        ],
        3,
    ),
]


def _tiles(method: Method, height: int, width: int) -> tuple[int, int]:
    return -(-height // method.step), -(-width // method.step)


def _sides(call: Any) -> list[int] | None:
    sides = [*call.ty.shape.values][1:3]
    is_known = all(isinstance(each, tirx.IntImm) for each in sides)
    return [each.value for each in sides] if is_known else None


def best_method(call: Any, weights: np.ndarray) -> Method | None:
    """For a convolution with its channels last. None if the direct one is expected to be faster."""
    attributes, sides = call.attrs, _sides(call)
    steps = {*map(int, (*attributes.strides, *attributes.dilation, attributes.groups))}
    *window, inputs, outputs = weights.shape
    if window != [3, 3] or steps != {1} or not sides or inputs % 2:
        return None
    largest = _LARGEST_STEP * np.abs(weights, dtype="int16").sum((0, 1, 2), "int64").max()

    def cost(method: Method) -> float:
        products = inputs * outputs * method.span**2
        moves = (inputs * _IMAGE_ELEMENT + outputs * _RESULT_ELEMENT) * method.span**2
        return math.prod(_tiles(method, *sides)) * (products + moves) + 2 * products * _WEIGHT_BYTE

    exact = [each for each in _METHODS if largest << 2 * each.shift < _WORD // 2]
    best = min(exact, key=cost, default=None)
    direct = weights.size * (math.prod(sides) + _WEIGHT_BYTE)
    return best if best and cost(best) < direct else None


def _combination(table: te.Tensor, row: Any, term: Any) -> Any:
    """Unsigned, since TVM takes it that a signed sum never wraps."""
    terms = (table[row, n] * term(n).astype(table.dtype) for n in range(int(table.shape[1])))
    return functools.reduce(operator.add, terms)


def _transformed_image(
    x: te.Tensor, zero: te.Tensor, table: te.Tensor, method: Method, call: Any
) -> te.Tensor:
    (batch, height, width, channels), step, span = x.shape, method.step, method.span
    top, left = map(int, [*call.attrs.padding][:2])
    down, across = _tiles(method, *(_sides(call) or ()))

    def centred(n: Any, h: Any, w: Any, c: Any) -> Any:
        is_inside = tirx.all(h >= top, h < height + top, w >= left, w < width + left)
        value = x[n, h - top, w - left, c].astype("int16") - zero().astype("int16")
        return tirx.if_then_else(is_inside, value, tirx.const(0, "int16"))

    def by_columns(n: Any, y: Any, i: Any, w: Any, c: Any) -> Any:
        return _combination(table, i, lambda k: padded[n, y * step + k, w, c])

    def by_rows(n: Any, y: Any, i: Any, j: Any, z: Any, c: Any) -> Any:
        return _combination(table, j, lambda k: half[n, y, i, z * step + k, c]).astype("int16")

    padded = te.compute([batch, down * step + 2, across * step + 2, channels], centred, "padded")
    half = te.compute([batch, down, span, padded.shape[2], channels], by_columns, "columns")
    return te.compute([batch, down, span, span, across, channels], by_rows, "tiles")


def _products(tiles: te.Tensor, weights: te.Tensor) -> te.Tensor:
    c = te.reduce_axis((0, tiles.shape[-1]), "c")

    def element(n: Any, y: Any, i: Any, j: Any, z: Any, k: Any) -> Any:
        factors = tiles[n, y, i, j, z, c], weights[i, j, c, k]
        return te.sum(factors[0].astype("int32") * factors[1].astype("int32"), c)

    return te.compute([*[*tiles.shape][:-1], weights.shape[-1]], element, "products")


def _results(sums: te.Tensor, table: te.Tensor, method: Method, call: Any) -> te.Tensor:
    (_, height, width, channels), batch, step = call.ty.shape.values, sums.shape[0], method.step

    def by_columns(n: Any, h: Any, j: Any, z: Any, k: Any) -> Any:
        return _combination(table, h % step, lambda i: sums[n, h // step, i, j, z, k])

    def by_rows(n: Any, h: Any, w: Any, k: Any) -> Any:
        total = _combination(table, w % step, lambda j: half[n, h, j, w // step, k])
        return total.astype("int32") >> 2 * method.shift

    half = te.compute([batch, height, method.span, sums.shape[4], channels], by_columns, "columns")
    return te.compute([batch, height, width, channels], by_rows, "results")


def convolve(
    builder: Any, call: Any, x: Any, zero: Any, weights: np.ndarray, method: Method
) -> Any:
    """The sums of `call`, from bytes and their zero point."""
    spread = np.array(method.weights, "int16")
    transformed = np.einsum("ir,jrck->ijck", spread, np.einsum("js,rsck->jrck", spread, weights))
    image = constant_of(np.array(method.image) % 2**16, "uint16")
    results = constant_of(np.array(method.results) % _WORD, "uint32")
    transform, restore = (
        functools.partial(each, method=method, call=call) for each in (_transformed_image, _results)
    )
    tiles = builder.emit_te(
        transform, builder.emit(barrier(x)), zero, image, primfunc_name_hint="winograd_image"
    )
    operands = builder.emit(barrier(tiles)), constant_of(transformed, "int16")
    sums = builder.emit_te(_products, *operands, primfunc_name_hint="winograd_products")
    return builder.emit_te(
        restore, builder.emit(barrier(sums)), results, primfunc_name_hint="winograd_results"
    )
