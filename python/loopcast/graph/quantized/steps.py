"""The element-wise steps of quantizing, as Relax operators of our own.

Each takes a tensor, and a parameter of its rank or of none. A change of layout passes through them,
as it does not through TVM's `quantize`. And a parameter stays an argument of its kernel, where TVM
would build a number in, so layers that differ only in their scales are one task.
"""

from collections.abc import Callable
from typing import Any

import tvm
from tvm import relax, te, tirx, topi
from tvm.ir import register_op_attr

from loopcast.graph.bindings import calls_of, operator_of, relax_functions

# A sum of products of random bytes comes to the size of a byte by this factor. It is part of the
# kernel, which is checked with scales near 1, and would else show little more than signs.
SUM_TO_BYTE = 2.0**-11
LARGEST_ROUNDED = 2.0**30
_PREFIX = "loopcast."

Step = Callable[..., Any]


def _call_of(name: str, count: int, layout_as: str, attributes: dict[str, Any]) -> Step:
    full = f"relax.{_PREFIX}{name}"
    layout = tvm.ir.Op.get(f"relax.{layout_as}").get_attr("FRelaxInferLayout")
    for key, value in {"FPurity": True, "FRelaxInferLayout": layout, **attributes}.items():
        register_op_attr(full, key, value)
    tvm.ir.Op.get(full).set_num_inputs(count)
    return lambda *operands: tvm.ir.Call(tvm.ir.Op.get(full), operands)


def is_one(size: Any) -> bool:
    return isinstance(size, int | tirx.IntImm) and int(size) == 1


def element_of(tensor: te.Tensor, index: Any) -> Any:
    """The one that broadcasts to this place."""
    places = zip(index[len(index) - tensor.ndim :], tensor.shape, strict=True)
    return tensor(*(0 if is_one(n) else i for i, n in places))


def _step(name: str, dtype: str | None, element: Callable[[Any, Any], Any]) -> Step:
    """With no `dtype`, the result has the parameter's."""

    def infer(call: Any, _builder: Any) -> Any:
        x, parameter = (each.ty for each in call.args)
        return relax.TensorType(x.shape, dtype or parameter.dtype)

    def define(x: te.Tensor, parameter: te.Tensor) -> te.Tensor:
        def each(*index: Any) -> Any:
            return element(x(*index), element_of(parameter, index))

        return te.compute(x.shape, each, name, tag=topi.tag.BROADCAST)

    def legalize(builder: Any, call: Any) -> Any:
        return builder.call_te(define, *call.args, primfunc_name_hint=name)

    return _call_of(name, 2, "add", {"FInferType": infer, "FLegalize": legalize})


def _rounded(x: Any, zero: Any) -> Any:
    dtype = str(zero.ty.dtype)
    low, high = (tirx.const(f(dtype).value, "int32") for f in (tirx.min_value, tirx.max_value))
    steps = te.round(x).astype("int32") + zero.astype("int32")
    return tirx.min(tirx.max(steps, low), high).astype(dtype)


def _clamped_and_rounded(x: Any, zero: Any) -> Any:
    """Unlike a maximum, the comparison also gives a NaN a value."""
    low, high = (tirx.const(each, "float32") for each in (-256, 256))
    return _rounded(tirx.min(tirx.Select(x > low, x, low), high), zero)


# x - zero: in the type of the zero point; or for a product's factor, in int16.
centred = _step("centred", None, lambda x, zero: x.astype(zero.ty.dtype) - zero)
factor = _step("factor", "int16", lambda x, zero: x.astype("int16") - zero.astype("int16"))
scaled = _step("scaled", "float32", lambda x, scale: x.astype("float32") * scale)
# x * scale * SUM_TO_BYTE
scaled_sum = _step("scaled_sum", "float32", lambda x, s: x.astype("float32") * (s * SUM_TO_BYTE))
divided = _step("divided", "float32", lambda x, scale: x / scale)
# To the nearest step, from the zero point on, within the range of its type.
rounded = _step("rounded", None, _clamped_and_rounded)
# The same, for what is known to be smaller than LARGEST_ROUNDED.
requantized = _step("requantized", None, _rounded)
# Its operand, which is stored: nothing is fused across it.
barrier = _call_of("barrier", 1, "nn.relu", {"FInferType": lambda call, _: call.args[0].ty})


def step_of(value: Any) -> str:
    """Its name, if it is a call of one."""
    operator = operator_of(value)
    return operator.removeprefix(_PREFIX) if operator.startswith(_PREFIX) else ""


@relax.expr_functor.mutator
class _BarrierRemover(relax.PyExprMutator):
    def visit_call_(self, call: Any) -> Any:
        call = self.visit_expr_post_order(call)
        return call.args[0] if step_of(call) == "barrier" else call


def without_barriers(module: tvm.IRModule) -> tvm.IRModule:
    if not any(step_of(each) == "barrier" for each in calls_of(module)):
        return module
    remover = _BarrierRemover(module)
    for name, function in relax_functions(module):
        remover.builder_.update_func(name, remover.visit_expr(function))
    return relax.transform.CanonicalizeBindings()(remover.builder_.get())
