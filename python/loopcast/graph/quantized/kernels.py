"""Products of bytes as TIR defines them, spelled so that the intrinsics match.

`prepare` makes an element of the first factor from a byte and the zero point. An image is padded
with what it makes of the zero point itself.
"""

from collections.abc import Callable
from typing import Any

from tvm import te, tirx

from loopcast.graph.operators import convolved
from loopcast.graph.quantized.steps import element_of, is_one

Prepare = Callable[[Any, Any], Any]


def as_unsigned(x: Any, _zero: Any) -> Any:
    """An int8 gets 128 added."""
    return x if str(x.ty.dtype) == "uint8" else x.astype("uint8") ^ tirx.const(128, "uint8")


def as_signed(x: Any, _zero: Any) -> Any:
    """A uint8 has 128 taken off."""
    return x if str(x.ty.dtype) == "int8" else x.astype("int8") ^ tirx.const(-128, "int8")


def as_word(x: Any, zero: Any) -> Any:
    return x.astype("int16") - zero.astype("int16")


def as_float(x: Any, zero: Any) -> Any:
    return x.astype("float32") - zero


def prepared(x: te.Tensor, zero: te.Tensor, prepare: Prepare) -> te.Tensor:
    if (prepare, str(x.dtype)) in ((as_unsigned, "uint8"), (as_signed, "int8")):
        return x
    return te.compute(x.shape, lambda *index: prepare(x(*index), zero()), f"{prepare.__name__}_of")


def matmul(x: te.Tensor, weights: te.Tensor) -> te.Tensor:
    """Both have two axes or more."""
    k = te.reduce_axis((0, x.shape[-1]), "k")

    def element(*index: Any) -> Any:
        *outer, row, column = index
        first, second = element_of(x, [*outer, row, k]), element_of(weights, [*outer, k, column])
        return te.sum(first.astype("int32") * second.astype("int32"), k)

    rank = max(x.ndim, weights.ndim)
    first, second = ([1] * (rank - each.ndim) + [*each.shape] for each in (x, weights))
    outer = [b if is_one(a) else a for a, b in zip(first[:-2], second[:-2], strict=True)]
    return te.compute([*outer, first[-2], second[-1]], element, "matmul")


def _outside(zero: te.Tensor, prepare: Prepare) -> Any:
    value = prepare(zero(), zero())
    return value if prepare in (as_unsigned, as_signed) else tirx.const(0, value.ty.dtype)


def conv2d(
    x: te.Tensor, zero: te.Tensor, weights: te.Tensor, prepare: Prepare, call: Any
) -> te.Tensor:
    """With its channels last."""
    top, left, bottom, right = pads = [*map(int, call.attrs.padding)]
    batch, height, width, channels = x.shape

    def padded(n: Any, h: Any, w: Any, c: Any) -> Any:
        is_inside = tirx.all(h >= top, h < height + top, w >= left, w < width + left)
        value = prepare(x(n, h - top, w - left, c), zero())
        return tirx.if_then_else(is_inside, value, _outside(zero, prepare))

    shape = [batch, height + top + bottom, width + left + right, channels]
    image = te.compute(shape, padded, "padded") if any(pads) else prepared(x, zero, prepare)
    return convolved(image, weights, call)


def conv2d_by_rows(
    x: te.Tensor, zero: te.Tensor, weights: te.Tensor, prepare: Prepare, call: Any
) -> te.Tensor:
    """For an image with too few channels for a dot product, such as three.

    A row of the window is one run of bytes. `weights` are [rows, run, outputs], and may have zeros
    that make the run longer.
    """
    top, left, bottom, _ = map(int, call.attrs.padding)
    (batch, height, width, channels), (rows, run, _) = x.shape, weights.shape
    (down, across), dilation = call.attrs.strides, call.attrs.dilation[0]
    shape = [batch, *[*call.ty.shape.values][1:]]

    def padded(n: Any, h: Any, place: Any) -> Any:
        own = place - left * channels
        is_inside = tirx.all(h >= top, h < height + top, own >= 0, own < width * channels)
        value = prepare(x(n, h - top, own // channels, own % channels), zero())
        return tirx.if_then_else(is_inside, value, _outside(zero, prepare))

    def element(n: Any, h: Any, w: Any, channel: Any) -> Any:
        first = image[n, h * down + r * dilation, w * across * channels + c]
        return te.sum(first.astype("int32") * weights[r, c, channel].astype("int32"), [r, c])

    length = (shape[2] - 1) * across * channels + run
    image = te.compute([batch, height + top + bottom, length], padded, "padded")
    r, c = te.reduce_axis((0, rows), "r"), te.reduce_axis((0, run), "c")
    return te.compute(shape, element, "conv2d")


def less_multiple(sums: te.Tensor, factor: Any, terms: te.Tensor) -> te.Tensor:
    """sums - factor * terms, which broadcast."""

    def element(*index: Any) -> Any:
        return sums(*index) - factor.astype("int32") * element_of(terms, index)

    return te.compute(sums.shape, element, "corrected")
