"""Small questions about ONNX's nodes."""

import functools
from collections.abc import Iterable
from typing import Any

import onnx
from onnx import defs

from loopcast.graph.onnx_weights import subgraphs

OLDEST_OPSET, NEWEST_OPSET = 7, 29


def domain_of(holder: Any) -> str:
    return "" if holder.domain == "ai.onnx" else holder.domain


def full_name(node: onnx.NodeProto) -> str:
    return f"{domain_of(node)}.{node.op_type}" if domain_of(node) else node.op_type


def operands_of(node: onnx.NodeProto) -> list[str]:
    """A subgraph reads values of the outer graph too."""
    names = [*node.input]
    for graph in subgraphs(node):
        names += [name for inner in graph.node for name in operands_of(inner)]
        names += [each.name for each in graph.output]
    return names


def live_nodes(nodes: Any, outputs: Iterable[str]) -> tuple[list[tuple[int, Any]], set[str]]:
    """Those that the outputs come from, with positions from 1; and the values that are read."""
    needed, live = {*filter(None, outputs)}, []
    for position, node in reversed([*enumerate(nodes, 1)]):
        if not needed.isdisjoint(node.output):
            needed.update(filter(None, operands_of(node)))
            live.append((position, node))
    return live[::-1], needed


@functools.cache
def schema_of(operator: str, domain: str, opset: int) -> defs.OpSchema | None:
    """onnxruntime also writes some operators into files that are older than they are."""
    for version in range(opset, max(opset, NEWEST_OPSET) + 1):
        if defs.has(operator, version, domain):
            return defs.get_schema(operator, version, domain)
    return None


def has_body(schema: Any) -> bool:
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def body_of(schema: Any, node: onnx.NodeProto, types: list[Any], opset: int) -> onnx.FunctionProto:
    """The function that defines the operator, for operands of these types."""
    versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    version = max((each for each in versions if each <= opset), default=min(versions))
    if schema.has_function:
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
    arguments = version, node.SerializeToString(), [each.SerializeToString() for each in types]
    return onnx.FunctionProto.FromString(
        schema.get_context_dependent_function_with_opset_version(*arguments)
    )


def with_attributes(node: onnx.NodeProto, given: dict[str, Any]) -> onnx.NodeProto:
    """A node of a function's body, with the caller's attributes in place of references to them."""
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    del copy.attribute[:]
    for each in node.attribute:
        if (source := given.get(each.ref_attr_name) if each.ref_attr_name else each) is not None:
            copy.attribute.append(source)
            copy.attribute[-1].name = each.name
    for graph in subgraphs(copy):
        for inner in graph.node:
            inner.CopyFrom(with_attributes(inner, given))
    return copy
