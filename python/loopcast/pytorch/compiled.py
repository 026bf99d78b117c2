"""One library for a graph: tuned for some weights and sizes, and checked against PyTorch."""

import dataclasses
import shutil
import tempfile
import weakref
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from loopcast.base.cleanup import scratch_folder
from loopcast.base.errors import VerificationError
from loopcast.checking.reference import Reference
from loopcast.checking.source import load_source
from loopcast.checking.tolerance import Comparison
from loopcast.loading.library import load
from loopcast.pytorch.conversion import (
    Ranges,
    array_over,
    input_name,
    output_name,
    tensor_over,
    write_onnx,
)
from loopcast.pytorch.eager import run_on_copies, telling
from loopcast.pytorch.options import Options
from loopcast.pytorch.signature import Signature
from loopcast.pytorch.weights import Snapshot
from loopcast.targets.hardware import usable_cores
from loopcast.tuning.tune import tune

# The first call with each shape is held against PyTorch, until this many have been.
_CHECKED_SHAPES = 8


def _outputs(results: Sequence[torch.Tensor]) -> dict[str, np.ndarray]:
    return {output_name(number): array_over(each) for number, each in enumerate(results)}


@dataclasses.dataclass(frozen=True)
class _Result:
    """How to make of a library's result what PyTorch would give."""

    order: tuple[int, ...] | None  # Of its axes in memory, unless it is contiguous.
    is_fresh: bool  # Otherwise it is an input, a constant or another result, and is copied.

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        tensor = tensor_over(array)
        if self.order:
            return torch.empty_permuted(tensor.shape, self.order, dtype=tensor.dtype).copy_(tensor)
        return tensor if self.is_fresh else tensor.clone()


class Compiled:
    """Weights at the places in `loose` are passed on each call, and the others are packed in."""

    def __init__(
        self,
        graph: torch.fx.GraphModule,
        signature: Signature,
        arguments: Sequence[Any],
        loose: Collection[int],
        ranges: Ranges,
        options: Options,
    ) -> None:
        self._graph, self._signature, self._ranges = graph, signature, ranges
        self._places = sorted([*signature.inputs, *loose])
        self._numbers = signature.numbers_in(arguments)
        self._shapes = [self._shape_of(place, arguments) for place in signature.inputs]
        self.snapshots = {p: Snapshot(arguments[p]) for p in signature.weights if p not in loose}
        self._checked: set[tuple[int, ...]] = set()
        self._results: list[_Result] = []
        self._folder = Path(tempfile.mkdtemp(dir=scratch_folder()))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        self._model = self._folder / "graph.onnx"
        self._tune(arguments, options)
        self._library = load(self._folder / "tuned")

    def _shape_of(self, place: int, arguments: Sequence[Any]) -> list[Any]:
        axes = self._signature.axes.get(place, {})
        sizes = enumerate(arguments[place].shape)
        return [self._ranges.get(axes.get(axis, ""), size) for axis, size in sizes]

    def _inputs(self, arguments: Sequence[Any]) -> dict[str, np.ndarray]:
        return {input_name(place): array_over(arguments[place]) for place in self._places}

    def _tune(self, arguments: Sequence[Any], options: Options) -> None:
        signature = self._signature
        probe = [telling(x) if p in signature.inputs else x for p, x in enumerate(arguments)]
        expected = run_on_copies(self._graph, probe)
        write_onnx(
            self._model, self._graph, signature, probe, self._places, self._ranges, len(expected)
        )
        summary = tune(
            self._model,
            out=self._folder / "tuned",
            trials=options.trials,
            time=options.time,
            threads=options.threads or min(torch.get_num_threads(), usable_cores()),
            seed=options.seed,
            shapes={input_name(place): self._shape_of(place, probe) for place in self._places},
            inputs=self._inputs(probe),
            # With these, the other sizes of a range would be held against a far slower reference.
            outputs=None if self._ranges else _outputs(expected),
            quiet=not options.verbose,
        )
        if not summary["verified"]:
            raise VerificationError(f"Its library is unverified: {summary['unverified_reason']}.")

    def takes(self, arguments: Sequence[Any]) -> bool:
        """Whether it is for these sizes and numbers, whatever the weights."""
        return self._numbers == self._signature.numbers_in(arguments) and all(
            size == wanted if isinstance(wanted, int) else wanted[0] <= size <= wanted[1]
            for place, shape in zip(self._signature.inputs, self._shapes, strict=True)
            for size, wanted in zip(arguments[place].shape, shape, strict=True)
        )

    def has_weights(self, arguments: Sequence[Any]) -> bool:
        return all(each.holds_for(arguments[place]) for place, each in self.snapshots.items())

    def _compare(
        self, inputs: dict[str, np.ndarray], actual: list[np.ndarray], expected: Sequence[Any]
    ) -> None:
        outputs = _outputs(expected)
        pairs = zip(actual, outputs.values(), strict=True)
        findings = [Comparison(*each).finding() for each in pairs]
        if any(each.fault for each in findings):  # Rounding may still explain it.
            with tempfile.TemporaryDirectory(dir=self._folder) as folder:
                source = load_source(self._model, None, inputs, outputs)
                findings = Reference(source, Path(folder)).compare(actual)
        for number, (finding, array) in enumerate(zip(findings, actual, strict=True)):
            wanted = outputs[output_name(number)].dtype
            fault = finding.fault if array.dtype == wanted else f"is {array.dtype}, not {wanted}"
            if fault:
                raise VerificationError(f"Against PyTorch, its result {number} {fault}.")

    def _check(self, arguments: Sequence[Any], actual: list[np.ndarray]) -> None:
        inputs, expected = self._inputs(arguments), run_on_copies(self._graph, arguments)
        self._compare(inputs, actual, expected)
        # New memory has another address in a second call.
        starts = [each.ctypes.data for each in (*actual, *self._library.uncopied(**inputs))]
        self._results = [
            _Result(None if each.is_contiguous() else each.dim_order(), starts.count(start) == 1)
            for each, start in zip(expected, starts, strict=False)
        ]

    def __call__(self, arguments: Sequence[Any]) -> list[torch.Tensor]:
        arrays = self._library.uncopied(**self._inputs(arguments))
        if len(self._checked) < _CHECKED_SHAPES:
            sizes = (*self._signature.sizes_in(arguments).values(),)
            if sizes not in self._checked:
                self._check(arguments, arrays)
                self._checked.add(sizes)
        return [each.tensor(array) for each, array in zip(self._results, arrays, strict=True)]
