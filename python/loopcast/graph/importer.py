"""Walks an ONNX graph, and has each node folded, converted or expanded into its function's body."""

import dataclasses
import functools
import re
import warnings
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tvm
from onnx import helper, numpy_helper, version_converter
from tvm import relax

from loopcast.base.errors import gist
from loopcast.graph import onnx_nodes
from loopcast.graph.bindings import BUILDING, describe_node
from loopcast.graph.converters import CONVERTERS, stock
from loopcast.graph.converters.functions import expression_of
from loopcast.graph.converters.node import Node, as_tuple, dtype_of
from loopcast.graph.converters.values import Refusal, Value, Varying, bound, require
from loopcast.graph.onnx_folding import empty_results, folded_results, inferred_types, type_of
from loopcast.graph.onnx_formulas import formula_results
from loopcast.graph.onnx_nodes import NEWEST_OPSET, OLDEST_OPSET, domain_of, full_name, live_nodes
from loopcast.graph.onnx_weights import load_tensor, subgraphs
from loopcast.graph.origins import Origin, with_origins
from loopcast.workloads.sizes import Extent, Size, Undecided, expr_of

Scope = MutableMapping[str, Any]

_DEEPEST_CALLS = 32


def _opsets(holder: Any) -> dict[str, int]:
    return {domain_of(each): each.version for each in holder.opset_import}


def _label(position: int, node: Any) -> str:
    return describe_node(position, full_name(node), node.name, [*filter(None, node.output)])


def _origin(position: int, node: Any) -> Origin:
    """Protobuf gives bytes for a name that is not UTF-8."""
    parts = node.op_type, node.name or next(filter(None, node.output))
    return Origin(
        position, *(x if isinstance(x, str) else x.decode(errors="replace") for x in parts)
    )


@dataclasses.dataclass(frozen=True)
class _Importer:
    """`label` is that of the main graph's node that is being imported, if any.

    `makers` gets the main graph's node for each variable that is the result of one.
    """

    folder: Path
    functions: Mapping[tuple[str, str, str], onnx.FunctionProto]
    opsets: Mapping[str, int]
    label: str = ""
    depth: int = 0
    makers: dict[Any, Origin] = dataclasses.field(default_factory=dict)

    def _tensor(self, tensor: Any) -> Value:
        if isinstance(tensor, onnx.SparseTensorProto):
            values, places = (self._tensor(e).known("") for e in (tensor.values, tensor.indices))
            dense = np.zeros(tensor.dims, values.dtype)
            dense.put(
                places if places.ndim == 1 else np.ravel_multi_index(places.T, dense.shape), values
            )
            return Value(dense)
        if tensor.data_location == tensor.EXTERNAL:
            return Value(relax.const(load_tensor(tensor, self.folder)))
        try:
            return Value(numpy_helper.to_array(tensor))
        except (ValueError, TypeError, KeyError) as error:
            raise Refusal(f"the tensor '{tensor.name}' is damaged: {gist(error)}") from error

    def _attribute(self, attribute: Any) -> Any:
        value = helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
            return self._tensor(value)
        if attribute.type == attribute.STRINGS:
            return [each.decode(errors="replace") for each in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _schema(self, node: Any) -> Any:
        domain = domain_of(node)
        return onnx_nodes.schema_of(node.op_type, domain, self.opsets.get(domain, 1))

    def _function(self, node: Any) -> onnx.FunctionProto | None:
        return self.functions.get((domain_of(node), node.op_type, getattr(node, "overload", "")))

    def unsupported(self, node: Any) -> set[str]:
        """The operators that nothing can import, in the node and in all that it holds."""
        found, seen, pending = set(), set(), [node]
        while pending:
            node = pending.pop()
            pending += [each for graph in subgraphs(node) for each in graph.node]
            if (name := full_name(node)) in CONVERTERS or name in seen:
                continue
            seen.add(name)
            if function := self._function(node):
                pending += function.node
            elif not onnx_nodes.has_body(self._schema(node)):
                found.add(name)
        return found

    def graph(self, graph: Any, operands: Mapping[str, Any], outer: Scope) -> list[Any]:
        scope = ChainMap({**operands}, outer)
        outputs = [each.name for each in graph.output]
        needed = live_nodes(graph.node, outputs)[1] - {*operands}
        weights = [(each.name, each) for each in graph.initializer]
        weights += [(each.values.name, each) for each in graph.sparse_initializer]
        scope.update({name: self._tensor(each) for name, each in weights if name in needed})
        return self._nodes(graph.node, outputs, scope)

    def _nodes(self, nodes: Any, outputs: Sequence[str], scope: Scope) -> list[Any]:
        live, needed = live_nodes(nodes, outputs)
        for position, node in live:
            label = _label(position, node)
            try:
                own = dataclasses.replace(self, label=self.label or label)
                own._node(node, [each in needed for each in node.output], scope)
            except Refusal as refusal:
                place = f"its {full_name(node)}" if self.label else label
                raise Refusal(f"in {place}, {refusal}") from refusal.__cause__
            if not self.label:
                for variable in _variables([scope[name] for name in node.output]):
                    self.makers.setdefault(variable, _origin(position, node))
        return _looked_up(outputs, scope)

    def _node(self, node: Any, wanted: list[bool], scope: Scope) -> None:
        operands, schema = _looked_up(node.input, scope), self._schema(node)
        convert = functools.partial(self._results, node, schema, wanted, scope)
        try:
            results = formula_results(node, operands, convert) or convert(operands)
        except Refusal:
            raise
        except Undecided as error:
            raise Refusal(str(error)) from error
        except Exception as error:  # Converters take a valid node for granted. TVM raises any kind.
            raise Refusal(_diagnosis(node, schema, operands, self.opsets)) from error
        if all(map(_is_from_sizes, operands)) and not any(subgraphs(node)):
            for each in results:
                if isinstance(each, Value):
                    each.is_from_sizes = True
        for place, name in enumerate(node.output):
            result = results[place] if place < len(results) else None
            is_missing = result is None and node.op_type not in ("Optional", "Identity", "If")
            require(not (wanted[place] and is_missing), f"its output {place + 1} is not supported")
            scope[name] = result

    def _results(
        self, node: Any, schema: Any, wanted: list[bool], scope: Scope, operands: list[Any]
    ) -> Sequence[Any]:
        given = {each.name: each for each in node.attribute}
        converter = CONVERTERS.get(full_name(node))
        if not converter and (function := self._function(node)):
            given = {each.name: each for each in function.attribute_proto} | given
            return self._call(function, given, operands, wanted)
        require(converter or onnx_nodes.has_body(schema), "the operator is not supported")
        opset = self.opsets.get(domain_of(node), 1)
        if schema:
            opset = max(opset, schema.since_version)
            _require_valid(schema, given, operands)
            defaults = {
                k: v.default_value for k, v in schema.attributes.items() if v.default_value.name
            }
            given = defaults | given
            known = folded_results(node, operands, opset) or empty_results(
                node, schema, operands, opset
            )
            if known:
                return known
        if not converter:
            body = onnx_nodes.body_of(schema, node, [*map(type_of, operands)], opset)
            require(body.node, "ONNX gives it no definition for these operands")
            return self._call(body, given, operands, wanted)

        def run(graph: Any, values: Sequence[Any]) -> list[Any]:
            require(len(values) == len(graph.input), "its subgraph takes other inputs")
            return self.graph(
                graph, dict(zip((e.name for e in graph.input), values, strict=True)), scope
            )

        attributes = {name: self._attribute(each) for name, each in given.items()}
        view = Node(node.op_type, opset, attributes, wanted, self.label, run)
        try:
            return as_tuple(converter(view, *operands))
        except Varying as reason:
            return stock.convert_varying(reason, view, *operands)

    def _call(
        self, function: Any, given: dict[str, Any], operands: list[Any], wanted: list[bool]
    ) -> list[Any]:
        require(self.depth < _DEEPEST_CALLS, "its function calls itself")
        opsets = {**self.opsets, **_opsets(function)}
        scope = dict.fromkeys(function.input) | dict(zip(function.input, operands, strict=False))
        outputs = [
            name if flag else "" for name, flag in zip(function.output, wanted, strict=False)
        ]
        nodes = [onnx_nodes.with_attributes(each, given) for each in function.node]
        return dataclasses.replace(self, opsets=opsets, depth=self.depth + 1)._nodes(
            nodes, outputs, scope
        )


def _variables(result: Any) -> list[Any]:
    """Those that are emitted already. A list is a sequence, or a node's results."""
    if isinstance(result, list):
        return [variable for each in result for variable in _variables(each)]
    emitted = vars(result).get("expr") if isinstance(result, Value) else None
    return [emitted] if isinstance(emitted, tvm.ir.Var) else []


def _is_from_sizes(operand: Any) -> bool:
    if not isinstance(operand, Value):
        return operand is None
    return operand.is_from_sizes or operand.array is not None or operand.formulas is not None


def _looked_up(names: Sequence[str], scope: Scope) -> list[Any]:
    for name in names:
        require(not name or name in scope, f"nothing before it makes '{name}'")
    return [scope[name] if name else None for name in names]


def _require_valid(schema: Any, attributes: Mapping[str, Any], operands: list[Any]) -> None:
    is_new = not schema.domain and schema.since_version > NEWEST_OPSET
    require(not is_new, f"its form of opset {schema.since_version} is not supported")
    for name in attributes:
        require(name in schema.attributes, f"the operator has no attribute '{name}' in this opset")
    fits = schema.min_input <= len(operands) <= schema.max_input
    require(fits, f"the operator does not take {len(operands)} inputs")


def _diagnosis(node: Any, schema: Any, operands: list[Any], opsets: Mapping[str, int]) -> str:
    """Why a converter failed, in ONNX's words if it finds the node invalid."""
    try:
        if schema:
            inferred_types(node, schema, operands, opsets.get(domain_of(node), 1))
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        return "ONNX finds it invalid: " + re.sub(r"\[\w+\] ", "", gist(error)).rstrip(".")
    kinds = (
        f"{x.dtype}{'[?]' if x.sizes is None else x.sizes}"
        for x in operands
        if isinstance(x, Value)
    )
    return f"it is not supported with these attributes, on {' and '.join(kinds) or 'no tensor'}"


def _result(name: str, value: Any) -> Any:
    try:
        require(isinstance(value, Value), "only tensors are supported")
        return value.expr
    except Refusal as refusal:
        raise Refusal(f"for the output '{name}', {refusal}") from None


def _require_supported(importer: _Importer, graph: Any) -> None:
    users: dict[str, list[str]] = {}
    for position, node in live_nodes(graph.node, [each.name for each in graph.output])[0]:
        for operator in importer.unsupported(node):
            users.setdefault(operator, []).append(_label(position, node))
    listed = (
        f"{operator}, in {labels[0]}" + (f" and {len(labels) - 1} more" if labels[1:] else "")
        for operator, labels in sorted(users.items())
    )
    require(not users, f"it has operators that are not supported: {'; '.join(listed)}")


def _brought_forward(model: Any) -> Any:
    """Later opsets stay as they are, so that a message counts the nodes as the file does."""
    if (opset := _opsets(model).get("", NEWEST_OPSET)) >= OLDEST_OPSET:
        return model
    try:
        return version_converter.convert_version(model, OLDEST_OPSET)
    except (RuntimeError, version_converter.ConvertError) as error:
        raise Refusal(f"onnx cannot bring its opset {opset} to {OLDEST_OPSET}") from error


def _with_bounds(main: relax.Function, shapes: Mapping[str, Sequence[Extent]]) -> relax.Function:
    """Memory is then planned once, for the largest sizes, and not kept anew for each size."""
    sizes = [each for shape in shapes.values() for each in shape if isinstance(each, Size)]
    highest = {
        name: limits.high
        for size in sizes
        for name, limits in zip(size.variables, size.ranges.values(), strict=True)
    }
    bounds = {"tir_var_upper_bound": highest, "tir_non_negative_var": [*highest]}
    return (
        main.with_attrs(bounds | {"relax.memory_plan_dynamic_func_output": True}) if sizes else main
    )


def import_model(model: Any, shapes: Mapping[str, Sequence[Extent]], folder: Path) -> tvm.IRModule:
    """`shapes` has those of all inputs, and `folder` the external data. It may raise `Refusal`."""
    model = _brought_forward(model)
    graph, opsets = model.graph, {"": NEWEST_OPSET} | _opsets(model)
    functions = {(domain_of(f), f.name, getattr(f, "overload", "")): f for f in model.functions}
    importer = _Importer(folder, functions, opsets)
    _require_supported(importer, graph)
    kinds = {
        e.name: dtype_of(e.type.tensor_type.elem_type) for e in graph.input if e.name in shapes
    }
    types = {n: relax.TensorType([*map(expr_of, shapes[n])], kind) for n, kind in kinds.items()}
    parameters = {name: relax.Var(name, each) for name, each in types.items()}

    def results() -> Any:
        values = importer.graph(graph, {name: bound(each) for name, each in parameters.items()}, {})
        outputs = [*map(_result, (each.name for each in graph.output), values)]
        return relax.Tuple(outputs) if outputs[1:] else outputs[0]

    builder = relax.BlockBuilder()
    with BUILDING, warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        relax.BlockBuilder._stack.append(builder)
        try:
            body = expression_of(results)
        finally:
            relax.BlockBuilder._stack.pop()
        main = relax.Function([*parameters.values()], body, body.body.ty)
        main = main.with_attrs({"global_symbol": "main", "num_input": len(parameters)})
        main = with_origins(builder.normalize(_with_bounds(main, shapes)), importer.makers)
        builder.add_func(main, "main")
        return relax.transform.CanonicalizeBindings()(builder.get())
