"""A node as its converter sees it, and the table of converters."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import helper

from loopcast.graph.converters.values import NARROW, Refusal, Value, require

Converter = Callable[..., Any]

# By operator. One of another domain than ONNX's own is "domain.Operator".
CONVERTERS: dict[str, Converter] = {}


@dataclasses.dataclass
class Node:
    """`attributes` include the defaults, and have text as str. `wanted` has a flag for each output.

    `run(graph, operands)` imports one of its subgraphs. `label` names it in a run-time error.
    """

    operator: str
    opset: int
    attributes: Mapping[str, Any]
    wanted: Sequence[bool]
    label: str
    run: Callable[[Any, Sequence[Any]], list[Any]]

    def __getitem__(self, name: str) -> Any:
        require(name in self.attributes, f"it lacks the attribute {name}")
        return self.attributes[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def choice(self, name: str, options: Sequence[Any]) -> Any:
        """The first option is the default."""
        if (chosen := self.get(name, options[0])) not in options:
            raise Refusal(f"its {name} is {chosen!r}, which is not supported")
        return chosen

    def numbers(self, name: str, operand: Value | None) -> list[Any]:
        """What is an attribute in older opsets and a constant input in newer ones, or else []."""
        values = self.get(name, []) if operand is None else operand.known(f"input {name}")
        return np.ravel(values).tolist()

    def wants(self, output: int) -> bool:
        return output < len(self.wanted) and self.wanted[output]


def converts(*operators: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(operators, converter))
        return converter

    return register


def in_float32(converter: Converter) -> Converter:
    """For an operator of several steps: with a narrow first operand, it rounds only once."""

    def narrowed(result: Value | None, dtype: str) -> Value | None:
        return result.astype(dtype) if result and result.dtype == "float32" else result

    @functools.wraps(converter)
    def convert(node: Node, *operands: Any) -> Any:
        if (dtype := operands[0].dtype) not in NARROW:
            return converter(node, *operands)
        results = converter(node, *(each and each.widened() for each in operands))
        return tuple(narrowed(each, dtype) for each in as_tuple(results))

    return convert


def optionals(operands: Sequence[Any], count: int) -> list[Any]:
    """The first `count`, with None for those that are left off the end."""
    return [*operands, *[None] * count][:count]


def as_tuple(results: Any) -> tuple[Any, ...]:
    """A list is one result, a sequence."""
    return results if isinstance(results, tuple) else (results,)


def dtype_of(kind: int) -> str:
    require(kind in helper.get_all_tensor_dtypes(), f"ONNX has no type {kind}")
    return helper.tensor_dtype_to_np_dtype(kind).name
