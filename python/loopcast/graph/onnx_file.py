"""Reads an ONNX file into Relax, with every input's sizes known or in a range."""

from pathlib import Path
from typing import Any

import tvm

from loopcast.base.errors import InputError, ToolchainError, gist
from loopcast.base.terminal import escaped
from loopcast.graph.onnx_shapes import Shapes, declared_shape, settle_shapes
from loopcast.workloads.sizes import Extent, Range, at, ranges_in


def _require_plain(value: Any) -> None:
    from loopcast.graph.onnx_weights import PLAIN_TYPES, TensorProto

    if not value.type.HasField("tensor_type"):
        raise InputError(f"The input {value.name} is no tensor, and only those are supported.")
    if (kind := value.type.tensor_type.elem_type) not in PLAIN_TYPES:
        name = {number: name for name, number in TensorProto.DataType.items()}.get(kind, kind)
        raise InputError(f"For the input {value.name}, tensors of type {name} are not supported.")


def _input_shapes(graph: Any, given: Shapes, examples: Shapes) -> dict[str, list[Extent]]:
    weights = {each.name for each in graph.initializer}
    weights |= {each.values.name for each in graph.sparse_initializer}
    for each in graph.input:
        if each.name not in weights:
            _require_plain(each)
    inputs = {each.name: declared_shape(each) for each in graph.input if each.name not in weights}
    return settle_shapes(inputs, given, examples)


def opset_of(model: Any) -> int:
    return next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), 1)


class OnnxFile:
    """A model's graph, with its large weights left on the disk. `shapes` has every input's."""

    def __init__(self, path: Path, shapes: Shapes, examples: Shapes | None = None) -> None:
        try:
            from google.protobuf.message import DecodeError

            from loopcast.graph.onnx_weights import read_graph
        except ImportError as error:
            raise ToolchainError("Reading ONNX needs: pip install 'loopcast[onnx]'") from error
        try:
            self.model, self.files = read_graph(path)
        except (OSError, ValueError, IndexError, DecodeError) as error:
            raise InputError(f"Cannot read {path} as an ONNX model: {gist(error)}") from error
        if not self.model.graph.output:
            raise InputError(f"{path} holds no ONNX graph with an output.")
        self.path = path
        try:
            self.shapes = _input_shapes(self.model.graph, shapes, examples or {})
        except InputError as error:  # It names inputs and dimensions.
            raise InputError(escaped(str(error))) from None
        while len(self.ranges) > 1 and self._tie_sizes():
            pass

    @property
    def ranges(self) -> dict[str, Range]:
        return ranges_in([size for shape in self.shapes.values() for size in shape])

    def _tie_sizes(self) -> bool:
        """Finds two sizes that the graph needs equal, as a mask's and past + length, if any are."""
        from loopcast.graph.converters.broadcasting import Mismatch

        try:
            self.import_module()
        except InputError as refusal:
            cause: BaseException | None = refusal
            while cause and not isinstance(cause, Mismatch):
                cause = cause.__cause__ or cause.__context__
            if not (isinstance(cause, Mismatch) and (tie := cause.tie)):
                raise
            self.shapes = {n: [at(size, tie) for size in own] for n, own in self.shapes.items()}
            return True
        return False

    def import_module(self) -> tvm.IRModule:
        """The parameters of its `main` have the inputs' names."""
        from loopcast.graph.importer import Refusal, import_model

        try:
            return import_model(self.model, self.shapes, self.path.parent)
        except (Refusal, OSError, ValueError) as error:
            raise InputError(escaped(f"Cannot import {self.path}: {error}.")) from error


def read_onnx(path: Path, shapes: Shapes) -> tvm.IRModule:
    return OnnxFile(path, shapes).import_module()
