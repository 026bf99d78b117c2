"""A kernel's arguments, as a summary lists them. docs/formats.md describes the entries."""

from typing import Any

from tvm import s_tir, tirx

from loopcast.formats.modules import nodes_of
from loopcast.workloads.sizes import extent_of


def _use(function: tirx.PrimFunc, buffer: Any) -> str:
    """Only what surely starts by writing it is an output. A reduction does not read its start."""
    blocks = [each for each in nodes_of(function.body, s_tir.SBlock) if each.iter_vars]
    uses = [
        (
            any(r.source.same_as(buffer) for r in each.reads),
            any(w.source.same_as(buffer) for w in each.writes),
        )
        for each in blocks
    ]
    is_stored = any(each.buffer.same_as(buffer) for each in nodes_of(function, tirx.BufferStore))
    if not (is_stored or any(writes for _, writes in uses)):
        return "input" if any(reads for reads, _ in uses) else "updated"
    return "output" if next(filter(any, uses), None) == (False, True) else "updated"


def describe_arguments(function: tirx.PrimFunc) -> list[dict[str, Any]]:
    entries: list[dict[str, Any]] = []
    for each in function.params:
        entry = {
            "name": str(extent_of(each) or each.name),
            "dtype": str(getattr(each.ty, "dtype", "handle")),
        }
        if isinstance(each.ty, tirx.BufferType):
            shape = [
                n.value if isinstance(n, tirx.IntImm) else str(extent_of(n) or n)
                for n in each.ty.shape
            ]
            entries.append(entry | {"shape": shape, "use": _use(function, each)})
        else:
            entries.append(entry | {"shape": None, "use": "input"})
    return entries
