"""If, Loop and Scan."""

from typing import Any

import numpy as np

from loopcast.graph.converters.functions import choose, repeat
from loopcast.graph.converters.node import Node, converts
from loopcast.graph.converters.values import Refusal, Value, concat, constant, emit, require

# A loop that is no longer is unrolled. Its sizes may then change from step to step.
_MOST_UNROLLED = 64
_ENDS_AT_RUN_TIME = "the number of its steps depends on the inputs' values"


def _tensors(values: list[Any]) -> list[Value]:
    require(all(isinstance(each, Value) for each in values), "it can only pass tensors on")
    return values


@converts("If")
def _if(node: Node, condition: Value) -> tuple[Any, ...]:
    then, otherwise = node["then_branch"], node["else_branch"]
    if condition.array is not None:
        return (*node.run(then if condition.array.item() else otherwise, []),)
    branches = (lambda graph=each: _tensors(node.run(graph, [])) for each in (then, otherwise))
    return (*choose(condition, *branches),)


def _holds(condition: Value) -> bool:
    if condition.array is None:
        raise Refusal(_ENDS_AT_RUN_TIME)
    return bool(condition.array.item())


@converts("Loop")
def _loop(node: Node, limit: Value | None, condition: Value | None = None, *initial: Any) -> Any:
    require(limit is None or limit.array is not None, _ENDS_AT_RUN_TIME)
    count = limit.known("count").item() if limit else np.inf
    states, going = [*initial], condition or constant(True, "bool")

    def step(number: Value, old: list[Any]) -> tuple[bool, list[Any], list[Value]]:
        goes_on, *results = node.run(node["body"], [number, going, *old])
        return not condition or _holds(goes_on), results[: len(old)], results[len(old) :]

    def steady_step(number: Value, old: list[Value], _: Any) -> tuple[list[Value], list[Value]]:
        goes_on, new, outputs = step(number, old)
        require(goes_on, _ENDS_AT_RUN_TIME)
        return _tensors(new), outputs

    goes_on = _holds(going)
    if goes_on and _MOST_UNROLLED < count < 2**31 - 1:  # Exporters write that or more for no limit.
        states, stacked = repeat(int(count), steady_step, _tensors(states), [])
        return *states, *stacked
    stacks: list[list[Value]] = []
    while goes_on and len(stacks) < count:
        require(len(stacks) < _MOST_UNROLLED, f"with no count, it may take {_MOST_UNROLLED} steps")
        goes_on, states, outputs = step(constant(len(stacks), "int64"), states)
        stacks.append([each.reshape(1, *each.shape) for each in outputs])
    require(stacks or len(node.wanted) <= len(states), "with no step, its outputs have no shape")
    return *states, *(concat(each, 0) for each in zip(*stacks, strict=True))


def _time_first(x: Value, axis: int) -> list[int]:
    axis = x.axis(axis)
    return [axis, *(each for each in range(x.rank) if each != axis)]


@converts("Scan")
def _scan(node: Node, *operands: Value) -> tuple[Value, ...]:
    require(node.opset >= 9, "its form of opset 8 is not supported")
    kept = len(operands) - node["num_scan_inputs"]

    def setting(name: str, place: int) -> int:
        return node[name][place] if node.get(name) else 0

    def step(_: Value, states: list[Value], elements: list[Value]) -> Any:
        results = _tensors(node.run(node["body"], states + elements))
        return results[:kept], results[kept:]

    sequences = []
    for place, x in enumerate(operands[kept:]):
        x = x.transpose(*_time_first(x, setting("scan_input_axes", place)))
        sequences.append(emit("flip", x, 0) if setting("scan_input_directions", place) else x)
    lengths = {each.shape[0] for each in sequences}
    require(len(lengths) == 1 and 0 not in lengths, "its sequences need one length, and not 0")
    results, stacks = repeat(lengths.pop(), step, [*operands[:kept]], sequences)
    for place, x in enumerate(stacks):
        x = emit("flip", x, 0) if setting("scan_output_directions", place) else x
        order = _time_first(x, setting("scan_output_axes", place))
        results.append(x.transpose(*np.argsort(order).tolist()))
    return (*results,)
