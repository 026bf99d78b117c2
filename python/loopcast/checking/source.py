"""A model as the user gave it, with the values to check it on."""

import dataclasses
import functools
import os
from pathlib import Path
from typing import Any

import numpy as np
import tvm

from loopcast.base.errors import InputError
from loopcast.checking.graphs import Graph
from loopcast.checking.inputs import Arrays, complete_inputs, expected_outputs, read_arrays
from loopcast.checking.relax_graph import RelaxGraph
from loopcast.graph.bindings import relax_functions
from loopcast.graph.onnx_file import OnnxFile, Shapes

# onnxruntime and the import each hold two copies of the weights at their peaks.
_LARGE_BYTES = 150 << 20


@dataclasses.dataclass(frozen=True)
class Source:
    """`inputs` and `outputs` are in the model's order. `outputs` are the user's, if any."""

    name: str
    graph: Graph
    inputs: Arrays
    outputs: list[np.ndarray] | None = None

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


def is_model(workload: Any) -> bool:
    if isinstance(workload, str | os.PathLike):
        return Path(workload).suffix.lower() == ".onnx"
    return isinstance(workload, tvm.IRModule) and bool(relax_functions(workload))


def _graph(workload: Any, shapes: Shapes, given: Arrays) -> Graph:
    if isinstance(workload, tvm.IRModule):
        if shapes or "main" not in [name.name_hint for name, _ in relax_functions(workload)]:
            raise InputError("A Relax module needs a function `main`, with its shapes bound.")
        return RelaxGraph(workload)
    file = OnnxFile(Path(workload), {name: each.shape for name, each in given.items()} | {**shapes})
    from loopcast.checking.onnx_graph import OnnxGraph  # It needs onnx, which is optional.

    return OnnxGraph(file)


def load_source(
    workload: Any, shapes: Shapes | None = None, inputs: Any = None, outputs: Any = None
) -> Source:
    """`inputs` and `outputs` are .npz files or mappings. Given inputs also settle their shapes."""
    given = read_arrays(inputs)
    graph = _graph(workload, shapes or {}, given)
    name = "main" if isinstance(workload, tvm.IRModule) else Path(workload).name
    arrays = complete_inputs(graph.inputs, graph.uses(), given)
    if outputs is None:
        return Source(name, graph, arrays)
    if missing := [each for each in arrays if each not in given]:
        raise InputError(
            "--outputs needs --inputs with the values that they were computed from. "
            f"Add: {', '.join(map(repr, missing))}."
        )
    return Source(name, graph, arrays, expected_outputs(graph.outputs(), read_arrays(outputs)))
