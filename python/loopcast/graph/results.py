"""What a model gives, as a summary lists it. docs/formats.md describes the entries."""

from typing import Any

import tvm
from tvm import relax

from loopcast.workloads.sizes import extent_of


def _shape(kind: relax.TensorType) -> list[int | str] | None:
    if not isinstance(kind.shape, relax.ShapeExpr):
        return None
    sizes = [*map(extent_of, kind.shape.values)]
    return None if None in sizes else [n if isinstance(n, int) else str(n) for n in sizes]


def _described(kind: Any) -> list[dict[str, Any]]:
    if isinstance(kind, relax.TupleType):
        return [entry for each in kind.fields for entry in _described(each)]
    if isinstance(kind, relax.TensorType):
        return [{"dtype": str(kind.dtype), "shape": _shape(kind)}]
    is_sizes = isinstance(kind, relax.ShapeType) and kind.ndim >= 0
    return [{"dtype": "int64", "shape": [kind.ndim] if is_sizes else None}]


def results_of(module: tvm.IRModule) -> list[dict[str, Any]]:
    """A shape is None if it depends on the inputs' values."""
    return _described(module["main"].body.body.ty)
