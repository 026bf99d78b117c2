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


def _is_exp(value: Any) -> bool:
    return isinstance(value, tvm.ir.Call) and str(value.op.name) == "tirx.exp"


def _softmax(stages: Stages) -> tuple[Any, Any]:
    """Its operand and its result, if it is spelled as `softmax_of` does, along the last axis."""
    first = next(n for n, each in enumerate(stages.blocks) if each.same_as(stages.sums[1]))
    require(len(blocks := stages.blocks[first : first + 6]) == 6)
    largest, shifted, power, total, share, scaled = (each.body.value for each in blocks)
    kinds = (largest, tirx.Max), (shifted, tirx.Sub), (total, tirx.Add), (share, tirx.Div)
    require(all(isinstance(*each) for each in (*kinds, (scaled, tirx.Mul))) and _is_exp(power))
    made = [each.body.buffer for each in blocks]
    read = [[load.source for load in loads_of(each)] for each in blocks]
    operand = read[0][-1]
    flow = [[made[0], operand], [operand, made[0]], [made[1]], [made[3], made[2]], [made[3]]]
    require([*map(set, read)] == [*map(set, [*flow, [made[2], made[4]]])])
    rows = [*shape_of(operand)[:-1], 1]
    require(shape_of(made[0]) == shape_of(made[3]) == rows and isinstance(share.a, tirx.FloatImm))
    return operand, blocks[-1]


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
