"""Reads an ONNX file into Relax, with every input's shape known."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tvm

from loopcast.base.errors import InputError, ToolchainError, gist, unknown_name
from loopcast.base.terminal import escaped

Shapes = Mapping[str, Sequence[int]]


def parse_shapes(texts: Sequence[str]) -> dict[str, list[int]]:
    """Each is NAME=1x128. A name may itself hold an equals sign."""
    shapes = {}
    for text in texts:
        match = re.fullmatch(r"\s*(.+?)\s*=\s*([0-9]+(?:\s*[xX\u00d7,]\s*[0-9]+)*)\s*", text)
        if not match or match[1] in shapes:
            raise InputError(
                f"Cannot take the shape '{text}'. Give each input's once, as in input_ids=1x128."
            )
        shapes[match[1]] = [int(size) for size in re.findall("[0-9]+", match[2])]
    return shapes


def declared_shape(value: Any) -> list[int | str] | None:
    """Each dimension's size, or its name if it is free. None if even the rank is unknown."""
    tensor = value.type.tensor_type
    sizes = [
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or "?"
        for d in tensor.shape.dim
    ]
    return sizes if tensor.HasField("shape") else None


def _spelled(sizes: Sequence[int | str] | None) -> str:
    return "any shape" if sizes is None else " x ".join(map(str, sizes)) or "a scalar"


def _require_plain(value: Any) -> None:
    from loopcast.graph.onnx_weights import PLAIN_TYPES, TensorProto

    if not value.type.HasField("tensor_type"):
        raise InputError(f"The input {value.name} is no tensor, and only those are supported.")
    if (kind := value.type.tensor_type.elem_type) not in PLAIN_TYPES:
        name = {number: name for name, number in TensorProto.DataType.items()}.get(kind, kind)
        raise InputError(f"For the input {value.name}, tensors of type {name} are not supported.")


def _settle_shapes(graph: Any, given: Shapes) -> dict[str, list[int]]:
    """A dimension's name has one size in all inputs, so one input's shape may settle another's."""
    weights = {each.name for each in graph.initializer}
    weights |= {each.values.name for each in graph.sparse_initializer}
    for each in graph.input:
        if each.name not in weights:
            _require_plain(each)
    inputs = {each.name: declared_shape(each) for each in graph.input if each.name not in weights}
    named: dict[str, int] = {}
    for name, shape in given.items():
        if name not in inputs:
            raise unknown_name("input", name, inputs)
        declared = inputs[name]
        pairs = [*zip(declared or (), shape, strict=False)]
        if (
            (declared is not None and len(declared) != len(shape))
            # Some exporters declare a free size as 0.
            or any(size != own for own, size in pairs if isinstance(own, int) and own)
            or min(shape, default=0) < 0
            or math.prod(shape) >= 2**40
        ):
            raise InputError(
                f"The input {name} is {_spelled(declared)}, so it cannot be {_spelled(shape)}."
            )
        for own, size in pairs:
            if isinstance(own, str) and own != "?" and named.setdefault(own, size) != size:
                raise InputError(
                    f"The dimension {own} has one size in all inputs. It is given as "
                    f"{named[own]}, and as {size} in {name}."
                )
    shapes: dict[str, Any] = {
        name: declared and [named.get(str(size), size) for size in declared]
        for name, declared in inputs.items()
    } | {name: [*shape] for name, shape in given.items()}
    free = [name for name, shape in shapes.items() if shape is None or str in map(type, shape)]
    if free:
        listed = "; ".join(f"{name} is {_spelled(shapes[name])}" for name in free)
        example = "x".join(str(s) if type(s) is int else "SIZE" for s in shapes[free[0]] or "?")
        raise InputError(
            f"The model has inputs with free dimensions: {listed}. "
            f"Give their sizes, as in --shape {free[0]}={example}."
        )
    return shapes


def opset_of(model: Any) -> int:
    return next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), 1)


class OnnxFile:
    """A model's graph, with its large weights left on the disk. `shapes` has every input's."""

    def __init__(self, path: Path, shapes: Shapes) -> None:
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
            self.shapes = _settle_shapes(self.model.graph, shapes)
        except InputError as error:  # It names inputs and dimensions.
            raise InputError(escaped(str(error))) from None

    def import_module(self) -> tvm.IRModule:
        """The parameters of its `main` have the inputs' names."""
        from loopcast.graph.importer import Refusal, import_model

        try:
            return import_model(self.model, self.shapes, self.path.parent)
        except (Refusal, OSError, ValueError) as error:
            raise InputError(escaped(f"Cannot import {self.path}: {error}.")) from error


def read_onnx(path: Path, shapes: Shapes) -> tvm.IRModule:
    return OnnxFile(path, shapes).import_module()
