"""A graph as PyTorch runs it: the reference, and the test of whether it is a pure function."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from loopcast.base.errors import InputError

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
# An operator that can draw random numbers does not if one of these arguments is zero or False.
_CHANCES = ("dropout_p", "dropout", "train", "training")


class _WithoutChance(TorchDispatchMode):
    """It watches the operators, since other threads may move the generator's state."""

    supports_higher_order_operators = True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded in getattr(func, "tags", ()):
            formals = func._schema.arguments
            given = {each.name: each.default_value for each in formals} | kwargs
            given |= {each.name: value for each, value in zip(formals, args, strict=False)}
            chances = (*_CHANCES, "p") if "dropout" in func.__name__ else _CHANCES
            if not any(given.get(name) == 0 for name in chances):
                raise InputError("It draws random numbers. For inference, call model.eval().")
        return func(*args, **kwargs)


def _modes() -> tuple[bool, ...]:
    return (
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_autocast_enabled("cpu"),
    )


def _copy(value: Any) -> Any:
    """It counts its versions, which a tensor that is made in inference mode does not."""
    if not isinstance(value, torch.Tensor):
        return value
    if type(value) not in _PLAIN_TYPES:
        raise InputError(f"It takes a {type(value).__name__}, which is no plain tensor.")
    with torch.inference_mode(False):
        return value.detach().clone().requires_grad_(value.requires_grad)


def _is_written(copy: torch.Tensor, original: torch.Tensor, version: int) -> bool:
    """A batch norm updates its statistics with no new version."""
    return bool(copy._version != version or ((copy != original) & (original == original)).any())


def _require_fresh(results: Sequence[Any], tensors: Sequence[torch.Tensor]) -> None:
    if not results or not all(isinstance(each, torch.Tensor) for each in results):
        raise InputError("Its results are not all tensors.")
    if any(each.requires_grad for each in results):
        raise InputError("It needs gradients. For inference, call it under torch.no_grad().")
    storages = {each.untyped_storage()._cdata for each in (*tensors, *results)}
    if len(storages) < len(tensors) + len(results):
        raise InputError("One of its results is a view of an argument, or of another result.")


def run_on_copies(graph: torch.fx.GraphModule, arguments: Sequence[Any]) -> list[torch.Tensor]:
    """Leaves no trace. Raises InputError if the graph does more than compute new tensors."""
    if torch.is_autocast_enabled("cpu"):
        raise InputError("It runs under autocast.")
    copies, modes = [*map(_copy, arguments)], _modes()
    pairs = zip(copies, arguments, strict=True)
    tensors = [(copy, own, copy._version) for copy, own in pairs if torch.is_tensor(copy)]
    with _WithoutChance(), torch.set_grad_enabled(torch.is_grad_enabled()):
        results = graph(*copies)
        if _modes() != modes:
            raise InputError("It switches one of PyTorch's modes for the code after it.")
    if any(_is_written(*each) for each in tensors):
        raise InputError("It writes to an argument or a buffer, as a model in training mode does.")
    _require_fresh(results, [each[0] for each in tensors])
    return [*results]


def telling(tensor: torch.Tensor) -> torch.Tensor:
    """Models are often warmed up on zeros or ones, on which a wrong library could be right."""
    if not tensor.is_floating_point() or tensor.numel() < 2 or tensor.min() != tensor.max():
        return tensor
    generator = torch.Generator().manual_seed(0)
    return torch.empty_like(tensor).uniform_(0.1, 1, generator=generator)
