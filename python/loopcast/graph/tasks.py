"""A prepared model's distinct kernels."""

import collections
import dataclasses
import functools
from typing import Any, NamedTuple

import tvm
from tvm import relax, tirx

from loopcast.formats.modules import as_main, identity_of, nodes_of
from loopcast.graph.assertions import is_assertion
from loopcast.graph.bindings import is_constant, operator_of, relax_functions
from loopcast.graph.views import IS_VIEW
from loopcast.lowering.marks import marked
from loopcast.workloads.workload import Workload


class Callee(NamedTuple):
    """A TIR function, and the positions at which a call gives it constants."""

    name: str
    constants: tuple[int, ...]


@dataclasses.dataclass(eq=False)
class ModelKernel:
    """`obstacle` says why it is not to be tuned."""

    workload: Workload
    obstacle: str | None
    calls: int = 0
    callees: list[Callee] = dataclasses.field(default_factory=list)


def kernel_of(module: tvm.IRModule, call: Any) -> tvm.IRModule | None:
    """What a Relax call runs, as a workload; None if that is no TIR function."""
    function = module[call.args[0]] if operator_of(call) == "call_tir" else None
    return (
        as_main(function, call.args[0].name_hint) if isinstance(function, tirx.PrimFunc) else None
    )


def callee_of(call: Any) -> Callee:
    constants = tuple(i for i, each in enumerate(call.args[1].fields) if is_constant(each))
    return Callee(str(call.args[0].name_hint), constants)


def _obstacle(function: tirx.PrimFunc) -> str | None:
    if function.attrs.get("tirx.is_scheduled"):
        return "it is scheduled already"
    if IS_VIEW in function.attrs:
        return "its neighbours read and write its parts in place"
    is_view = relax.analysis.has_reshape_pattern(function)
    return "it only reshapes, which needs no kernel" if is_view else None


def _runs(module: tvm.IRModule) -> list[tuple[relax.Function, int]]:
    """How often each function runs: once for each run of a call of it, or else once."""
    functions = dict(relax_functions(module))
    callers = collections.defaultdict(list)
    for name, function in functions.items():
        for call in nodes_of(function, tvm.ir.Call):
            callers[call.op].append(name)
    runs: dict[Any, int] = {}

    def runs_of(name: Any) -> int:
        if name not in runs:
            runs[name] = 1  # For a function that calls itself.
            runs[name] = sum(map(runs_of, callers[name])) or 1
        return runs[name]

    return [(function, runs_of(name)) for name, function in functions.items()]


def extract_kernels(module: tvm.IRModule, approximate: bool) -> list[ModelKernel]:
    """In the order of their first calls."""
    kernels: dict[object, ModelKernel] = {}
    known: dict[Callee, ModelKernel] = {}

    def count(call: Any, times: int) -> None:
        if (function := kernel_of(module, call)) is None or is_assertion(module, call):
            return
        if (callee := callee_of(call)) not in known:
            own = marked(function, approximate, callee.constants)
            fresh = ModelKernel(Workload(callee.name, own), _obstacle(function["main"]))
            known[callee] = kernels.setdefault(identity_of(own), fresh)
            known[callee].callees.append(callee)
        known[callee].calls += times

    for function, times in _runs(module):
        relax.analysis.post_order_visit(function, functools.partial(count, times=times))
    return [*kernels.values()]
