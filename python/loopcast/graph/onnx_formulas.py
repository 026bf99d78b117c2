"""Arithmetic on shapes that have sizes in a range. Its results stay formulas where they can."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import helper

from loopcast.graph.converters.node import dtype_of
from loopcast.graph.converters.values import SMALL, Value, constant
from loopcast.workloads.sizes import Extent, Undecided, greatest, least

# By the operands whose elements they move.
_MOVES = dict.fromkeys(
    (
        "Expand",
        "Flatten",
        "Gather",
        "Reshape",
        "Slice",
        "Split",
        "Squeeze",
        "Tile",
        "Transpose",
        "Unsqueeze",
    ),
    slice(1),
) | {"Concat": slice(None), "Where": slice(1, 3)}


def _equal(a: Extent, b: Extent) -> bool:
    return a == b or not (a < b or a > b)


def _quotient(a: Extent, b: Extent) -> Extent:
    """ONNX rounds toward zero, and Python down."""
    if not (a >= 0 and b >= 0 and b):
        raise Undecided
    return a // b


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Abs": lambda a: greatest(a, -a),
    "Add": operator.add,
    "Div": _quotient,
    "Max": lambda *sizes: functools.reduce(greatest, sizes),
    "Min": lambda *sizes: functools.reduce(least, sizes),
    "Mod": lambda a, b: a - _quotient(a, b) * b,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Sub": operator.sub,
}
_TESTS: dict[str, Callable[..., Any]] = {
    "Equal": _equal,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
}


def _is_known(operand: Any) -> bool:
    is_given = isinstance(operand, Value) and operand.array is not None and operand.size <= SMALL
    return operand is None or is_given or _has_formulas(operand)


def _has_formulas(operand: Any) -> bool:
    return isinstance(operand, Value) and operand.formulas is not None


def _moved(
    operands: list[Any], moved: slice, convert: Callable[[list[Any]], Sequence[Any]]
) -> list[Value] | None:
    """The operator runs on the elements' places in a table."""
    table: list[Extent] = []
    coded = [*operands]
    for place in range(len(operands))[moved]:
        elements = operands[place].known("")
        coded[place] = constant(
            len(table) + np.arange(elements.size).reshape(elements.shape), "int64"
        )
        table += elements.ravel().tolist()
    if any(map(_has_formulas, coded)):
        return None
    places, dtype = [each.array for each in convert(coded)], operands[moved][0].dtype
    if any(each is None for each in places):
        return None
    return [constant(np.array(table, object)[each], dtype) for each in places]


def formula_results(
    node: Any, operands: list[Any], convert: Callable[[list[Any]], Sequence[Any]]
) -> list[Value] | None:
    """None if the node's converter is to compute them. `convert` imports it on other operands."""
    if node.domain or not any(map(_has_formulas, operands)) or not all(map(_is_known, operands)):
        return None
    name, first = node.op_type, operands[0]
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    if name in _MOVES:
        return _moved(operands, _MOVES[name], convert)
    if name == "Cast" and (dtype := dtype_of(attributes["to"])) in ("int32", "int64"):
        return [constant(first.formulas, dtype)]
    if name == "ReduceProd" and first.rank == 1 and not attributes.get("noop_with_empty_axes"):
        product = constant(math.prod(first.known("").tolist()), first.dtype)
        return [product.reshape(*[1] * attributes.get("keepdims", 1))]
    if (function := (_ARITHMETIC | _TESTS).get(name)) is None:
        return None
    try:
        elements = (each.known("").astype(object) for each in operands)
        results = np.frompyfunc(function, len(operands), 1)(*elements)
    except Undecided:
        return None
    return [constant(results, "bool" if name in _TESTS else first.dtype)]
