"""Values to run an export on."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from loopcast.base.errors import InputError, unknown_name
from loopcast.base.terminal import escaped
from loopcast.checking.inputs import is_float
from loopcast.checking.source import resized
from loopcast.exporting.interface import Interface, Point
from loopcast.loading.arguments import Argument
from loopcast.measure.standalone import ProgramFailure, Value

Outcome = TypeVar("Outcome")

# Wide integers may be indices, divisors or sizes, and a folder does not say which. The first of
# these ranges that the library takes is used.
_INTEGERS = ((0, 1), (1, 1), (0, 0))


def _drawn(dtype: str, shape: list[int], ends: tuple[int, int], seed: int) -> np.ndarray:
    random = np.random.default_rng(seed)
    if is_float(dtype):
        return np.asarray(random.random(shape, "float32") * 2 - 1).astype(dtype)
    return np.asarray(random.integers(*ends, shape, endpoint=True)).astype(dtype)


def _number(operand: Argument, value: Any) -> Value:
    if is_float(operand.dtype):
        return float(np.array(value, "float64" if operand.dtype == "float64" else "float32"))
    return bool(value) if operand.dtype == "bool" else int(value)


class Examples:
    """`given` has the user's own inputs, which are cut or repeated to each size."""

    def __init__(self, interface: Interface, given: Mapping[str, np.ndarray]) -> None:
        inputs = {each.name: each for each in interface.arguments if each.shape is not None}
        for name, array in given.items():
            if name not in inputs:
                raise unknown_name("input", escaped(name), map(escaped, inputs))
            if array.ndim != len(inputs[name].shape or ()) or not array.size:
                raise InputError(escaped(f"The input {name} must be {inputs[name]}."))
        self._given = given

    def _value(
        self, interface: Interface, place: int, point: Point, ends: tuple[int, int]
    ) -> Value:
        each = interface.operands[place]
        if each.shape is None:
            return _number(each, {**interface.values, **point}.get(each.name, 1))
        dtype, shape = str(each.dtype), interface.shape_at(each, point)
        if each.name in self._given and place < len(interface.arguments):
            return np.asarray(resized(self._given[each.name], shape)).astype(dtype)
        return _drawn(dtype, shape, ends, place)

    def choices(self, interface: Interface, point: Point) -> Iterator[list[Value]]:
        """For all the operands. Outputs start out random too."""
        has_integers = any("int" in str(each.dtype) for each in interface.arguments)
        for ends in _INTEGERS if has_integers else _INTEGERS[:1]:
            yield [self._value(interface, n, point, ends) for n in range(len(interface.operands))]

    def first_taken(
        self, interface: Interface, point: Point, run: Callable[[list[Value]], Outcome]
    ) -> tuple[list[Value], Outcome]:
        failures = []
        for values in self.choices(interface, point):
            try:
                return values, run(values)
            except ProgramFailure as failure:
                failures.append(str(failure))
        is_input = "only TVM's runtime" not in failures[0]
        raise InputError(
            escaped(f"The library does not run by itself{where(point)}: {failures[0].rstrip('.')}.")
            + " If its inputs are at fault, give valid ones with --inputs FILE.npz." * is_input
        )


def where(point: Point) -> str:
    sizes = " and ".join(f"{name} is {size}" for name, size in point.items())
    return f", where {sizes}" if sizes else ""
