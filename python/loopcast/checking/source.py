"""A model as the user gave it, with the values to check it on."""

import dataclasses
import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tvm

from loopcast.base.errors import InputError
from loopcast.base.terminal import escaped
from loopcast.checking.graphs import Graph
from loopcast.checking.inputs import Arrays, Port, complete_inputs, expected_outputs, read_arrays
from loopcast.checking.relax_graph import RelaxGraph
from loopcast.graph.bindings import relax_functions
from loopcast.graph.onnx_file import OnnxFile
from loopcast.graph.onnx_shapes import Shapes
from loopcast.workloads.sizes import Range, Size, at, ranges_in

# onnxruntime and the import each hold two copies of the weights at their peaks.
_LARGE_BYTES = 150 << 20


@dataclasses.dataclass(frozen=True)
class Source:
    """`inputs` and `outputs` are in the model's order. `outputs` are the user's, if any.

    `point` has the sizes that its ranges take in the `inputs`, and `given` names the user's own.
    """

    name: str
    graph: Graph
    inputs: Arrays
    outputs: list[np.ndarray] | None = None
    point: Mapping[str, int] = dataclasses.field(default_factory=dict)
    given: tuple[str, ...] = ()

    @property
    def ranges(self) -> dict[str, Range]:
        return _ranges(self.graph)

    def at(self, point: Mapping[str, int]) -> "Source":
        """With other sizes. The user's inputs are cut or repeated to fit."""
        ports = _ports_at(self.graph, point)
        given = {
            each.name: resized(self.inputs[each.name], each.shape)
            for each in ports
            if each.name in self.given and self.inputs[each.name].size
        }
        inputs = complete_inputs(ports, self.graph.uses(), given)
        return dataclasses.replace(self, inputs=inputs, outputs=None, point=point)

    @functools.cached_property
    def digest(self) -> str:
        """Of the file and its external data, or of the module and its constants."""
        return self.graph.digest()

    @property
    def is_large(self) -> bool:
        return self.graph.weight_bytes > _LARGE_BYTES

    def import_module(self) -> tvm.IRModule:
        """Reads the weights anew on each call, and keeps none."""
        return self.graph.import_module()


def _ranges(graph: Graph) -> dict[str, Range]:
    return ranges_in([size for each in graph.inputs for size in each.shape or ()])


def _ports_at(graph: Graph, point: Mapping[str, int]) -> list[Port]:
    return [p._replace(shape=p.shape and [at(n, point) for n in p.shape]) for p in graph.inputs]


def resized(values: np.ndarray, shape: Any) -> np.ndarray:
    for axis, size in enumerate(shape):
        values = values.take(np.arange(size), axis, mode="wrap")
    return values


def _point_of(graph: Graph, given: Arrays) -> dict[str, int]:
    """The middle of each range, unless the user's inputs have other sizes."""
    point = {name: each.middle for name, each in _ranges(graph).items()}
    for port in (each for each in graph.inputs if each.name in given):
        for size, actual in zip(port.shape or (), given[port.name].shape, strict=False):
            if isinstance(size, Size) and size.name:
                if (limits := size.ranges[size.name]).clamp(actual) != actual:
                    raise InputError(
                        escaped(f"The given {port.name} has {size} {actual}, outside {limits}.")
                    )
                point[size.name] = actual
    return point


def is_model(workload: Any) -> bool:
    if isinstance(workload, str | os.PathLike):
        return Path(workload).suffix.lower() == ".onnx"
    return isinstance(workload, tvm.IRModule) and bool(relax_functions(workload))


def _graph(workload: Any, shapes: Shapes, given: Arrays) -> Graph:
    if isinstance(workload, tvm.IRModule):
        if shapes or "main" not in [name.name_hint for name, _ in relax_functions(workload)]:
            raise InputError("A Relax module needs a function `main`, with its shapes bound.")
        return RelaxGraph(workload)
    file = OnnxFile(Path(workload), shapes, {name: each.shape for name, each in given.items()})
    from loopcast.checking.onnx_graph import OnnxGraph  # It needs onnx, which is optional.

    return OnnxGraph(file)


def load_source(
    workload: Any, shapes: Shapes | None = None, inputs: Any = None, outputs: Any = None
) -> Source:
    """`inputs` and `outputs` are .npz files or mappings. Given inputs also settle their shapes."""
    given = read_arrays(inputs)
    graph = _graph(workload, shapes or {}, given)
    name = "main" if isinstance(workload, tvm.IRModule) else Path(workload).name
    point = _point_of(graph, given)
    arrays = complete_inputs(_ports_at(graph, point), graph.uses(), given)
    source = Source(name, graph, arrays, None, point, (*given,))
    if outputs is None:
        return source
    if missing := [each for each in arrays if each not in given]:
        raise InputError(
            "--outputs needs --inputs with the values that they were computed from. "
            f"Add: {', '.join(map(repr, missing))}."
        )
    expected = expected_outputs(graph.outputs(), read_arrays(outputs))
    return dataclasses.replace(source, outputs=expected)
