"""Operators whose translation to ONNX is right for only some values, each written another way.

A library is held against PyTorch on one call's values, which cannot show such a fault.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from loopcast.base.errors import InputError

aten = torch.ops.aten


def _floating(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else x.to(torch.get_default_dtype())


def _log1p(x: Tensor) -> Tensor:
    """The quotient cancels what rounding does to the sum."""
    total = _floating(x) + 1
    near = torch.where(total == 1, x, total.log() * (x / (total - 1)))
    return torch.where(x.abs() < 0.5, near, total.log())


def _expm1(x: Tensor) -> Tensor:
    half = torch.tanh(x / 2)
    return torch.where(x.abs() < 0.5, 2 * half / (1 - half), x.exp() - 1)


def _log_sigmoid(x: Tensor) -> Tensor:
    return x.clamp(max=0) - _log1p(torch.exp(-x.abs()))


def _logaddexp(x: Tensor, y: Tensor, base: float = math.e) -> Tensor:
    distance = torch.where(x == y, 0, (x - y).abs())  # Also of two infinities.
    return torch.maximum(x, y) + _log1p(torch.exp(-distance * math.log(base))) / math.log(base)


def _loss_of_logits(
    x: Tensor, target: Tensor, weight: Any = None, pos_weight: Any = None, reduction: int = 1
) -> Tensor:
    factor = 1 if pos_weight is None else (pos_weight - 1) * target + 1
    loss = ((1 - target) * x - factor * _log_sigmoid(x)) * (1 if weight is None else weight)
    return (loss, loss.mean(), loss.sum())[reduction]


def _is_negative(x: Tensor) -> Tensor:
    """Also for -0.0."""
    return (x < 0) | (1 / x < 0)


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    y, x = _floating(y), _floating(x)
    angle = torch.atan(torch.where(x.abs() == y.abs(), (y != 0).to(y.dtype), (y / x).abs()))
    angle = torch.where(_is_negative(x), math.pi - angle, angle)
    return torch.where(_is_negative(y), -angle, angle)


def _remainder(x: Any, y: Any) -> Tensor:
    """The translation subtracts a rounded product, which loses a large dividend's digits."""
    if not (torch.is_tensor(x) and torch.result_type(x, y).is_floating_point):
        return torch.remainder(x, y)
    rest = torch.fmod(x, y)
    return torch.where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest)


def _diagonal(x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """The translation multiplies by a mask, so an infinity elsewhere would give NaN."""
    x = x.movedim((dim1, dim2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    places = torch.arange(min(x.shape[-2:]))
    return x[..., places, places]


def _attention(*arguments: Any, **named: Any) -> Tensor:
    """A query from which the mask hides all keys gives zeros."""
    result = aten.scaled_dot_product_attention(*arguments, **named)
    mask = arguments[3] if len(arguments) > 3 else named.get("attn_mask")
    if mask is None:
        return result
    is_seen = mask if mask.dtype == torch.bool else mask != -math.inf
    return torch.where(is_seen.any(-1, keepdim=True), result, 0)


def _checked(index: Tensor) -> Tensor:
    """ONNX counts a negative index from the end, where PyTorch refuses it. Both refuse this one."""
    return torch.where(index < 0, torch.iinfo(index.dtype).max, index)


def _with_checked(operator: Any, place: int) -> Callable[..., Any]:
    def call(*arguments: Any, **named: Any) -> Any:
        index = _checked(arguments[place])
        return operator(*arguments[:place], index, *arguments[place + 1 :], **named)

    return call


def _loss_of_classes(
    operator: Any,
    x: Tensor,
    target: Tensor,
    weight: Any = None,
    reduction: int = 1,
    ignore_index: int = -100,
    *rest: Any,
) -> Tensor:
    if target.dtype == torch.int64:
        target = torch.where(target == ignore_index, target, _checked(target))
    return operator(x, target, weight, reduction, ignore_index, *rest)


def _one_hot(index: Tensor, num_classes: int = -1) -> Tensor:
    """ONNX gives zeros for a class that does not exist, so each is looked up first."""
    if num_classes != -1:
        index = torch.arange(num_classes)[_checked(index)]
    return aten.one_hot(index, num_classes)


def _scatter_reduce(x: Tensor, dim: int, index: Tensor, src: Tensor, how: str, **own: Any) -> Any:
    index = _checked(index)
    if how != "mean":
        return x.scatter_reduce(dim, index, src, how, **own)
    total = x.scatter_reduce(dim, index, src, "sum", **own)
    count = torch.ones_like(x).scatter_reduce(dim, index, torch.ones_like(src), "sum", **own)
    return total / count if x.is_floating_point() else total // count


# The place of each one's index among its arguments.
_INDEXING = {"embedding": 1, "embedding_bag": 1, "max_unpool2d": 1, "max_unpool3d": 1} | {
    name: 2
    for name in ("gather", "index_select", "index_add", "index_copy", "scatter", "scatter_add")
}
_CORRECTIONS: dict[str, Callable[..., Any]] = {
    "log1p": _log1p,
    "special_log1p": _log1p,
    "expm1": _expm1,
    "special_expm1": _expm1,
    "log_sigmoid": _log_sigmoid,
    "logaddexp": _logaddexp,
    "logaddexp2": functools.partial(_logaddexp, base=2),
    "binary_cross_entropy_with_logits": _loss_of_logits,
    "atan2": _atan2,
    "arctan2": _atan2,
    "remainder": _remainder,
    "diagonal": _diagonal,
    "diag": lambda x, offset=0: (_diagonal if x.ndim == 2 else torch.diag)(x, offset),
    "trace": lambda x: _diagonal(x).sum(),
    "scaled_dot_product_attention": _attention,
    "one_hot": _one_hot,
    "scatter_reduce": _scatter_reduce,
    **{name: _with_checked(getattr(aten, name), place) for name, place in _INDEXING.items()},
    **{
        name: functools.partial(_loss_of_classes, getattr(aten, name))
        for name in ("cross_entropy_loss", "nll_loss_nd", "nll_loss")
    },
}
# These give copies in place of views, which a write to either would tell apart.
_VIEWS = ("diagonal",)
# Its translation underflows wherever a later element is far larger.
_REFUSED = ("logcumsumexp",)


def _corrected(name: str) -> Callable[..., Any]:
    def call(*arguments: Any, **named: Any) -> Any:
        result = _CORRECTIONS[name.removesuffix("_")](*arguments, **named)
        return arguments[0].copy_(result) if name.endswith("_") else result

    return call


def correct(program: torch.export.ExportedProgram) -> None:
    """The exporter traces the program once more, and so goes through the functions put in here."""
    calls = [each for each in program.graph.nodes if isinstance(each.target, torch._ops.OpOverload)]
    has_writes = any(each.target._schema.is_mutable for each in calls)
    for node in calls:
        name = node.target.overloadpacket.__name__
        if name in _REFUSED:
            raise InputError(f"PyTorch's translation of {name} is right for only some values.")
        if name.removesuffix("_") in _CORRECTIONS and not (name in _VIEWS and has_writes):
            node.target = _corrected(name)
    program.graph_module.recompile()
