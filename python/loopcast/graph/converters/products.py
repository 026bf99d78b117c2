"""Matrix products, Einsum and convolutions."""

import collections
import functools
import operator
import re
from typing import Any

import numpy as np
from tvm import te

from loopcast.graph.converters.indexing import take
from loopcast.graph.converters.node import Node, converts
from loopcast.graph.converters.values import (
    Value,
    compute,
    concat,
    constant,
    emit,
    filled,
    require,
    unless_empty,
)
from loopcast.graph.converters.windows import sliding_window, stated_window


def matmul(a: Value, b: Value) -> Value:
    if a.is_empty or b.is_empty:
        return filled((np.zeros(a.shape, bool) @ np.zeros(b.shape, bool)).shape, 0, a.dtype)
    return unless_empty(emit("matmul", a, b), a, [a.rank - 1], 0)


@converts("MatMul")
def _matmul(node: Node, a: Value, b: Value) -> Value:
    return matmul(a, b)


@converts("Gemm")
def _gemm(node: Node, a: Value, b: Value, c: Value | None = None) -> Value:
    def scaled(x: Value, factor: float) -> Value:
        if factor == 1 or x.is_float:
            return x if factor == 1 else (x.widened() * factor).astype(x.dtype)
        require(factor == int(factor), "a fraction as the factor of integers is not supported")
        return x * int(factor)

    def turned(x: Value, is_turned: bool) -> Value:
        return (
            x.transpose(*range(x.rank - 2), x.rank - 1, x.rank - 2)
            if is_turned and x.rank > 1
            else x
        )

    require(b.rank == 2, "its second factor must be a matrix")
    a, b = turned(a, node["transA"]), turned(b, node["transB"])
    product = scaled(matmul(a, b), node["alpha"])
    return product + scaled(c, node["beta"]) if c and node["beta"] else product


def _subscripts(equation: str, operands: tuple[Value, ...]) -> tuple[list[list[str]], list[str]]:
    """The axes that an ellipsis stands for are named by their distance from its end."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    is_valid = all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", each) for each in (*terms, right))
    require(is_valid and len(terms) == len(operands), f"{equation!r} does not fit its operands")

    def letters(term: str, hidden: int) -> list[str]:
        front, dots, back = term.partition("...")
        return [*front, *(str(n) for n in range(hidden if dots else 0, 0, -1)), *back]

    hidden = [x.rank - len(term.replace(".", "")) for term, x in zip(terms, operands, strict=True)]
    inputs = [*map(letters, terms, hidden)]
    require([*map(len, inputs)] == [x.rank for x in operands], f"{equation!r} has other ranks")
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    return inputs, letters(right, max(hidden))


def _contract(operands: list[Value], inputs: list[list[str]], output: list[str]) -> Value:
    sizes: dict[str, int] = collections.defaultdict(lambda: 1)
    for x, term in zip(operands, inputs, strict=True):
        for letter, size in zip(term, x.shape, strict=True):
            require(1 in (size, sizes[letter]) or size == sizes[letter], "its sizes do not agree")
            sizes[letter] = sizes[letter] if size == 1 else size
    require({*output} <= {*sizes} and len({*output}) == len(output), "its output is not valid")
    shape = [sizes[each] for each in output]
    if 0 in sizes.values():
        return filled(shape, 0, operands[0].dtype)

    def element(index: list[Any], *given: Any) -> Any:
        tensors, extents = given[: len(operands)], given[len(operands) :]
        summed = {
            c: te.reduce_axis((0, n), f"k{c}")
            for c, n in zip(sizes, extents, strict=True)
            if sizes[c] != 1 and c not in output
        }
        at = dict(zip(output, index, strict=True)) | summed
        factors = (
            tensor(*(at[c] if n != 1 else 0 for c, n in zip(term, x.shape, strict=True)))
            for tensor, term, x in zip(tensors, inputs, operands, strict=True)
        )
        product = functools.reduce(operator.mul, factors)
        return te.sum(product, [*summed.values()]) if summed else product

    return compute("einsum", shape, element, *operands, *sizes.values())


@converts("Einsum")
def _einsum(node: Node, *operands: Value) -> Value:
    """Two operands at a time, from the left."""
    inputs, output = _subscripts(node["equation"], operands)
    rest = [*operands]
    while len(rest) > 2:
        later = {c for term in (*inputs[2:], output) for c in term}
        kept = [c for c in dict.fromkeys(inputs[0] + inputs[1]) if c in later]
        rest[:2], inputs[:2] = [_contract(rest[:2], inputs[:2], kept)], [kept]
    return _contract(rest, inputs, output)


def _biased(x: Value, bias: Value | None) -> Value:
    return x + bias.along(1, x.rank) if bias else x


def _kernel(node: Node, weight: Value) -> list[int]:
    kernel = [*map(int, weight.shape)][2:]  # None of its sizes can be in a range.
    require(node.get("kernel_shape", kernel) == kernel, "its kernel_shape is not its weight's")
    return kernel


@converts("Conv")
def convolve(node: Node, x: Value, weight: Value, bias: Value | None = None) -> Value:
    window, groups = sliding_window(node, x.shape[2:], _kernel(node, weight)), node["group"]
    fits = x.shape[1] == weight.shape[1] * groups and weight.shape[0] % groups == 0
    require(fits, f"a weight of {weight.shape} in {groups} groups does not fit {x.shape}")
    require((window.room >= 0).all(), "its window is larger than its input")
    if x.is_empty or weight.is_empty:
        shape = [x.shape[0], weight.shape[0], *(window.room // window.strides + 1).tolist()]
        return _biased(filled(shape, 0, x.dtype), bias)
    geometry = window.strides.tolist(), window.pads, window.dilations.tolist(), groups
    return _biased(emit(f"nn.conv{x.rank - 2}d", x, weight, *geometry), bias)


@converts("ConvTranspose")
def _conv_transpose(node: Node, x: Value, weight: Value, bias: Value | None = None) -> Value:
    """A convolution for each phase of the stride, all as one with more channels, and a shuffle.

    So no product is with an inserted zero, and it is tuned as any other convolution.
    """
    require(3 <= x.rank <= 5, "only 1 to 3 spatial axes are supported")
    window, groups = stated_window(node, x.shape[2:], _kernel(node, weight)), node["group"]
    fits = x.shape[1] == weight.shape[0] and x.shape[1] % groups == 0
    require(fits, f"a weight of {weight.shape} in {groups} groups does not fit {x.shape}")
    rank, mode, strides = x.rank - 2, node["auto_pad"], window.strides
    reach = (window.sizes - 1) * strides + window.span
    whole = reach + (node.get("output_padding") or 0)
    if wanted := node.get("output_shape"):
        # What is wanted beyond the whole goes at the end.
        window.share_out(np.maximum(whole - wanted[-rank:], 0), mode == "SAME_UPPER")
        window.after = whole - window.before - wanted[-rank:]
    elif mode.startswith("SAME"):
        window.share_out(np.maximum(whole - window.sizes * strides, 0), mode == "SAME_UPPER")
    first, end = window.before, whole - window.after
    require((first < end).all(), "its pads leave no output")
    taps = -(-window.span // strides)
    # So many steps of the stride reach the last wanted position.
    high = -(-end // strides)
    pads = [*(taps - 1).tolist(), *np.maximum(high - window.sizes, 0).tolist()]
    phases = _phases(weight, window.dilations, strides, taps, groups)
    result = emit(f"nn.conv{rank}d", x, phases, padding=pads, groups=groups)
    steps = result.shape[2:]
    result = result.reshape(x.shape[0], -1, *strides.tolist(), *steps)
    result = result.transpose(0, 1, *(a for n in range(2, x.rank) for a in (n + rank, n)))
    result = result.reshape(*result.shape[:2], *(strides * steps).tolist())
    for axis, bounds in enumerate(zip(first.tolist(), end.tolist(), strict=True), 2):
        result = result.slice(axis, *bounds)
    return _biased(result, bias)


def _phases(weight: Value, dilations: Any, strides: Any, taps: Any, groups: int) -> Value:
    """[in, out / groups, *kernel] becomes [out x phases, in / groups, *taps]."""
    inputs, outputs, *kernel = weight.shape
    rank = len(kernel)
    for axis, size in enumerate(kernel):
        places = (
            np.arange(taps[axis])[::-1] * strides[axis] + np.arange(strides[axis])[:, None]
        ).ravel()
        sources, rest = np.divmod(places, dilations[axis])
        sources = np.where((rest == 0) & (sources < size), sources, size)
        zero = filled(
            [1 if a == axis + 2 else n for a, n in enumerate(weight.shape)], 0, weight.dtype
        )
        extended = concat([weight, zero], axis + 2) if size in sources else weight
        weight = take(extended, constant(sources, "int64"), axis + 2)
    sizes = [int(n) for pair in zip(strides, taps, strict=True) for n in pair]
    weight = weight.reshape(groups, inputs // groups, outputs, *sizes)
    weight = weight.transpose(0, 2, *range(3, 3 + 2 * rank, 2), 1, *range(4, 4 + 2 * rank, 2))
    return weight.reshape(-1, inputs // groups, *taps.tolist())
