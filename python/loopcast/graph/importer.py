"""TVM's importer of ONNX graphs, with what it lacks for models of known shapes."""

import contextlib
import functools
import io
import math
import types
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from onnx import TensorProto
from onnx.helper import make_empty_tensor_value_info, make_graph
from onnx.reference import ReferenceEvaluator
from tvm import relax
from tvm.relax.frontend.onnx.onnx_frontend import ONNXGraphImporter

from loopcast.graph.bindings import BUILDING, is_constant, operator_of, shape_of
from loopcast.graph.onnx_weights import load_tensor

# Arithmetic on shapes and positions has operands of at most this many elements.
_SMALL = 1024
# Random, or with a subgraph, or with an older meaning that onnx's evaluator does not have.
_NOT_FOLDED = ("Random", "Bernoulli", "Multinomial", "If", "Softmax", "LogSoftmax", "Hardmax")
# TVM stacks their operands and reduces the stack, which neither fuses nor lets a layout through.
_CHAINS = {"Sum": "add", "Mean": "add", "Max": "maximum", "Min": "minimum"}


def _clip(x: Any, bounds: Sequence[Any]) -> Any:
    for operator, bound in zip((relax.op.maximum, relax.op.minimum), bounds, strict=False):
        if bound is not None and not math.isnan(bound.value.numpy().item()):
            x = operator(x, bound)
    return x


class _Importer(ONNXGraphImporter):
    def __init__(self, shapes: Mapping[str, Sequence[int]], folder: Path) -> None:
        super().__init__({**shapes}, {}, sanitize=False)
        self._folder = folder

    def _parse_array(self, tensor: Any) -> tvm.runtime.Tensor:
        is_external = tensor.data_location == tensor.EXTERNAL
        return load_tensor(tensor, self._folder) if is_external else super()._parse_array(tensor)

    def _known(self, node: Any, name: str) -> np.ndarray | None:
        value = self._nodes.get(name)
        if not isinstance(value, tvm.ir.Expr) or (shape := shape_of(value)) is None:
            return None
        if node.op_type in ("Shape", "Size"):
            return np.broadcast_to(np.float32(0), shape)
        return value.value.numpy() if is_constant(value) and math.prod(shape) <= _SMALL else None

    def _fold(self, node: Any) -> bool:
        """TVM computes many sizes at run time, and then cannot compile what has those sizes."""
        operands = {name: self._known(node, name) for name in node.input if name}
        is_known = operands and all(each is not None for each in operands.values())
        if not is_known or node.op_type.startswith(_NOT_FOLDED):
            return False
        # Given a bare node, the evaluator would take the newest version of its operator.
        inputs = [*map(make_empty_tensor_value_info, operands)]
        graph = make_graph([node], "", inputs, [*map(make_empty_tensor_value_info, node.output)])
        try:
            results = ReferenceEvaluator(graph, opsets={"": self.opset}).run(None, operands)
            values = [relax.const(tvm.runtime.tensor(np.array(each))) for each in results]
        except Exception:  # Then TVM converts it, or says what is wrong with it.
            return False
        self._nodes.update(zip(node.output, values, strict=False))
        return True

    def _construct_nodes(self, graph: Any) -> None:
        for node in graph.node:
            if not self._fold(node):
                super()._construct_nodes(types.SimpleNamespace(node=[node]))

    def _convert_operator(self, name: str, inputs: Any, attributes: Any, opset: int) -> Any:
        if name == "Constant" and isinstance(attributes.get("value"), TensorProto):
            return relax.const(self._parse_array(attributes["value"]))
        if name == "Clip":  # TVM's own is lowered at once, and no layout could pass through it.
            limits = [attributes.get(key) for key in ("min", "max")]
            limits = [n if n is None else relax.const(n, inputs[0].ty.dtype) for n in limits]
            bounds = [*inputs][1:] or limits
            if all(each is None or is_constant(each) for each in bounds):
                return self.bb.normalize(_clip(inputs[0], bounds))
        if name in _CHAINS and all(isinstance(each.ty, relax.TensorType) for each in inputs):
            chain = self.bb.normalize(functools.reduce(getattr(relax.op, _CHAINS[name]), inputs))
            count = relax.const(len(inputs), chain.ty.dtype)
            return self.bb.normalize(relax.op.divide(chain, count)) if name == "Mean" else chain
        result = super()._convert_operator(name, inputs, attributes, opset)
        if operator_of(result) == "take" and result.attrs.mode == "fast":  # It checks no index.
            return self.bb.normalize(relax.op.take(*result.args, result.attrs.axis, "clip"))
        return result


def import_graph(
    graph: Any, opset: int, shapes: Mapping[str, Sequence[int]], folder: Path
) -> tvm.IRModule:
    """`folder` holds the external data."""
    importer = _Importer(shapes, folder)
    with BUILDING, warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        return importer.from_onnx(graph, opset)
