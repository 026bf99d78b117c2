"""The places from which a prepared model calls its kernels."""

import collections
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import tvm
from tvm import relax

from loopcast.graph.bindings import bindings_of, operator_of
from loopcast.graph.origins import Origin
from loopcast.graph.tasks import Callee, callee_of


class Use(NamedTuple):
    """`weight_bits` are those of an element of the call's largest constant."""

    callee: Callee
    weight_bytes: int
    weight_bits: int


class Site(NamedTuple):
    """`step` is the place of a binding of `main`. A loop or a branch is one step.

    Such a step is `within` a function, which is named.
    """

    step: int
    within: str
    use: Use
    calls: int
    nodes: Sequence[Origin]


def _use_of(call: Any) -> Use:
    callee = callee_of(call)
    tensors = (call.args[1].fields[place].value for place in callee.constants)
    sizes = [(math.prod(each.shape) * each.dtype.itemsize, each.dtype.bits) for each in tensors]
    return Use(callee, sum(size for size, _ in sizes), max(sizes, default=(0, 0))[1])


def _function_called(module: tvm.IRModule, value: Any) -> tvm.ir.GlobalVar | None:
    name = value.op if isinstance(value, tvm.ir.Call) else None
    is_relax = isinstance(name, tvm.ir.GlobalVar) and isinstance(module[name], relax.Function)
    return name if is_relax else None


def find_sites(module: tvm.IRModule, nodes: Sequence[Sequence[Origin]]) -> list[Site]:
    """In the order in which they run. `nodes` has those of each binding of `main`."""
    known: dict[Any, collections.Counter[Use]] = {}

    def uses_in(value: Any) -> collections.Counter[Use]:
        if operator_of(value) == "call_tir":
            return collections.Counter([_use_of(value)])
        if isinstance(value, relax.If):  # Only one branch runs.
            return uses_in(value.true_branch) | uses_in(value.false_branch)
        if isinstance(value, relax.SeqExpr):
            inner = (each.value for block in value.blocks for each in block.bindings)
            return sum(map(uses_in, inner), collections.Counter())
        if (name := _function_called(module, value)) is None:
            return collections.Counter()
        if name not in known:
            known[name] = collections.Counter()  # For a function that calls itself.
            known[name] = uses_in(module[name].body)
        return known[name]

    return [
        Site(
            step,
            str(name.name_hint) if (name := _function_called(module, value)) else "",
            use,
            calls,
            nodes[step],
        )
        for step, (_, value) in enumerate(bindings_of(module["main"]))
        for use, calls in uses_in(value).items()
    ]
