"""From PyTorch's terms to ours: a graph as an ONNX file, and tensors as arrays."""

import contextlib
import logging
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch._dynamo.convert_frame import compile_lock

from loopcast.base.errors import InputError
from loopcast.pytorch.corrections import correct
from loopcast.pytorch.layers import unfuse
from loopcast.pytorch.signature import Signature

Ranges = Mapping[str, tuple[int, int]]


def input_name(place: int) -> str:
    return f"input_{place}"


def output_name(number: int) -> str:
    return f"output_{number}"


def array_over(tensor: torch.Tensor) -> np.ndarray:
    """Shares its memory. `Tensor.numpy` would forbid resizing the tensor ever after."""
    tensor = tensor.detach().resolve_neg()
    if tensor.dtype == torch.bfloat16:
        return np.from_dlpack(tensor.view(torch.int16)).view(ml_dtypes.bfloat16)
    return np.from_dlpack(tensor)


def tensor_over(array: np.ndarray) -> torch.Tensor:
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)


class _Number:
    """Stands for a float that Dynamo passes as a tensor, so that the exporter sees a constant."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._value = tensor.item()

    def item(self) -> float:
        return self._value


class _Bound(torch.nn.Module):
    """The graph as a function of the tensors at `places`. It holds all other arguments."""

    def __init__(
        self,
        graph: torch.fx.GraphModule,
        signature: Signature,
        arguments: Sequence[Any],
        places: Sequence[int],
    ) -> None:
        super().__init__()
        self._call, self._signature, self._places = graph.forward, signature, places
        self._others = [None if torch.is_tensor(each) else each for each in arguments]
        self._weights = [each for each in signature.weights if each not in places]
        for place in self._weights:
            self.register_buffer(f"weight_{place}", arguments[place].detach().clone())
        for place in signature.numbers:
            if torch.is_tensor(arguments[place]):
                self._others[place] = _Number(arguments[place])

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        arguments = [*self._others]
        for place, tensor in zip(self._places, tensors, strict=True):
            arguments[place] = tensor
        for place in self._weights:
            arguments[place] = getattr(self, f"weight_{place}")
        sizes = self._signature.sizes_in(arguments)
        for place, name in self._signature.sizes.items():
            arguments[place] = sizes[name]
        return (*self._call(*arguments),)


@contextlib.contextmanager
def _hushed() -> Iterator[None]:
    """The exporter's remarks are about a model that the user never sees."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), torch.inference_mode(False), torch.no_grad():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


def _first_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return (str(error).strip() or type(error).__name__).splitlines()[0][:400]


def write_onnx(
    path: Path,
    graph: torch.fx.GraphModule,
    signature: Signature,
    arguments: Sequence[Any],
    places: Collection[int],
    ranges: Ranges,
    result_count: int,
) -> None:
    """Its inputs are the tensors at `places`. Sizes that have no range are fixed."""
    # With named sizes, the exporter refuses a graph that holds for only some of a range.
    dims = {name: torch.export.Dim(name, min=low, max=high) for name, (low, high) in ranges.items()}
    axes = [signature.axes.get(place, {}).items() for place in places]
    shapes = tuple({axis: dims[name] for axis, name in each if name in dims} for each in axes)
    # Dynamo, in another thread, would put the exporter's patches of PyTorch back after they end.
    with compile_lock, _hushed():
        module = _Bound(graph, signature, arguments, [*places]).eval()
        tensors = tuple(arguments[place].detach().clone() for place in places)
        try:
            program = torch.export.export(
                module, tensors, dynamic_shapes=(shapes,) if dims else None, strict=False
            )
            correct(program)
            unfuse(program)
            exported = torch.onnx.export(
                program,
                input_names=[*map(input_name, places)],
                output_names=[*map(output_name, range(result_count))],
                verbose=False,
            )
        except Exception as error:  # The exporter's errors have no common class.
            raise InputError(f"PyTorch cannot export it: {_first_cause(error)}") from error
        assert exported
        exported.save(path)
