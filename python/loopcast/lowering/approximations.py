"""float32 functions as plain arithmetic, which vectorizes where a call of libm cannot.

The coefficients are minimax fits of the relative error. docs/tuning.md states the bounds.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

APPROXIMATE = "loopcast.approximate"

Expr = Any

# Of (exp(r) - 1 - r) / r^2, for |r| up to half of ln 2.
_EXP = (0.499999934, 0.166665205, 0.0416683899, 0.00836873567, 0.00138145599)
# ln 2 in two parts. The first is so short that its product with an exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
# Added to a small whole number, this leaves that in the lowest bits of the sum.
_INTO_LOW_BITS = 1.5 * 2**23


def _number(value: float) -> Expr:
    return tirx.const(value, "float32")


def _let(value: Expr, body: Callable[[Expr], Expr]) -> Expr:
    variable = tirx.Var("part", "float32")
    return tirx.Let(variable, value, body(variable))


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    first, *rest = coefficients
    return _polynomial(x, rest) * x + _number(first) if rest else _number(first)


def _outside(x: Expr, low: float, below: float, high: float, above: float, inside: Expr) -> Expr:
    """A NaN fails both tests, and so goes on through `inside`."""
    lower = tirx.Select(x < _number(low), _number(below), inside)
    return tirx.Select(x > _number(high), _number(above), lower)


def _exp(x: Expr) -> Expr:
    """2^n exp(r), as 2^(n - 1) times twice exp(r).

    So n = 128 still has an exponent, and n = -126 gives 0 where a slow subnormal might arise.
    """

    def scaled(x: Expr, n: Expr) -> Expr:
        biased = tirx.reinterpret("int32", n + _number(_INTO_LOW_BITS + 126))
        rest = x - n * _number(_LN2_HIGH) - n * _number(_LN2_LOW)
        twice = _let(rest, lambda r: _polynomial(r, [2 * each for each in (1, 1, *_EXP)]))
        return twice * tirx.reinterpret("float32", biased << 23)

    def within(x: Expr) -> Expr:
        nearest = tirx.floor(x * _number(1 / math.log(2)) + _number(0.5))
        return _let(nearest, lambda n: scaled(x, n))

    return _let(_outside(x, -87.3, -87.3, 89, 89, x), within)


def _odd_ratio(
    limit: float, numerator: Sequence[float], denominator: Sequence[float]
) -> Callable[[Expr], Expr]:
    """x P(x^2) / Q(x^2), for a function that rounds to 1 from `limit` on."""

    def approximate(x: Expr) -> Expr:
        ratio = _let(x * x, lambda s: x * _polynomial(s, numerator) / _polynomial(s, denominator))
        return _outside(x, -limit, -1, limit, 1, ratio)

    return approximate


_FUNCTIONS: dict[str, Callable[[Expr], Expr]] = {
    "tirx.exp": _exp,
    "tirx.sigmoid": lambda x: _number(1) / (_number(1) + _let(_number(0) - x, _exp)),
    "tirx.erf": _odd_ratio(
        3.92,
        (1.12837915, 0.19040764, 0.0527488831, 0.00376566894, 0.000284884184, 2.05008182e-06),
        (1, 0.502077117, 0.114109601, 0.0149693199, 0.00116254869, 3.80917352e-05),
    ),
    "tirx.tanh": _odd_ratio(
        9.02,
        (1, 0.133797153, 0.00349403149, 2.05834347e-05, 1.33190144e-08),
        (1, 0.467130305, 0.0258710613, 0.000328308799, 7.76199444e-07),
    ),
}


def _approximation(call: tvm.ir.Call) -> Expr:
    function = isinstance(call.op, tvm.ir.Op) and _FUNCTIONS.get(call.op.name)
    return _let(call.args[0], function) if function and str(call.ty.dtype) == "float32" else call


def _approximated(function: tirx.PrimFunc) -> tirx.PrimFunc:
    return tvm_ffi.structural_map(function, (tvm.ir.Call, _approximation))


def can_approximate(function: tirx.PrimFunc) -> bool:
    return not _approximated(function).same_as(function)


def expand_approximations(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """If the function is marked for it."""
    return _approximated(function) if APPROXIMATE in function.attrs else function
