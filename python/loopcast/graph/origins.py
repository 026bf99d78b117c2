"""Marks a model's variables with the nodes that they were imported from.

The mark is the variable's span. TVM keeps that when a pass gives the variable another value, type
or layout, and leaves it out of every hash.
"""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import tvm
import tvm_ffi
from tvm import relax

from loopcast.graph.bindings import bindings_of

_PREFIX = "loopcast node "


class Origin(NamedTuple):
    """`position` counts from 1. A node with no name has that of its first result."""

    position: int
    operator: str
    name: str


def with_origins(function: relax.Function, makers: Mapping[Any, Origin]) -> relax.Function:
    """`makers` has the nodes' results. A node has also emitted all since the result before."""
    marked, origin = {}, max(makers.values(), default=None)
    for number, (variable, _) in reversed([*enumerate(bindings_of(function))]):
        origin = makers.get(variable, origin)
        # Other variables, such as shapes, may stand in types.
        if origin and isinstance(variable.ty, relax.TensorType | relax.TupleType):
            source = tvm.ir.SourceName(_PREFIX + json.dumps(origin[1:]))
            span = tvm.ir.Span(source, origin.position, origin.position, number, number)
            marked[variable] = type(variable)(variable.name, variable.ty, span)
    return tvm_ffi.structural_map(function, (tvm.ir.Var, lambda each: marked.get(each, each)))


def _mark_of(variable: Any) -> Any:
    span = variable.span
    source = getattr(span, "source_name", None)
    return span if source is not None and str(source.name).startswith(_PREFIX) else None


def origin_of(variable: Any) -> Origin | None:
    if (mark := _mark_of(variable)) is None:
        return None
    return Origin(int(mark.line), *json.loads(str(mark.source_name.name).removeprefix(_PREFIX)))


def identity_of_value(variable: Any) -> object:
    """Equal for a variable and for what passes have made of it."""
    mark = _mark_of(variable)
    return variable if mark is None else int(mark.column)
