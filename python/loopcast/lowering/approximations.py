"""float32 functions as plain arithmetic, which vectorizes where a call of libm cannot.

The coefficients are minimax fits of the relative error. docs/tuning.md states the bounds.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from loopcast.formats.modules import nodes_of

APPROXIMATE = "loopcast.approximate"

Expr = Any
# Those that compute a value.
_STATEMENTS = (tirx.BufferStore, tirx.Bind)

# Of (exp(r) - 1 - r) / r^2, for |r| up to half of ln 2.
_EXP = (0.499999934, 0.166665205, 0.0416683899, 0.00836873567, 0.00138145599)
# ln 2 in two parts. The first is so short that its product with an exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
# Added to a small number, this leaves the nearest whole one in the lowest bits of the sum.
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

    def scaled(x: Expr, biased: Expr, n: Expr) -> Expr:
        rest = n * _number(-_LN2_LOW) + (n * _number(-_LN2_HIGH) + x)
        twice = _let(rest, lambda r: _polynomial(r, [2 * each for each in (1, 1, *_EXP)]))
        return twice * tirx.reinterpret("float32", tirx.reinterpret("int32", biased) << 23)

    def within(x: Expr) -> Expr:
        biased = x * _number(1 / math.log(2)) + (bias := _number(_INTO_LOW_BITS + 126))
        return _let(biased, lambda b: _let(b - bias, lambda n: scaled(x, b, n)))

    def capped(x: Expr) -> Expr:
        return _let(tirx.Select(x > _number(89), _number(89), x), within)

    # A NaN fails both tests, and so goes on.
    return _let(tirx.Select(x < _number(-87.3), _number(-87.3), x), capped)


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


def _function_of(call: tvm.ir.Call) -> Callable[[Expr], Expr] | None:
    is_known = isinstance(call.op, tvm.ir.Op) and call.op.name in _FUNCTIONS
    return _FUNCTIONS[call.op.name] if is_known and str(call.ty.dtype) == "float32" else None


def _contains(root: Any, kind: type, test: Callable[[Any], Any] = lambda _: True) -> bool:
    return any(map(test, nodes_of(root, kind)))


def _sequence(before: list[tirx.Stmt], last: tirx.Stmt) -> tirx.Stmt:
    return tirx.SeqStmt([*before, last]) if before else last


def _is_guard(call: tvm.ir.Call) -> bool:
    return isinstance(call.op, tvm.ir.Op) and call.op.name.endswith(".if_then_else")


def _approximated(root: tirx.Stmt, lanes: Expr = 1, lane: Expr = 0) -> tirx.Stmt:
    """An operand that holds another approximation goes through memory, an element for each lane.

    TVM's code generator substitutes each Let into all its uses to analyze them, so every level of
    nesting would take it 25 times as long. A load stops that, and LLVM keeps it in a register.
    """
    allocations: list[tirx.Stmt] = []

    def statement(original: tirx.Stmt) -> tirx.Stmt:
        # What a condition guards, or a Let binds, cannot be computed ahead of its statement.
        is_fixed = _contains(original, tirx.Let) or _contains(original, tvm.ir.Call, _is_guard)
        before: list[tirx.Stmt] = []

        def approximation(call: tvm.ir.Call) -> Expr:
            if not (function := _function_of(call)):
                return call
            if _contains(operand := call.args[0], tirx.Let):
                if is_fixed:
                    return call
                held = tirx.decl_buffer((lanes,), "float32", "operand")
                allocations.append(tirx.AllocBuffer(held))
                before.append(tirx.BufferStore(held, operand, [lane]))
                operand = held[lane]
            return _let(operand, function)

        return _sequence(before, tvm_ffi.structural_map(original, (tvm.ir.Call, approximation)))

    return _sequence(allocations, tvm_ffi.structural_map(root, (_STATEMENTS, statement)))


def _vector_loop(loop: tirx.For) -> tirx.Stmt:
    if loop.kind != tirx.ForKind.VECTORIZED:
        return loop
    return _approximated(loop, loop.extent, loop.loop_var - loop.min)


def can_approximate(function: tirx.PrimFunc) -> bool:
    return _contains(function, tvm.ir.Call, _function_of)


def expand_approximations(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """If the function is marked for it."""
    if APPROXIMATE not in function.attrs:
        return function
    function = tvm_ffi.structural_map(function, (tirx.For, _vector_loop))
    return tvm_ffi.structural_map(function, (_STATEMENTS, _approximated))
