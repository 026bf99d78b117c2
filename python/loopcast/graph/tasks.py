"""A prepared model's distinct kernels."""

import dataclasses
from typing import Any

import tvm
from tvm import relax, tirx

from loopcast.formats.modules import as_main, identity_of
from loopcast.graph.bindings import is_constant, operator_of, relax_functions
from loopcast.lowering.marks import marked
from loopcast.workloads.workload import Workload


@dataclasses.dataclass
class ModelTask:
    """`obstacle` says why it is not to be tuned."""

    workload: Workload
    obstacle: str | None
    calls: int = 0


def kernel_of(module: tvm.IRModule, call: Any) -> tvm.IRModule | None:
    """What a Relax call runs, as a workload; None if that is no TIR function."""
    function = module[call.args[0]] if operator_of(call) == "call_tir" else None
    return (
        as_main(function, call.args[0].name_hint) if isinstance(function, tirx.PrimFunc) else None
    )


def constants_of(call: Any) -> tuple[int, ...]:
    return tuple(i for i, each in enumerate(call.args[1].fields) if is_constant(each))


def _obstacle(function: tirx.PrimFunc) -> str | None:
    if function.attrs.get("tirx.is_scheduled"):
        return "it is scheduled already"
    is_view = relax.analysis.has_reshape_pattern(function)
    return "it only reshapes, which needs no kernel" if is_view else None


def extract_tasks(module: tvm.IRModule, is_cpu: bool, approximate: bool) -> list[ModelTask]:
    """In the order of their first calls."""
    tasks: dict[object, ModelTask] = {}
    known: dict[object, ModelTask] = {}

    def count(call: Any) -> None:
        if (kernel := kernel_of(module, call)) is None:
            return
        name, constants = call.args[0].name_hint, constants_of(call) if is_cpu else ()
        if (name, constants) not in known:
            workload = Workload(str(name), marked(kernel, approximate and is_cpu, constants))
            fresh = ModelTask(workload, _obstacle(kernel["main"]))
            known[name, constants] = tasks.setdefault(identity_of(workload.module), fresh)
        known[name, constants].calls += 1

    for _, function in relax_functions(module):
        relax.analysis.post_order_visit(function, count)
    return [*tasks.values()]
