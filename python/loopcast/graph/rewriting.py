"""What the rewrites of a model's graph share."""

from collections.abc import Container
from typing import Any

import tvm
from tvm import relax

from loopcast.graph.bindings import operator_of

PRODUCTS = ("matmul", "nn.conv1d", "nn.conv2d", "nn.conv3d")


def dtype_of(value: Any) -> str:
    """Empty for anything but a tensor."""
    return str(value.ty.dtype) if isinstance(value.ty, relax.TensorType) else ""


def source_of(mutator: relax.PyExprMutator, value: Any, noted: Container[Any] = ()) -> Any:
    """What defines the value, or else the first of the `noted` variables on the way there."""
    while isinstance(value, tvm.ir.Var) and value not in noted:
        if (bound := mutator.lookup_binding(value)) is None:
            break
        value = bound
    return value


def is_depthwise(product: Any) -> bool:
    if operator_of(product) == "matmul" or product.attrs.groups == 1:
        return False
    inputs = str(product.attrs.kernel_layout).find("I")
    return int(product.args[1].ty.shape.values[inputs]) == 1


def with_operands(product: Any, x: Any, weights: Any, dtype: str) -> Any:
    """The same product, with a result of this type."""
    if operator_of(product) == "matmul":
        return relax.op.matmul(x, weights, dtype)
    names = "strides padding dilation groups data_layout kernel_layout out_layout"
    convolve = getattr(relax.op.nn, operator_of(product).removeprefix("nn."))
    return convolve(x, weights, *(getattr(product.attrs, each) for each in names.split()), dtype)


def tidied(module: tvm.IRModule) -> tvm.IRModule:
    """A rewrite may read a variable outside of its dataflow block, so those are found anew."""
    passes = [relax.transform.CanonicalizeBindings(), relax.transform.DeadCodeElimination()]
    if not relax.analysis.check_well_formed(module, False):
        passes[:0] = [relax.transform.ToNonDataflow(), relax.transform.ConvertToDataflow(1)]
    return tvm.transform.Sequential(passes)(module)
