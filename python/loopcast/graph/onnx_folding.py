"""The results of a node that are known on import: arithmetic on shapes, and empty tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from loopcast.graph.converters.node import dtype_of
from loopcast.graph.converters.values import COMPUTED, SMALL, Value, filled
from loopcast.workloads.sizes import Size

# onnx's evaluator has faults of its own, so it gets only what sizes are computed with.
_OF_ANY_TYPE = """
Abs Add And Cast CastLike Ceil Concat Div Equal Expand Floor Gather Greater GreaterOrEqual Less
LessOrEqual Log Max Min Mul Neg Not Or Pow Reciprocal Round Sqrt Sub Tile Transpose Where Xor
"""
_OF_INTEGERS = """
Clip CumSum GatherND Mod ReduceMax ReduceMin ReduceProd ReduceSum Relu ScatterND Sign
"""


def _is_small(operand: Any) -> bool:
    is_known = isinstance(operand, Value) and operand.array is not None
    return is_known and operand.size <= SMALL and operand.dtype in COMPUTED


def _named(node: Any, operands: Sequence[Any]) -> dict[str, Any]:
    return {name: each for name, each in zip(node.input, operands, strict=True) if each is not None}


def _with_given_inputs(node: Any, operands: Sequence[Any]) -> Any:
    """In a function's body, an input has a name even if the caller left it out."""
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    copy.input[:] = [n if x is not None else "" for n, x in zip(node.input, operands, strict=True)]
    return copy


def folded_results(node: Any, operands: Sequence[Any], opset: int) -> list[Value] | None:
    given = _named(node, operands)
    if not all(map(_is_small, given.values())):
        return None
    has_floats = any(each.is_float for each in given.values())
    if node.op_type not in (_OF_ANY_TYPE + ("" if has_floats else _OF_INTEGERS)).split():
        return None
    # Given a bare node, the evaluator would take the newest version of its operator.
    inputs, outputs = ([*map(helper.make_empty_tensor_value_info, x)] for x in (given, node.output))
    graph = helper.make_graph([_with_given_inputs(node, operands)], "", inputs, outputs)
    try:
        with np.errstate(divide="ignore" if operands[0].is_float else "raise"):
            evaluator = ReferenceEvaluator(graph, opsets={"": opset})
            results = evaluator.run(None, {name: each.array for name, each in given.items()})
    except Exception:  # Then its converter takes it, or says what is wrong with it.
        return None
    return [Value(np.array(each)) for each in results]


def type_of(operand: Any) -> onnx.TypeProto:
    if isinstance(operand, list) and operand:
        return helper.make_sequence_type_proto(type_of(operand[0]))
    if not isinstance(operand, Value):
        return onnx.TypeProto()
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(operand.dtype))
    sizes = operand.sizes and [str(n) if isinstance(n, Size) else n for n in operand.sizes]
    return helper.make_tensor_type_proto(kind, sizes)


def inferred_types(node: Any, schema: Any, operands: Sequence[Any], opset: int) -> dict[str, Any]:
    """By ONNX's own rules. It raises what those do."""
    given = _named(node, operands)
    types = {"": onnx.TypeProto()} | {name: type_of(each) for name, each in given.items()}
    data = {name: numpy_helper.from_array(x.array) for name, x in given.items() if _is_small(x)}
    opsets = [helper.make_opsetid(schema.domain, opset)]
    node = _with_given_inputs(node, operands)
    return onnx.shape_inference.infer_node_outputs(schema, node, types, data, None, opsets)


def empty_results(
    node: Any, schema: Any, operands: Sequence[Any], opset: int
) -> list[Value] | None:
    """If all are empty, no converter has to cope with that."""
    sizes = (x.array for x in operands[1:] if _is_small(x) and x.dtype == "int64")
    may_empty = node.op_type in ("TopK", "Tile") and any(0 in each for each in sizes)
    if not may_empty and not any(isinstance(x, Value) and x.is_empty for x in operands):
        return None
    try:
        types = inferred_types(node, schema, operands, opset)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return None
    results = []
    for name in node.output:
        tensor = types.get(name, onnx.TypeProto()).tensor_type
        shape = [each.dim_value for each in tensor.shape.dim]
        if 0 not in shape or not all(each.HasField("dim_value") for each in tensor.shape.dim):
            return None
        results.append(filled(shape, 0, dtype_of(tensor.elem_type)))
    return results
