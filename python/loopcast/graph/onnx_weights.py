"""Reads an ONNX file's graph and leaves its weights on the disk, until each is needed.

onnx.load would hold the whole file twice. Here a large tensor becomes external data that points
at its own bytes in the file, so the graph is small enough to copy and edit freely.
"""

import math
import mmap
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import onnx
import tvm
from onnx import TensorProto
from onnx.helper import tensor_dtype_to_np_dtype

from loopcast.graph.constants import view_of

# Smaller tensors stay in the graph, where shape inference can read them.
_LARGE_BYTES = 1 << 14
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}
# Packed floats have the same bytes as raw data.
_DATA_FIELDS = ("raw_data", "float_data", "double_data")
# The types that NumPy and TVM store as the file does.
_PLAIN = "FLOAT DOUBLE FLOAT16 BFLOAT16 BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64"
PLAIN_TYPES = {getattr(TensorProto, name) for name in _PLAIN.split()}


class Extent(NamedTuple):
    """Where a tensor's bytes are."""

    path: Path
    offset: int
    length: int

    def read_into(self, buffer: Any) -> None:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            if file.readinto(buffer) != self.length:
                raise ValueError(f"{self.path} has changed while it was read")


def _varint(data: Any, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value |= (data[at] & 0x7F) << shift
        at += 1
        if data[at - 1] < 0x80:
            return value, at
    raise ValueError("it is not a protocol buffer")


def _fields(data: Any, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """For each field of a message: its number, its start, its content's start, and its end."""
    while at < end:
        start = at
        tag, at = _varint(data, at)
        if tag & 7 == _DELIMITED:
            length, at = _varint(data, at)
        elif tag & 7 == _VARINT:
            length = _varint(data, at)[1] - at
        elif (length := _FIXED_BYTES.get(tag & 7, 0)) == 0:
            raise ValueError("it is not a protocol buffer")
        if at + length > end:
            raise ValueError("it is cut short, or is not a protocol buffer")
        yield tag >> 3, start, at, at + length
        at += length


def point_at(tensor: TensorProto, location: str, offset: int, length: int) -> None:
    tensor.data_location = TensorProto.EXTERNAL
    del tensor.external_data[:]
    for key, value in {"location": location, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))


def _parse(message: Any, data: Any, begin: int, end: int, location: str) -> None:
    """Protobuf parses each run of small fields. Only the large ones are looked into."""
    parsed = begin
    for number, start, content, stop in _fields(data, begin, end):
        field = stop - content >= _LARGE_BYTES and message.DESCRIPTOR.fields_by_number.get(number)
        is_data = field and isinstance(message, TensorProto) and field.name in _DATA_FIELDS
        if not field or not (is_data or field.message_type):
            continue
        message.MergeFromString(data[parsed:start])
        parsed = stop
        if is_data:
            point_at(message, location, content, stop - content)
        else:
            part = getattr(message, field.name)
            _parse(part.add() if hasattr(part, "add") else part, data, content, stop, location)
    message.MergeFromString(data[parsed:end])


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [each.g for each in node.attribute if each.HasField("g")]


def external_tensors(graph: onnx.GraphProto) -> Iterator[TensorProto]:
    tensors = [*graph.initializer]
    for node in graph.node:
        tensors += [each.t for each in node.attribute if each.HasField("t")]
        for subgraph in subgraphs(node):
            yield from external_tensors(subgraph)
    yield from (each for each in tensors if each.data_location == TensorProto.EXTERNAL)


def extent_of(tensor: TensorProto, folder: Path) -> Extent:
    """Symbolic links are followed, as a Hugging Face cache is made of them."""
    entries = {each.key: each.value for each in tensor.external_data}
    location = PurePosixPath(entries.get("location", ""))
    if location.is_absolute() or ".." in location.parts:
        raise ValueError(f"its external data, {str(location)!r}, is outside the model's folder")
    path, offset = folder / location, int(entries.get("offset", 0))
    if not path.is_file():
        raise ValueError(f"its external data, {str(location)!r}, is missing")
    available = path.stat().st_size - offset
    length = int(entries.get("length", available))
    if tensor.data_type in PLAIN_TYPES:
        length = math.prod(tensor.dims) * tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    if offset < 0 or not 0 <= length <= min(available, int(entries.get("length", length))):
        raise ValueError(f"the data of {tensor.name!r} in {str(location)!r} is cut short")
    return Extent(path, offset, length)


def read_graph(path: Path) -> tuple[onnx.ModelProto, list[Path]]:
    """The model without its large weights, and all the files that it is made of."""
    model, files = onnx.ModelProto(), {path: None}
    with path.open("rb") as file:
        if path.stat().st_size:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                _parse(model, data, 0, len(data), path.name)
    for tensor in external_tensors(model.graph):
        extent = extent_of(tensor, path.parent)
        files[extent.path] = None
        if extent.length < _LARGE_BYTES or tensor.data_type not in PLAIN_TYPES:
            extent.read_into(content := bytearray(extent.length))
            tensor.raw_data, tensor.data_location = bytes(content), TensorProto.DEFAULT
            del tensor.external_data[:]
    return model, [*files]


def load_tensor(tensor: TensorProto, folder: Path) -> tvm.runtime.Tensor:
    """External data goes straight from its file into TVM's memory."""
    loaded = tvm.runtime.empty([*tensor.dims], tensor_dtype_to_np_dtype(tensor.data_type).name)
    extent_of(tensor, folder).read_into(view_of(loaded).reshape(-1).view("uint8"))
    return loaded
