"""Keeps a written program's vector loops vector code where that can be, and right where not.

TVM turns a statement into scalar code if a condition in it depends on the lane. If that statement
binds a variable, or uses one that is bound to a vector, the code is wrong.
"""

from typing import Any

import tvm
import tvm_ffi
from tvm import sym, tirx

from loopcast.formats.modules import nodes_of
from loopcast.lowering.algorithms.stages import Port, at, flattened, shape_of, variables_of
from loopcast.lowering.nests import is_number

# Each as an expression that is negative where it holds.
_COMPARISONS = {
    tirx.LT: lambda a, b: a - b,
    tirx.LE: lambda a, b: a - b - 1,
    tirx.GT: lambda a, b: b - a,
    tirx.GE: lambda a, b: b - a - 1,
}


def is_branch(call: Any) -> bool:
    return isinstance(call, tvm.ir.Call) and str(call.op.name).endswith(".if_then_else")


def _decided_once(root: Any, lane: Any, width: int) -> Any:
    """Where all lanes agree on a comparison, as in a concatenation's part, the first decides."""
    analyzer = sym.Analyzer()

    def comparison(test: Any) -> Any:
        if lane not in variables_of(test) or "int" not in str(test.a.ty.dtype):
            return test
        gap = _COMPARISONS[type(test)](test.a, test.b)
        first = analyzer.simplify(at(gap, {lane: 0}))
        places = analyzer.modular_set(first)
        for step, turning in ((1, 0), (-1, width - 1)):
            is_aligned = places.coeff % width == 0 and places.base % width == turning
            if is_aligned and is_number(analyzer.simplify(gap - first - step * lane), 0):
                return first < 0
        return test

    return tvm_ffi.structural_map(root, ((*_COMPARISONS,), comparison))


def _may_be_scalar(root: Any, lane: Any) -> bool:
    varying = {lane, *(each.var for each in nodes_of(root, tirx.Bind))}
    calls = nodes_of(root, tvm.ir.Call)
    return any(not is_branch(each) or varying & variables_of(each.args[0]) for each in calls)


def moves_vectors(port: Port, width: int) -> bool:
    """Whether the port is cheap, and reads whole vectors along its last parameter."""
    index, analyzer = port.parameters[-1], sym.Analyzer()

    def is_along(load: Any) -> bool:
        place = flattened(load.indices, shape_of(load.source))
        return any(index not in variables_of(analyzer.simplify(place - n)) for n in (0, index))

    vector, lane = (tirx.Var(name, index.ty.dtype) for name in ("vector", "lane"))
    value = _decided_once(at(port.result, {index: vector * width + lane}), lane, width)
    is_cheap = not (_may_be_scalar(value, lane) or nodes_of(value, tirx.Div))
    return is_cheap and all(map(is_along, port.loads))


def _vector_loop(loop: tirx.For) -> tirx.Stmt:
    if loop.kind != tirx.ForKind.VECTORIZED or not nodes_of(loop.body, tvm.ir.Call):
        return loop
    lane = loop.loop_var
    body = _decided_once(loop.body, lane, int(loop.extent))
    binds = nodes_of(body, tirx.Bind) if _may_be_scalar(body, lane) else []
    # Those go through memory, which LLVM turns into registers again.
    held = {e.var: tirx.decl_buffer([loop.extent], e.var.ty.dtype, "held") for e in binds}

    def stored(bind: Any) -> Any:
        return tirx.BufferStore(held[bind.var], bind.value, [lane]) if bind.var in held else bind

    body = tvm_ffi.structural_map(body, (tirx.Bind, stored))
    body = at(body, {variable: buffer[lane] for variable, buffer in held.items()})
    whole = tirx.For(lane, loop.min, loop.extent, loop.kind, body)
    return tirx.SeqStmt([*map(tirx.AllocBuffer, held.values()), whole]) if held else whole


def with_safe_vectors(body: tirx.Stmt) -> tirx.Stmt:
    return tvm_ffi.structural_map(body, (tirx.For, _vector_loop))
