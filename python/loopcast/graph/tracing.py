"""Traces a prepared model's calls back to the nodes that they compute.

It knows none of the rewrites. A value that keeps its variable keeps its nodes, and so does one in
the same place that reads the same weights, or has the same operator. What is new between such
values stands for what has gone between them.
"""

import collections
import dataclasses
import math
import string
from collections.abc import Iterable, Sequence
from typing import Any

import tvm
from tvm import relax

from loopcast.graph.bindings import bindings_of, is_constant, operator_of, relax_functions, shape_of
from loopcast.graph.origins import Origin, identity_of_value, origin_of

# TVM's last pattern of a kernel whose every element comes from one of each operand.
_INJECTIVE = 2


@dataclasses.dataclass(eq=False)
class _Value:
    """An input, a binding, or the result of `main`. It `varies` if an input goes into it."""

    identity: object
    operands: list["_Value"]
    varies: bool = True
    weights: int = 0  # The elements of the largest constant matrix that it reads.
    operator: str = ""
    nodes: set[Origin] = dataclasses.field(default_factory=set)


Pairs = dict[_Value, _Value]


def _arguments(value: Any) -> list[Any]:
    parts = value.args if isinstance(value, tvm.ir.Call) else ()
    return [each for part in parts for each in getattr(part, "fields", [part])]


def _matrix_size(tensor: Any) -> int:
    sizes = [size for size in shape_of(tensor) or () if size > 1]
    return math.prod(sizes) if sizes[1:] else 0


def _operator(module: tvm.IRModule, value: Any) -> str:
    """As in "max_pool2d". A kernel that works element by element has none: rewrites add many."""
    if operator_of(value) != "call_tir":
        return operator_of(value).rpartition(".")[2]
    is_plain = int(module[value.args[0]].attrs.get("op_pattern", 0)) <= _INJECTIVE
    return "" if is_plain else str(value.args[0].name_hint).rstrip(string.digits)


def _read(module: tvm.IRModule) -> tuple[list[_Value], list[_Value]]:
    """All values in order, and those of the bindings alone. They keep no weights alive."""
    main = module["main"]
    known = {each: _Value(("input", n), []) for n, each in enumerate(main.params)}
    inputs, bound = [*known.values()], []

    def operands_of(value: Any) -> list[_Value]:
        return [known[each] for each in relax.analysis.all_vars(value) if each in known]

    for variable, value in bindings_of(main):
        operands = operands_of(value)
        fixed = (
            x for x in _arguments(value) if is_constant(x) or (x in known and not known[x].varies)
        )
        weights = max(map(_matrix_size, fixed), default=0)
        varies = any(each.varies for each in operands)
        known[variable] = _Value(
            identity_of_value(variable), operands, varies, weights, _operator(module, value)
        )
        bound.append(known[variable])
    return [*inputs, *bound, _Value("result", operands_of(main.body.body))], bound


def _bounds(values: Sequence[_Value], kept: Pairs) -> tuple[dict[_Value, set[_Value]], ...]:
    """For each value, the nearest that are `kept` before it and after it, as `kept` names them."""
    before: dict[_Value, set[_Value]] = {each: set() for each in values}
    after: dict[_Value, set[_Value]] = {each: set() for each in values}
    for value in values:
        for each in value.operands:
            before[value] |= (
                ({kept[each]} if each in kept else before[each]) if each.varies else set()
            )
    for value in reversed(values):
        for each in value.operands:
            after[each] |= {kept[value]} if value in kept else after[value]
    return before, after


def _replaced(old: Sequence[_Value], new: Sequence[_Value], kept: Pairs) -> dict[_Value, Any]:
    """For each value that is new, those that have gone from its place in the dataflow."""
    survivors = {each: each for each in kept.values()}
    (old_before, old_after), (before, after) = _bounds(old, survivors), _bounds(new, kept)
    gone = [each for each in old if each not in survivors and each.varies]
    return {
        value: [g for g in gone if old_before[g] <= before[value] and old_after[g] & after[value]]
        for value in new
        if value not in kept
    }


def _nodes_of(values: Iterable[_Value]) -> set[Origin]:
    return {node for each in values for node in each.nodes}


def _carry_nodes(old: Sequence[_Value], new: Sequence[_Value]) -> None:
    by_identity = {each.identity: each for each in old}
    kept = {each: by_identity[each.identity] for each in new if each.identity in by_identity}
    taken = {*kept.values()}
    for trait in (lambda each: each.weights, lambda each: each.operator):
        for value, gone in _replaced(old, new, kept).items():
            alike = (
                g for g in gone if trait(value) and trait(g) == trait(value) and g not in taken
            )
            if match := next(alike, None):
                kept[value] = match
                taken.add(match)
    replaced = _replaced(old, new, kept)
    for value in new:
        value.nodes = _nodes_of([kept[value]] if value in kept else replaced[value])
    # What has gone with nothing in its place is now a part of what it went into.
    heirs, claimed = (
        {o: n for n, o in kept.items()},
        {g for gone in replaced.values() for g in gone},
    )
    old_after = _bounds(old, heirs)[1]
    for value in (each for each in old if each.varies and not (each in taken or each in claimed)):
        for heir in old_after[value]:
            heir.nodes |= value.nodes
    # What was only put in, as a change of layout is, serves its first reader or its operand.
    for value in reversed(new):
        for each in value.operands:
            if each in replaced and not replaced[each] and value.nodes:
                each.nodes = {min(value.nodes)}
    for value in (each for each in new if not each.nodes):
        value.nodes = {*sorted(_nodes_of(value.operands))[-1:]}


class _Numbering:
    """Gives equal numbers to values that are computed alike, in or out of `fused` functions."""

    def __init__(self, fused: dict[str, relax.Function]) -> None:
        self._fused = fused
        self._numbers: dict[object, int] = {}

    def _number(self, value: Any, scope: dict[Any, Any], computed: list[int]) -> Any:
        """A tuple gets a tuple of numbers. `computed` gets those of the calls that make it."""
        if isinstance(value, tvm.ir.Var):
            return scope.get(value)
        if is_constant(value):
            return -value.value.__chandle__()
        if isinstance(value, relax.Tuple):
            return (*(self._number(each, scope, computed) for each in value.fields),)
        if isinstance(value, relax.TupleGetItem):
            whole = self._number(value.tuple_value, scope, computed)
            if isinstance(whole, tuple):
                return whole[value.index]
            key: object = whole, value.index
        elif isinstance(value, tvm.ir.Call):
            operands = [self._number(each, scope, computed) for each in value.args]
            callee = value.args[0] if operator_of(value) == "call_tir" else value.op
            name = str(getattr(callee, "name_hint", operator_of(value)))
            if name in self._fused:
                function = self._fused[name]
                inner = dict(zip(function.params, operands, strict=True))
                computed += [n for own in self.walk(function, inner) for n in own]
                return self._number(function.body.body, inner, computed)
            key = name, *(each for each in _flattened(operands) if each is not None)
        else:
            return None
        computed.append(self._numbers.setdefault(key, len(self._numbers)))
        return computed[-1]

    def walk(self, function: relax.Function, scope: dict[Any, Any]) -> list[list[int]]:
        """What each binding computes."""
        found: list[list[int]] = []
        for variable, value in bindings_of(function):
            found.append([])
            scope[variable] = self._number(value, scope, found[-1])
        return found

    def of_main(self, module: tvm.IRModule) -> list[list[int]]:
        inputs = {each: f"input {n}" for n, each in enumerate(module["main"].params)}
        return self.walk(module["main"], inputs)


def _flattened(numbers: Any) -> list[Any]:
    is_many = isinstance(numbers, tuple | list)
    return [number for each in numbers for number in _flattened(each)] if is_many else [numbers]


class Tracer:
    """It is shown a model before each pass, and holds it only until the next."""

    def __init__(self) -> None:
        self._values: list[_Value] = []
        self._last: tvm.IRModule | None = None
        self._fused: set[str] = set()

    def _start(self, module: tvm.IRModule) -> None:
        """In a model that was not imported, each call is a node."""
        self._values, bound = _read(module)
        bindings = [*bindings_of(module["main"])]
        origins = [origin_of(variable) for variable, _ in bindings]
        if not any(origins):
            origins = [
                Origin(position, operator_of(value), str(name.name)) if operator_of(value) else None
                for position, (name, value) in enumerate(bindings, 1)
            ]
        for value, origin in zip(bound, origins, strict=True):
            value.nodes = {origin} if origin else set()

    def _follow(self, module: tvm.IRModule) -> list[_Value]:
        values, bound = _read(module)
        _carry_nodes(self._values, values)
        self._values = values
        return bound

    def _follow_fusion(self, before: tvm.IRModule, after: tvm.IRModule, fused: Any) -> None:
        """Fusing keeps no variable, but it keeps every call."""
        numbering, makers = _Numbering(fused), collections.defaultdict(list)
        for value, numbers in zip(self._follow(before), numbering.of_main(before), strict=True):
            for number in numbers:
                makers[number].append(value)
        self._values, bound = _read(after)
        for value, numbers in zip(bound, numbering.of_main(after), strict=True):
            value.nodes = _nodes_of(makers[each].pop(0) for each in numbers if makers[each])

    def see(self, module: tvm.IRModule) -> None:
        fused = {str(n.name_hint): f for n, f in relax_functions(module) if "Primitive" in f.attrs}
        if self._last is None:
            self._start(module)
        elif fresh := {name: each for name, each in fused.items() if name not in self._fused}:
            self._follow_fusion(self._last, module, fresh)
        self._last, self._fused = module, {*fused}

    def finish(self, prepared: tvm.IRModule) -> list[list[Origin]]:
        """The nodes of each binding of its `main`, in the model's order."""
        self._last = None
        return [sorted(each.nodes) for each in self._follow(prepared)]
