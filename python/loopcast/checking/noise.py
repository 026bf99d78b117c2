"""How much noise stands for the rounding of one operator, relative to each of its results."""

import math
from collections.abc import Sequence
from typing import TypeGuard

# A few units of the last place, as an approximation of exp or a fused multiply-add differs by.
ELEMENTWISE = {"float64": 2.0**-50, "float32": 2.0**-21, "float16": 2.0**-10, "bfloat16": 2.0**-7}
# Whole numbers up to this are taken to be exact, as masks and counts are, and get no noise.
LARGEST_EXACT = 256.0
_UNKNOWN_TERMS = 4096

Shape = Sequence[int | str] | None


def _is_known(shape: Shape) -> TypeGuard[Sequence[int]]:
    return shape is not None and str not in map(type, shape)


def _terms(operator: str, shapes: Sequence[Shape]) -> float:
    known = [each or [1] for each in shapes if _is_known(each)]
    if len(known) < max(len(shapes), 2):
        return _UNKNOWN_TERMS
    result, first, *others = known
    if "conv" in operator.lower() and others:
        return math.prod(others[0]) / max(min(first[1], result[1]), 1)
    # A reduction shrinks its operand. A product, a softmax or a norm sums along its last axis.
    return max(math.prod(first) / max(math.prod(result), 1), first[-1])


def summing(operator: str, dtype: str, shapes: Sequence[Shape]) -> float:
    """For a sum in another order, whose roundings add up like a random walk.

    `shapes` are those of its result and its first operands. Narrow types are summed in float32.
    """
    unit = 2.0**-53 if dtype == "float64" else 2.0**-24
    return max(ELEMENTWISE[dtype], unit * math.sqrt(_terms(operator, shapes)))
