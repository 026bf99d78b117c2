"""An ONNX file's graph, and edited copies of it."""

import contextlib
import functools
import hashlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import onnx
import tvm
from onnx import helper

from loopcast.checking.graphs import Graph, Node, Roles
from loopcast.checking.inputs import Port
from loopcast.graph.onnx_file import OnnxFile
from loopcast.graph.onnx_nodes import operands_of
from loopcast.graph.onnx_shapes import declared_shape
from loopcast.graph.onnx_weights import extent_of, external_tensors, point_at

_MOVES = "Cast Identity Reshape Flatten Squeeze Unsqueeze Transpose Slice Split Expand Tile Gather"
# The operand whose type the result has, for those of onnxruntime's where it is not the first.
_TYPED_AS = {
    "MatMulIntegerToFloat": 2,
    "QAttention": 2,
    "QEmbedLayerNormalization": 8,
    "QGemm": 8,
    "QLinearConcat": 1,
    "QLinearWhere": 1,
}
_CHUNK_BYTES = 1 << 20
# onnxruntime maps external data into memory, where its kernels need it aligned.
_ALIGNMENT = 4096


def _port(value: onnx.ValueInfoProto) -> Port:
    kind = value.type.tensor_type.elem_type
    is_known = kind in helper.get_all_tensor_dtypes()
    dtype = helper.tensor_dtype_to_np_dtype(kind).name if is_known else None
    return Port(value.name, dtype, declared_shape(value))


class OnnxGraph(Graph):
    roles = Roles(
        dict.fromkeys(_MOVES.split(), slice(1)) | {"Concat": slice(None), "Where": slice(1, 3)},
        ("Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"),
        ("Div", "Mod"),
    )

    def __init__(self, file: OnnxFile) -> None:
        self._file, self.onnx_path, graph = file, file.path, file.model.graph
        self.inputs = [
            _port(each)._replace(shape=file.shapes[each.name])
            for each in graph.input
            if each.name in file.shapes
        ]
        self.results = [each.name for each in graph.output]
        self.nodes = [
            Node(node.name, node.op_type, position, operands_of(node), [*filter(None, node.output)])
            for position, node in enumerate(graph.node, 1)
        ]
        self.weight_bytes = sum(each.stat().st_size for each in file.files)
        self._copied_weights: dict[Path, str] = {}

    def model(self) -> onnx.ModelProto:
        """A copy to edit, with its inputs' shapes bound."""
        model = onnx.ModelProto()
        model.CopyFrom(self._file.model)
        for each in model.graph.input:
            if each.name in self._file.shapes:
                kind, shape = each.type.tensor_type.elem_type, self._file.shapes[each.name]
                sizes = [size if isinstance(size, int) else str(size) for size in shape]
                each.type.CopyFrom(helper.make_tensor_type_proto(kind, sizes))
        return model

    @functools.cached_property
    def values(self) -> dict[str, Port]:
        """The types and shapes that ONNX can infer."""
        model = self.model()
        with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            model = onnx.shape_inference.infer_shapes(model, data_prop=True)
        graph = model.graph
        ports = {each.name: _port(each) for each in (*graph.value_info, *graph.output)}
        for weight in graph.initializer:
            declared = helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims)
            ports[weight.name] = _port(declared)
        for node in self.nodes:  # Operators of other domains mostly keep their operand's type.
            place = _TYPED_AS.get(node.operator, 0)
            first = ports.get(node.operands[place]) if node.operands[place:] else None
            if first and graph.node[node.position - 1].domain:
                ports.setdefault(node.results[0], Port(node.results[0], first.dtype, None))
        return ports | {each.name: each for each in self.inputs}

    def outputs(self) -> list[Port]:
        return [self.values[name] for name in self.results]

    def digest(self) -> str:
        digest = hashlib.sha256()
        for path in self._file.files:
            with path.open("rb") as file:
                while chunk := file.read(_CHUNK_BYTES):
                    digest.update(chunk)
        return digest.hexdigest()

    def import_module(self) -> tvm.IRModule:
        return self._file.import_module()

    def is_tensor(self, value: str) -> bool:
        return value in self.values and self.values[value].dtype not in (None, "object")

    def index_bound(self, gather: Node) -> int | None:
        graph, data = self._file.model.graph, gather.operands[0]
        shape = next(([*each.dims] for each in graph.initializer if each.name == data), None)
        shape = shape or [*(self.values.get(data, Port(data, None, None)).shape or ())]
        if not gather.operator.endswith("ND"):
            attributes = graph.node[gather.position - 1].attribute
            axis = next((each.i for each in attributes if each.name == "axis"), 0)
            shape = shape[axis:][:1]
        return min((size for size in shape if isinstance(size, int)), default=None)

    def save(self, model: onnx.ModelProto, folder: Path) -> Path:
        """Writes an edited `model()`. onnxruntime wants the weights in the same folder."""
        home = self._file.path.parent
        if home != folder:
            self._copy_weights(model, home, folder)
        descriptor, path = tempfile.mkstemp(".onnx", dir=folder)
        with os.fdopen(descriptor, "wb") as file:
            file.write(model.SerializeToString())
        return Path(path)

    def _copy_weights(self, model: onnx.ModelProto, home: Path, folder: Path) -> None:
        """Once for all edited copies."""
        offsets, end = {}, 0
        for tensor in external_tensors(self._file.model.graph):
            extent = extent_of(tensor, home)
            offsets[extent] = end
            end += extent.length + -extent.length % _ALIGNMENT
        if folder not in self._copied_weights:
            descriptor, path = tempfile.mkstemp(".weights", dir=folder)
            with os.fdopen(descriptor, "wb") as copy:
                for extent, offset in offsets.items():
                    copy.seek(offset)
                    with extent.path.open("rb") as file:
                        file.seek(extent.offset)
                        for done in range(0, extent.length, _CHUNK_BYTES):
                            copy.write(file.read(min(_CHUNK_BYTES, extent.length - done)))
            self._copied_weights[folder] = Path(path).name
        for tensor in external_tensors(model.graph):
            extent = extent_of(tensor, home)
            point_at(tensor, self._copied_weights[folder], offsets[extent], extent.length)

    def cut(self, values: Sequence[str], folder: Path) -> "OnnxGraph":
        model, kept = self.model(), self.ancestors(values)
        graph, original = model.graph, self._file.model.graph
        del graph.node[:], graph.output[:]
        graph.node.extend(original.node[node.position - 1] for node in kept)
        graph.output.extend(map(helper.make_empty_tensor_value_info, values))
        return OnnxGraph(OnnxFile(self.save(model, folder), self._file.shapes))
