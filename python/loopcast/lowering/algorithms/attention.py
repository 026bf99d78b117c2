"""Finds a product, a softmax along its rows, and a product with that."""

import math
from typing import Any

import tvm
from tvm import tirx
from tvm.script import tirx as T

from loopcast.lowering.algorithms.stages import (
    Port,
    Problem,
    Stages,
    at,
    extents_of,
    giving,
    require,
    shape_of,
    unflattened,
    variables_of,
)
from loopcast.lowering.nests import loads_of, reduced_axes, spatial_axes
from loopcast.lowering.prefetching import prefetch


def _softmax(stages: Stages) -> tuple[Any, Any]:
    """Its operand and its last block, if it is spelled as `softmax_of` does, on the last axis."""
    first = next(n for n, each in enumerate(stages.blocks) if each.same_as(stages.sums[1]))
    require(len(blocks := stages.blocks[first : first + 6]) == 6)
    largest, shifted, power, total, share, scaled = blocks
    operand = loads_of(largest)[-1].source
    shape = shape_of(operand)

    def element(buffer: Any, block: Any, column: Any = None) -> Any:
        *row, own = block.body.indices
        return buffer, [*row, own if column is None else column]

    def summed(block: Any) -> Any:
        require(extents_of(axes := reduced_axes(block)) == shape[-1:])
        return axes[0].var

    def matches(value: Any, wanted: Any) -> bool:
        if isinstance(wanted, float):
            return isinstance(value, tirx.FloatImm) and value.value == wanted
        return stages.is_load(value, *wanted)

    def require_step(block: Any, kind: Any, *operands: Any) -> None:
        value = block.body.value
        require(isinstance(value, kind) and all(map(matches, (value.a, value.b), operands)))

    most, less, powers, sums, shares, _ = made = [each.body.buffer for each in blocks]
    rows = [*shape[:-1], 1]
    require([*map(shape_of, made)] == [rows, shape, shape, rows, rows, shape])
    require_step(
        largest, tirx.Max, element(most, largest), element(operand, largest, summed(largest))
    )
    require_step(shifted, tirx.Sub, element(operand, shifted), element(most, shifted, 0))
    call = power.body.value
    require(isinstance(call, tvm.ir.Call) and str(call.op.name) == "tirx.exp")
    require(matches(call.args[0], element(less, power)))
    require_step(total, tirx.Add, element(sums, total), element(powers, total, summed(total)))
    require_step(share, tirx.Div, 1.0, element(sums, share))
    require_step(scaled, tirx.Mul, element(powers, scaled), element(shares, scaled, 0))
    lowest, zero = (getattr(each.init, "value", None) for each in (largest, total))
    require(isinstance(lowest, tirx.FloatImm) and lowest.value < -3e38 and matches(zero, 0.0))
    return operand, scaled


def attention_problem(stages: Stages) -> Problem:
    require(len(stages.sums) == 4)
    first, last = stages.sums[0], stages.sums[-1]
    require(
        len(spatial_axes(first)) >= 2 and len(reduced_axes(first)) == len(reduced_axes(last)) == 1
    )
    operand, softmax = _softmax(stages)
    *heads, queries, keys = shape_of(first.body.buffer)
    (depth,), width = extents_of(reduced_axes(first)), shape_of(last.body.buffer)[-1]
    sizes = math.prod(heads), queries, keys, depth, width
    head, row, column, k, e = map(stages.index, sizes)

    places = [*map(stages.simplified, unflattened(head, heads)), row, column]
    axes = dict(zip(first.body.indices, places, strict=True)) | {reduced_axes(first)[0].var: k}
    query, key = (stages.inlined(at(each, axes)) for each in stages.factors(first))
    require(column not in variables_of(query) and row not in variables_of(key))
    score = stages.after(first, axes, [head, row, column], operand)
    require(shape_of(operand)[-1] == keys and stages.are_equal(score.result.indices[-1], column))

    share, factor = stages.factors(last)
    require(isinstance(share, tvm.ir.TensorLoad))
    axes = dict(zip(softmax.body.indices, score.result.indices, strict=True))
    weight = stages.after(softmax, axes, [head, row, column], share.source)
    axes = {last.body.indices[-1]: e} | stages.axes_at(last, share, weight.result)
    require(len(axes) == len(last.iter_vars) and last.body.indices[-1] not in variables_of(share))
    require(stages.are_equal(column, axes[reduced_axes(last)[0].var]))
    value = stages.inlined(at(factor, axes))
    require(row not in variables_of(value))

    require(stages.other_results == {each.buffer for each in weight.stores})

    def expect_weight(*place: Any) -> None:
        for each in weight.stores:
            address = Port([head, row, column], each.buffer[tuple(each.indices)])
            T.evaluate(prefetch(address(*place), 0))

    ports = {
        "expect_weight": expect_weight,
        "query": Port([head, row, k], query),
        "key": Port([head, column, k], key),
        "value": Port([head, column, e], value),
        "score": giving(score),
        "weight": giving(weight),
        "result": stages.after(last, axes, [head, row, e], stages.result),
    }
    named = dict(zip(("batch", "queries", "keys", "inputs", "outputs"), sizes, strict=True))
    return Problem("attention", named | {"reweighs": int(bool(weight.steps))}, ports, True)
