"""Sizes that are only known to lie in a range, and arithmetic on them."""

import ast
import collections
import itertools
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import tvm
from tvm import tirx

from loopcast.base.errors import InputError

# The names of the variables that are multiplied, in order.
_Monomial = tuple[str, ...]
# TVM copies a variable into each kernel and keeps nothing but its name, so that holds the range.
_NAME = re.compile(r"(.*)=(\d+)\.\.(\d+)", re.DOTALL)


class Undecided(Exception):
    """The answer differs within the range. The text is the end of a sentence."""


class Range(NamedTuple):
    """Both ends belong to it."""

    low: int
    high: int

    def __str__(self) -> str:
        return f"{self.low}..{self.high}"

    def clamp(self, size: int) -> int:
        return min(max(size, self.low), self.high)

    @property
    def middle(self) -> int:
        """On a logarithmic scale, and odd where it can be."""
        return self.clamp(math.isqrt(max(self.low, 1) * self.high) | 1)


def size_or_range(given: Any) -> int | Range:
    """From a number, a pair of ends, or text such as 128 or 1..512."""
    try:
        ends = given.split("..") if isinstance(given, str) else given
        ends = ends if isinstance(ends, list | tuple) else [ends]
        low, high = ends * 2 if len(ends) == 1 else ends
        low, high = (int(n) if isinstance(n, str) else operator.index(n) for n in (low, high))
    except (TypeError, ValueError):
        raise InputError(f"{given!r} is neither a size nor a range, such as 1..512.") from None
    if low != high and not 0 <= low < high:
        raise InputError(f"The range {low}..{high} must rise, from 0 or more.")
    return low if low == high else Range(low, high)


def ranged_variable(name: str, limits: Range, dtype: str = "int64") -> Any:
    return tirx.Var(f"{name}={limits}", dtype)


def named_range(variable_name: str) -> tuple[str, Range] | None:
    match = _NAME.fullmatch(variable_name)
    return (match[1], Range(int(match[2]), int(match[3]))) if match else None


def _comparison(test: Callable[[int, int], bool]) -> Any:
    def compare(self: "Size", other: Any) -> Any:
        if not _is_size(other):
            return NotImplemented
        answers = {test(end, 0) for end in bounds_of(self - other)}
        if len(answers) > 1:
            raise Undecided(f"{self} is below {other} only in a part of {self.ranges_text}")
        return answers.pop()

    return compare


class Size:
    """A polynomial in ranged variables. Arithmetic gives an int wherever the result is constant.

    Two are equal only if they are so for all values. Taken for a number, it raises `Undecided`.
    """

    def __init__(self, terms: Mapping[_Monomial, int], variables: Mapping[str, Any]) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: (not term[0], term[0])))
        self.variables = {name: variables[name] for name in sorted({*itertools.chain(*terms)})}

    @staticmethod
    def ranging(name: str, limits: Range) -> "Size":
        return _variable(ranged_variable(name, limits))

    @property
    def ranges(self) -> dict[str, Range]:
        return dict(filter(None, map(named_range, self.variables)))

    @property
    def ranges_text(self) -> str:
        return " and ".join(self.variables)

    @property
    def name(self) -> str | None:
        """If it is one variable, and nothing more."""
        return str(self) if str(self) in self.ranges else None

    def _evaluated(self, values: Mapping[str, Any]) -> Any:
        terms = (math.prod((values[n] for n in m), start=c) for m, c in self.terms.items())
        return sum(terms)

    def at(self, sizes: Mapping[str, "Extent"]) -> "Extent":
        """With these in place of the variables that they name."""
        own = {full: _variable(each) for full, each in self.variables.items()}
        return self._evaluated({full: sizes.get(str(each), each) for full, each in own.items()})

    @property
    def expr(self) -> Any:
        return self._evaluated(self.variables)

    def _combined(self, other: Any, terms: Any) -> "Extent":
        totals: dict[_Monomial, int] = collections.Counter()
        for monomial, factor in terms:
            totals[(*sorted(monomial),)] += factor
        kept = {monomial: factor for monomial, factor in totals.items() if factor}
        variables = getattr(other, "variables", {}) | self.variables
        return Size(kept, variables) if any(kept) else kept.get((), 0)

    def __add__(self, other: Any) -> Any:
        if not _is_size(other):
            return NotImplemented
        return self._combined(other, [*self.terms.items(), *_terms(other).items()])

    def __mul__(self, other: Any) -> Any:
        if not _is_size(other):
            return NotImplemented
        pairs = itertools.product(self.terms.items(), _terms(other).items())
        return self._combined(other, ((m + n, a * b) for (m, a), (n, b) in pairs))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __floordiv__(self, other: Any) -> "Extent":
        """Only where nothing remains."""
        rest, quotient = self, 0
        lead, factor = max(_terms(other).items(), key=_order)
        while rest:
            monomial, coefficient = max(_terms(rest).items(), key=_order)
            left = collections.Counter(monomial)
            left.subtract(lead)
            if not factor or coefficient % factor or min(left.values(), default=0) < 0:
                raise Undecided(f"{other} does not divide {self} in all of {self.ranges_text}")
            step: Any = self._combined(other, [((*left.elements(),), coefficient // factor)])
            rest, quotient = rest - step * other, quotient + step
        return quotient

    def __rfloordiv__(self, other: Any) -> int:
        if other:
            raise Undecided(f"{self} does not divide {other} in all of {self.ranges_text}")
        return 0

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash((*self.terms.items(),))

    def __index__(self) -> int:
        raise Undecided(f"it needs a fixed size where it has {self}, for {self.ranges_text}")

    def __repr__(self) -> str:
        terms = (
            "*".join([*[str(factor)] * (factor != 1 or not m), *(n.rpartition("=")[0] for n in m)])
            for m, factor in self.terms.items()
        )
        return " + ".join(re.sub(r"^-1\*", "-", each) for each in terms).replace("+ -", "- ")


Extent = int | Size


def _is_size(value: Any) -> bool:
    return isinstance(value, Size) or (
        hasattr(value, "__index__")
        and not tvm.ir.is_prim_expr(value)
        and not getattr(value, "ndim", 0)
    )


def _variable(variable: Any) -> Size:
    return Size({(str(variable.name),): 1}, {str(variable.name): variable})


def _terms(size: Extent) -> Mapping[_Monomial, int]:
    return size.terms if isinstance(size, Size) else {(): int(size)}


def _order(term: tuple[_Monomial, int]) -> tuple[int, _Monomial]:
    return len(term[0]), term[0]


def bounds_of(size: Extent) -> Range:
    if not isinstance(size, Size):
        return Range(size, size)
    ranges, low, high = dict(zip(size.variables, size.ranges.values(), strict=True)), 0, 0
    for monomial, factor in size.terms.items():
        ends = [factor * math.prod(ranges[name][end] for name in monomial) for end in (0, 1)]
        low, high = low + min(ends), high + max(ends)
    return Range(low, high)


def least(a: Extent, b: Extent) -> Extent:
    """Unlike `min`, it takes two that are equal at one end of the range."""
    return a if bounds_of(a - b).high <= 0 else b if b <= a else a


def greatest(a: Extent, b: Extent) -> Extent:
    return a if bounds_of(a - b).low >= 0 else b if b >= a else a


def at(size: Any, sizes: Mapping[str, Extent]) -> Any:
    return size.at(sizes) if isinstance(size, Size) else size


def ranges_in(sizes: Sequence[Any]) -> dict[str, Range]:
    return {n: r for each in sizes if isinstance(each, Size) for n, r in each.ranges.items()}


def expr_of(size: Extent) -> Any:
    return size.expr if isinstance(size, Size) else tirx.const(int(size), "int64")


_SIGNS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}


def evaluated(formula: str, sizes: Mapping[str, Extent]) -> Extent | None:
    """Of text such as past+length, by which exporters name a dimension. Else of the name itself."""

    def value(node: ast.expr) -> Any:
        if isinstance(node, ast.BinOp):
            return _SIGNS[type(node.op)](value(node.left), value(node.right))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            return -value(node.operand)
        if isinstance(node, ast.Constant) and type(node.value) is int:
            return node.value
        return sizes[ast.unparse(node)]

    if formula.isidentifier():
        return sizes.get(formula)
    try:
        return value(ast.parse(formula, mode="eval").body)
    except (SyntaxError, ValueError, KeyError, RecursionError):
        return sizes.get(formula)


_OPERATIONS: dict[type, Callable[[Any, Any], Any]] = {
    tirx.Add: operator.add,
    tirx.Sub: operator.sub,
    tirx.Mul: operator.mul,
    tirx.FloorDiv: operator.floordiv,
    tirx.Min: least,
    tirx.Max: greatest,
}


def extent_of(expr: Any) -> Extent | None:
    """None unless TVM's expression is a polynomial in ranged variables."""
    if isinstance(expr, tirx.IntImm):
        return int(expr.value)
    if isinstance(expr, tvm.ir.Var):
        return _variable(expr) if named_range(str(expr.name)) else None
    operands = [extent_of(expr.a), extent_of(expr.b)] if type(expr) in _OPERATIONS else [None]
    try:
        return None if None in operands else _OPERATIONS[type(expr)](*operands)
    except Undecided:
        return None
