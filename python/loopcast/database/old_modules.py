"""Rebuilds a workload that another version of TVM saved, through today's constructors."""

import base64
import json
from collections.abc import Callable
from typing import Any

import tvm
from tvm import ir, s_tir, tirx

_RENAMED = {"Block": "SBlock", "BlockRealize": "SBlockRealize", "String": "Text"}
_RENAMED_ATTRIBUTES = {"tir.noalias": "tirx.noalias", "tir.is_scheduled": "tirx.is_scheduled"}
_BINARY = {"Add", "Sub", "Mul", "Div", "Mod", "FloorDiv", "FloorMod", "Min", "Max", "And", "Or"}
_COMPARISONS = {"EQ", "NE", "LT", "LE", "GT", "GE"}
# Nodes whose constructor takes these fields in order. The nodes' own constructors fold nothing.
_PLAIN: dict[str, tuple[Callable[..., Any], str]] = {
    **{name: (getattr(tirx, name), "a b") for name in _BINARY | _COMPARISONS},
    "Not": (tirx.Not, "a"),
    "Select": (tirx.Select, "condition true_value false_value"),
    "Let": (tirx.Let, "var value body"),
    "Range": (ir.Range.from_min_extent, "min extent"),
    "BufferLoad": (tirx.BufferLoad, "buffer indices"),
    "BufferStore": (tirx.BufferStore, "buffer value indices"),
    "BufferRegion": (tirx.BufferRegion, "buffer region"),
    "MatchBufferRegion": (s_tir.MatchBufferRegion, "buffer source"),
    "SeqStmt": (tirx.SeqStmt, "seq"),
    "IfThenElse": (tirx.IfThenElse, "condition then_case else_case"),
    "While": (tirx.While, "condition body"),
    "Evaluate": (tirx.Evaluate, "value"),
    "SBlockRealize": (s_tir.SBlockRealize, "iter_values predicate block"),
    "DictAttrs": (dict, "__dict__"),
}
_CALLS_NOW_NODES = {
    "shift_left": tirx.LShift,
    "shift_right": tirx.RShift,
    "bitwise_and": tirx.BitwiseAnd,
    "bitwise_or": tirx.BitwiseOr,
    "bitwise_xor": tirx.BitwiseXor,
    "bitwise_not": tirx.BitwiseNot,
}


def _unboxed(value: Any) -> Any:
    if isinstance(value, tirx.IntImm):
        return value.value
    if isinstance(value, dict):
        return {key: _unboxed(each) for key, each in value.items()}
    return [_unboxed(each) for each in value] if isinstance(value, list) else value


class _Graph:
    """Each node is built once, since variables and buffers are shared by their number."""

    def __init__(self, nodes: list[dict[str, Any]]) -> None:
        self._nodes = nodes
        self._built: dict[int, Any] = {0: None}

    def _data(self, number: Any) -> Any:
        """A node's payload. Before 0.23 its key depends on the kind, and an empty one is absent."""
        node = self._nodes[int(number)]
        if "repr_b64" in node:
            return base64.b64decode(node["repr_b64"]).decode()
        return next((node[key] for key in ("data", "attrs", "repr_str") if key in node), "")

    def _fields(self, data: dict[str, Any], names: str) -> list[Any]:
        return [self.build(data.get(name, 0)) for name in names.split()]

    def build(self, number: Any) -> Any:
        number = int(number)
        if number not in self._built:
            self._built[number] = self._construct(number)
        return self._built[number]

    def _construct(self, number: int) -> Any:
        node, data = self._nodes[number], self._data(number)
        key = node.get("type") or node["type_key"]
        kind = key.rpartition(".")[2]
        kind = _RENAMED.get(kind, kind)
        if kind in _PLAIN:
            constructor, names = _PLAIN[kind]
            return constructor(*self._fields(data, names))
        if kind in ("Text", "Op", "int", "bool", "float"):
            return data
        if kind == "Map" and "keys" in node:
            return dict(zip(node["keys"], map(self.build, data), strict=True))
        if not hasattr(self, f"_{kind.lower()}"):
            raise ValueError(f"it holds a {key}")
        return getattr(self, f"_{kind.lower()}")(data)

    def _array(self, data: Any) -> list[Any]:
        return [self.build(each) for each in data]

    def _map(self, data: Any) -> dict[Any, Any]:
        return dict(zip(self._array(data[::2]), self._array(data[1::2]), strict=True))

    def _intimm(self, data: Any) -> Any:
        return tirx.IntImm(data["dtype"], int(data["value"]))

    def _floatimm(self, data: Any) -> Any:
        return tirx.FloatImm(data["dtype"], float(data["value"]))

    def _stringimm(self, data: Any) -> Any:
        return ir.StringImm(self.build(data["value"]))

    def _var(self, data: Any) -> Any:
        return tirx.Var(self.build(data["name"]), data["dtype"])

    _sizevar = _var

    def _cast(self, data: Any) -> Any:
        return tirx.Cast(data["dtype"], self.build(data["value"]))

    def _call(self, data: Any) -> Any:
        name, arguments = self._fields(data, "op args")
        name = name.rpartition(".")[2]
        if name in _CALLS_NOW_NODES:
            return _CALLS_NOW_NODES[name](*arguments)
        home = "prim" if name in ("if_then_else", "likely") else "tirx"
        return ir.Call(ir.Op.get(f"{home}.{name}"), arguments, ret_ty=data["dtype"])

    def _buffer(self, data: Any) -> Any:
        pointer = self._data(self._data(data["data"])["type_annotation"])
        shape, name, strides = self._fields(data, "shape name strides")
        scope = self.build(pointer["storage_scope"])
        return tirx.decl_buffer(
            shape, data["dtype"], name, strides=strides, scope=scope, layout=None
        )

    def _itervar(self, data: Any) -> Any:
        domain, variable, tag = self._fields(data, "dom var thread_tag")
        return tirx.IterVar(domain, variable, int(data["iter_type"]), tag)

    def _for(self, data: Any) -> Any:
        head = self._fields(data, "loop_var min extent")
        body, binding, marks, step = self._fields(data, "body thread_binding annotations step")
        return tirx.For(*head, int(data["kind"]), body, binding, _unboxed(marks), step)

    def _sblock(self, data: Any) -> Any:
        names = "iter_vars reads writes name_hint body init alloc_buffers match_buffers"
        return s_tir.SBlock(*self._fields(data, names), _unboxed(self.build(data["annotations"])))

    def _primfunc(self, data: Any) -> Any:
        pairs = self._data(data["buffer_map"])
        buffers = {
            int(handle): buffer for handle, buffer in zip(pairs[::2], pairs[1::2], strict=True)
        }
        parameters = [self.build(buffers.get(each, each)) for each in self._data(data["params"])]
        attributes = {"s_tir": True}
        for name, value in _unboxed(self.build(data["attrs"]) or {}).items():
            is_flag = name in _RENAMED_ATTRIBUTES
            attributes[_RENAMED_ATTRIBUTES.get(name, name)] = bool(value) if is_flag else value
        return tirx.PrimFunc(parameters, self.build(data["body"])).with_attr(attributes)

    def _irmodule(self, data: Any) -> Any:
        functions = self._array(self._data(data["functions"])[1::2])
        return tvm.IRModule({f"function{i}": each for i, each in enumerate(functions)})


def _graph_text(line: str) -> str:
    return base64.b64decode(json.loads(line)[1])[8:].decode()  # The first 8 bytes are its length.


def is_current(line: str) -> bool:
    """Whether stock TVM reads this line of database_workload.json."""
    return '"tirx.BufferType"' in _graph_text(line)


def load_module(line: str) -> tuple[tvm.IRModule, str]:
    """From a line of database_workload.json. Also gives the version of TVM that wrote it."""
    text = _graph_text(line)
    graph = json.loads(text)
    version = (graph.get("metadata") or graph.get("attrs") or {}).get("tvm_version", "")
    if is_current(line):
        return tvm.ir.load_json(text), version
    return _Graph(graph["nodes"]).build(graph.get("root_index") or graph["root"]), version
