"""Matrix products, Einsum and convolutions."""

import collections
import functools
import operator
import re
from typing import Any

import numpy as np
from tvm import te

from loopcast.graph.converters.node import Node, converts
from loopcast.graph.converters.values import (
    Value,
    compute,
    emit,
    filled,
    require,
    unless_empty,
)
from loopcast.graph.converters.windows import sliding_window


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


def biased(x: Value, bias: Value | None) -> Value:
    return x + bias.along(1, x.rank) if bias else x


def kernel_of(node: Node, weight: Value) -> list[int]:
    kernel = [*map(int, weight.shape)][2:]  # None of its sizes can be in a range.
    require(node.get("kernel_shape", kernel) == kernel, "its kernel_shape is not its weight's")
    return kernel


@converts("Conv")
def convolve(node: Node, x: Value, weight: Value, bias: Value | None = None) -> Value:
    window, groups = sliding_window(node, x.shape[2:], kernel_of(node, weight)), node["group"]
    fits = x.shape[1] == weight.shape[1] * groups and weight.shape[0] % groups == 0
    require(fits, f"a weight of {weight.shape} in {groups} groups does not fit {x.shape}")
    require((window.room >= 0).all(), "its window is larger than its input")
    if x.is_empty or weight.is_empty:
        shape = [x.shape[0], weight.shape[0], *(window.room // window.strides + 1).tolist()]
        return biased(filled(shape, 0, x.dtype), bias)
    geometry = window.strides.tolist(), window.pads, window.dilations.tolist(), groups
    return biased(emit(f"nn.conv{x.rank - 2}d", x, weight, *geometry), bias)
