"""A model as TVM alone defines it, with no rewrite of ours and no schedule."""

import functools
from pathlib import Path
from typing import Any

import tvm
from tvm import relax, te, tirx

from loopcast.checking.noise import ELEMENTWISE, LARGEST_EXACT, summing
from loopcast.graph.bindings import BUILDING, is_constant, operator_of, relax_functions, sizes_of
from loopcast.graph.prepare import export, lower_plainly
from loopcast.targets.hardware import cpu_target
from loopcast.workloads.sizes import bounds_of

_NARROW = ("float16", "bfloat16")
# They move or pick values, and round nothing.
_EXACT = """
abs argmax argmin argsort astype broadcast_to ceil clip concat dynamic_strided_slice equal
expand_dims flatten flip floor gather_elements gather_nd greater greater_equal isfinite isinf isnan
less less_equal max maximum min minimum negative nn.max_pool1d nn.max_pool2d nn.max_pool3d nn.pad
nn.relu not_equal permute_dims repeat reshape round shape_of sign sort split squeeze stack
strided_slice take tile topk tril triu trunc where
"""
_ELEMENTWISE = """
add cos dequantize divide erf exp log multiply nn.leakyrelu power rsqrt sigmoid sin sqrt square
subtract tanh
"""
# TVM sums these in their operands' type. In float16, a softmax of 32,000 then adds up to 2.
_SUMS = """
cumsum einsum matmul mean nn.adaptive_avg_pool nn.avg_pool nn.conv nn.log_softmax nn.softmax prod
std sum variance
"""


def _dtype(value: Any) -> str:
    return str(value.ty.dtype) if isinstance(value.ty, relax.TensorType) else ""


def _noisy(x: te.Tensor, amplitude: float) -> te.Tensor:
    def element(*index: Any) -> Any:
        number = functools.partial(tirx.const, dtype="float64")
        value = x[index].astype("float32" if str(x.dtype) in _NARROW else x.dtype).astype("float64")
        is_exact = tirx.all(tirx.floor(value) == value, tirx.abs(value) <= number(LARGEST_EXACT))
        noise = (tirx.call_extern("float64", "drand48") - number(0.5)) * number(2 * amplitude)
        result = value * (number(1) + noise * tirx.Select(is_exact, number(0), number(1)))
        return result.astype("float32" if str(x.dtype) in _NARROW else x.dtype).astype(x.dtype)

    return te.compute(x.shape, element, "noisy")


@relax.expr_functor.mutator
class _Rewriter(relax.PyExprMutator):
    """Takes the sums of narrow floats in float32, and may add noise to every operator."""

    def __init__(self, module: tvm.IRModule, perturb: bool) -> None:
        super().__init__(module)
        self._perturb = perturb
        self._exact, self._elementwise = set(_EXACT.split()), set(_ELEMENTWISE.split())

    def _noisy(self, value: Any, amplitudes: dict[str, float]) -> Any:
        amplitude = amplitudes.get(_dtype(value))
        if not self._perturb or not amplitude or sizes_of(value) is None or is_constant(value):
            return value
        noisy = functools.partial(_noisy, amplitude=amplitude)
        return self.builder_.emit_te(noisy, self.builder_.emit(value), primfunc_name_hint="noisy")

    def _widened(self, call: Any) -> Any:
        if _dtype(call) not in _NARROW or not operator_of(call).startswith((*_SUMS.split(),)):
            return call

        def wide(value: Any) -> Any:
            if isinstance(value, relax.Tuple):
                return relax.Tuple([*map(wide, value.fields)])
            return relax.op.astype(value, "float32") if _dtype(value) in _NARROW else value

        summed = tvm.ir.Call(call.op, [*map(wide, call.args)], call.attrs)
        return self.builder_.normalize(relax.op.astype(summed, _dtype(call)))

    def visit_call_(self, call: Any) -> Any:
        call = self.builder_.normalize(self.visit_expr_post_order(call))
        operator = operator_of(call)
        if not operator or not call.args or operator in self._exact:
            return call
        if operator in self._elementwise:
            return self._noisy(call, ELEMENTWISE)
        sizes = [sizes_of(each) for each in (call, *call.args[:2]) if _dtype(each)]
        shapes: Any = [each and [bounds_of(size).middle for size in each] for each in sizes]
        amplitudes = {dtype: summing(operator, dtype, shapes) for dtype in ELEMENTWISE}
        # Noise on its terms shows what a sum loses by cancelling.
        operands = [self._noisy(call.args[0], amplitudes), *call.args[1:]]
        call = self.builder_.normalize(tvm.ir.Call(call.op, operands, call.attrs, call.ty_args))
        return self._noisy(self._widened(call), amplitudes)


def export_unscheduled(module: tvm.IRModule, path: Path, perturb: bool = False) -> None:
    """For this machine's CPU. A perturbed library gives another result on each call."""
    rewriter, target = _Rewriter(module, perturb), cpu_target(threads=1)
    with BUILDING:
        for name, function in relax_functions(module):
            rewriter.builder_.update_func(name, rewriter.visit_expr(function))
    export(lower_plainly(rewriter.builder_.get(), target), target, path)
