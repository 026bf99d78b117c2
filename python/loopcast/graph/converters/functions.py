"""Relax functions of their own for a branch or a loop's step, so that each is compiled once."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import relax

from loopcast.graph.converters.indexing import take
from loopcast.graph.converters.values import Value, bound, builder, concat, constant, require

Body = Callable[..., Sequence[Value]]
Step = Callable[[Value, list[Value], list[Value]], tuple[list[Value], list[Value]]]

# A function of a loop makes at most this many calls.
_FAN_OUT = 8


def expression_of(body: Callable[[], Any]) -> Any:
    """What `body` emits and gives, as a function's body. TVM complains of a block left open."""
    blocks = builder()
    blocks._begin_dataflow_block()
    try:
        result = blocks.emit_output(body())
    finally:
        block = blocks._end_block()
    return relax.SeqExpr([block], result)


def _packed(values: Sequence[Value]) -> Any:
    return relax.Tuple([each.expr for each in values])


def _parameter(like: Any) -> Any:
    return relax.Var("operand", like.ty)


def _define(name: str, parameters: list[Any], body: Any) -> Callable[..., Any]:
    """Gives what makes a call. The caller's variables that `body` reads become parameters too."""
    function = relax.Function(parameters, body, body.body.ty)
    outer = [*relax.analysis.free_vars(function)]
    renamed = {each: _parameter(each) for each in outer}
    body = tvm_ffi.structural_map(body, (tvm.ir.Var, lambda each: renamed.get(each, each)))
    function = relax.Function([*parameters, *renamed.values()], body, body.body.ty)
    defined = builder().add_func(builder().normalize(function), name)
    return lambda *arguments: tvm.ir.Call(defined, [*arguments, *outer])


def _unpacked(call: Any) -> list[Value]:
    result = builder().emit(call)
    return [bound(relax.TupleGetItem(result, n)) for n in range(len(result.ty.fields))]


def function_of(name: str, like: Sequence[Value], body: Body) -> Callable[..., list[Value]]:
    """`body` is imported once, for operands of the same types as `like`."""
    parameters = [_parameter(each.expr) for each in like]
    call = _define(name, parameters, expression_of(lambda: _packed(body(*map(bound, parameters)))))
    return lambda *operands: _unpacked(call(*(each.expr for each in operands)))


def choose(condition: Value, chosen: Body, other: Body) -> list[Value]:
    """Only the branch that is taken runs."""
    bodies = [expression_of(lambda each=each: _packed(each())) for each in (chosen, other)]  # type: ignore[misc]
    kinds = [[str(field.dtype) for field in each.body.ty.fields] for each in bodies]
    require(kinds[0] == kinds[1], "its branches give different types")
    calls = [_define("branch", [], each)() for each in bodies]
    flag = condition.reshape().expr
    # A branch cannot be in a dataflow block, but a call of a function that has one can.
    builder()._begin_binding_block()
    result = builder().emit(relax.If(flag, *calls))
    return _unpacked(_define("choice", [], relax.SeqExpr([builder()._end_block()], result))())


def repeat(
    count: int, step: Step, states: list[Value], sequences: list[Value]
) -> tuple[list[Value], list[Value]]:
    """The last states, and each step's outputs stacked.

    `step(number, states, elements)` gives the next states and its outputs. One function calls the
    step 8 times, the next calls that one 8 times, and so on: the code grows with the logarithm of
    `count`, and there is no branch, which a GPU would have to wait for.
    """
    carried = [constant(0, "int64"), *states]

    def once(number: Value, *old: Value) -> list[Value]:
        new, outputs = step(number, [*old], [take(each, number, 0) for each in sequences])
        is_steady = [(x.dtype, x.shape) for x in old] == [(x.dtype, x.shape) for x in new]
        require(is_steady, "a value that it carries changes its shape from step to step")
        return [number + 1, *new, *(each.reshape(1, *each.shape) for each in outputs)]

    def in_parts(steps: int, *values: Value) -> list[Value]:
        share, stacks = 1, []
        while share * _FAN_OUT < steps:
            share *= _FAN_OUT
        for done in range(0, steps, share):
            results = stepping(min(share, steps - done))(*values)
            values = (*results[: len(carried)],)
            stacks.append(results[len(carried) :])
        return [*values, *(concat(each, 0) for each in zip(*stacks, strict=True))]

    @functools.cache
    def stepping(steps: int) -> Callable[..., list[Value]]:
        return function_of(
            "steps", carried, functools.partial(in_parts, steps) if steps > 1 else once
        )

    results = in_parts(count, *carried)
    return results[1 : len(carried)], results[len(carried) :]
