"""Gives each product of centred bytes the kernel that suits the target and its weights.

In `bytes`, the first factor is made unsigned, or for Arm signed, and is not centred. Its zero point
times the sum of each column of weights is taken off afterwards. In `words`, it is centred in int16
as it is packed, which suits any weights but has half as many products in an instruction.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import tvm
from tvm import relax, te
from tvm.target import Target

from loopcast.graph.bindings import calls_of, is_constant, operator_of, relax_functions
from loopcast.graph.constants import constant_of, view_of
from loopcast.graph.operators import has_channels_last
from loopcast.graph.quantized import kernels, pairs, steps, winograd
from loopcast.graph.quantized.machine import Dots, dots_of
from loopcast.graph.rewriting import dtype_of, source_of, tidied

# TVM's kind for a kernel that takes element-wise ones after it in, and none before it.
_TAKES_EPILOGUE = {"op_pattern": 4}
# Moving a byte costs what `bytes` saves on about half as many of its products.
_USES_WORTH_REORDERING = 192
_BYTES_IN_A_DOT, _WORDS_IN_A_DOT = 4, 2


class _Factor(NamedTuple):
    """Bytes, and their one zero point."""

    values: Any
    zero: Any


def _fitted(call: Any, weights: np.ndarray, depth: int) -> np.ndarray:
    """If a dot product's depth does not divide the channels, for `kernels.conv2d_by_rows`."""
    is_dense = operator_of(call) != "matmul" and call.attrs.groups == call.attrs.dilation[1] == 1
    if not is_dense or weights.shape[2] % depth == 0:
        return weights
    runs = weights.reshape(len(weights), -1, weights.shape[-1])
    return np.pad(runs, [(0, 0), (0, -runs.shape[1] % depth), (0, 0)])


def _sums_rows(call: Any, weights: np.ndarray) -> bool:
    """Whether each sum is over one row of its first factor, with weights that span under 256."""
    is_narrow = bool(np.ptp(weights, -2).max() < 256)
    if operator_of(call) == "matmul":
        return is_narrow
    sizes = {*weights.shape[:2], *map(int, call.attrs.strides), call.attrs.groups}
    return is_narrow and sizes == {1} and not any(map(int, call.attrs.padding))


def _sums(x: te.Tensor, zero: te.Tensor, weights: te.Tensor, prepare: Any, call: Any) -> te.Tensor:
    if operator_of(call) == "matmul":
        return kernels.matmul(kernels.prepared(x, zero, prepare), weights)
    convolve = kernels.conv2d if weights.ndim == 4 else kernels.conv2d_by_rows
    return convolve(x, zero, weights, prepare, call)


@relax.expr_functor.mutator
class _Lowerer(relax.PyExprMutator):
    def __init__(self, module: tvm.IRModule, dots: Dots) -> None:
        super().__init__(module)
        self._dots = dots

    def _source(self, value: Any) -> Any:
        return source_of(self, value)

    def _known(self, value: Any) -> Any:
        source = self._source(value)
        return view_of(source.value) if is_constant(source) else None

    def _factor(self, value: Any, step: str) -> _Factor | None:
        """A change of layout after the centring goes before it."""
        call = self._source(value)
        if operator_of(call) == "permute_dims" and (own := self._factor(call.args[0], step)):
            moved = self.builder_.emit(relax.op.permute_dims(own.values, call.attrs.axes))
            return own._replace(values=moved)
        if steps.step_of(call) != step or call.args[1].ty.ndim:
            return None
        return _Factor(*call.args) if str(call.args[0].ty.dtype).endswith("int8") else None

    def _kernel(self, define: Any, call: Any, *operands: Any) -> Any:
        name = "matmul" if operator_of(call) == "matmul" else "conv2d"
        name = "depthwise" if str(call.ty.dtype) == "float32" else name
        options = {"primfunc_name_hint": name, "primfunc_attrs": _TAKES_EPILOGUE}
        return self.builder_.emit_te(define, *operands, **options)

    def _in_bytes(self, call: Any, x: _Factor, weights: np.ndarray, bounds_pairs: bool) -> Any:
        prepare = kernels.as_signed if self._dots.are_signed else kernels.as_unsigned

        def define(values: te.Tensor, zero: te.Tensor, second: te.Tensor, *totals: Any) -> Any:
            second = pairs.bounded(second) if bounds_pairs else second
            sums = _sums(values, zero, second, prepare, call)
            shift = prepare(zero(), None)
            return kernels.less_multiple(sums, shift, *totals) if totals else sums

        is_matmul = operator_of(call) == "matmul"
        summed = -2 if is_matmul else (*range(weights.ndim - 1),)
        totals = weights.sum(summed, "int32", keepdims=True)
        totals = totals.reshape((1,) * (call.ty.ndim - totals.ndim) + totals.shape)
        operands = *x, constant_of(weights, "int8")
        if (zero := self._known(x.zero)) is None:
            return self._kernel(define, call, *operands, constant_of(totals, "int32"))
        shift = int(zero) + 128 * ((zero.dtype == "int8") - self._dots.are_signed)
        sums = self._kernel(define, call, *operands)
        return steps.centred(sums, constant_of(shift * totals, "int32"))

    def _reordered(self, call: Any, x: _Factor, weights: np.ndarray) -> Any:
        """Both, with the terms of the sums in an order that bounds their pairs; or None."""
        rows = np.moveaxis(weights, -2, 0).reshape(weights.shape[-2], -1)
        uses = rows.shape[1] if weights.ndim == 2 else 0
        if operator_of(call) != "matmul" and (weights.ndim, call.attrs.groups) == (4, 1):
            uses = rows.shape[1] // math.prod(map(int, call.attrs.strides))
        if uses < _USES_WORTH_REORDERING or (order := pairs.bounding_order(rows)) is None:
            return None
        taken = self.builder_.emit_te(pairs.reordered, x.values, constant_of(order, "int32"))
        return x._replace(values=self.builder_.emit(steps.barrier(taken))), weights.take(order, -2)

    def _with_shifted_weights(self, call: Any, x: _Factor, weights: np.ndarray) -> Any:
        """Each column is moved into int8's range. The sums of the rows make up for that."""
        shift = np.maximum(weights.max(-2, keepdims=True) - 127, 0)
        shift += np.minimum(weights.min(-2, keepdims=True) + 128, 0)
        sums = self._with_weights(call, x, (weights - shift).astype("int8"))
        rows = relax.op.sum(relax.op.astype(steps.factor(*x), "int32"), -1, keepdims=True)
        shift = shift.reshape((1,) * (call.ty.ndim - shift.ndim) + shift.shape)
        return relax.op.add(sums, relax.op.multiply(rows, constant_of(shift, "int32")))

    def _with_weights(self, call: Any, x: _Factor, weights: np.ndarray) -> Any:
        if weights.dtype == "int16" and _sums_rows(call, weights):
            return self._with_shifted_weights(call, x, weights)
        may_pay = not self._dots.of_bytes and operator_of(call) != "matmul"
        if may_pay and (method := winograd.best_method(call, weights)):
            return winograd.convolve(self.builder_, call, *x, weights, method)
        as_bytes = _fitted(call, weights, _BYTES_IN_A_DOT)
        if weights.dtype == "int8" and self._dots.of_bytes:
            return self._in_bytes(call, x, as_bytes, False)
        if weights.dtype == "int8" and self._dots.of_pairs:
            if pairs.are_bounded(as_bytes):
                return self._in_bytes(call, x, as_bytes, True)
            if reordered := self._reordered(call, x, as_bytes):
                return self._in_bytes(call, reordered[0], reordered[1], True)
        weights = _fitted(call, weights, _WORDS_IN_A_DOT)
        define = functools.partial(_sums, prepare=kernels.as_word, call=call)
        return self._kernel(define, call, *x, constant_of(weights, weights.dtype.name))

    def _product(self, call: Any) -> Any:
        is_matmul, second = operator_of(call) == "matmul", call.args[1]
        if not (
            min(each.ty.ndim for each in call.args) > 1 and (is_matmul or has_channels_last(call))
        ):
            return None
        if str(call.ty.dtype) == "float32":
            x = None if is_matmul else self._factor(call.args[0], "centred")
            define = functools.partial(_sums, prepare=kernels.as_float, call=call)
            return x and self._kernel(define, call, *x, second)
        if not (x := self._factor(call.args[0], "factor")):
            return None
        if (weights := self._known(second)) is not None:
            return self._with_weights(call, x, weights)
        define = functools.partial(_sums, prepare=kernels.as_word, call=call)
        return self._kernel(define, call, *x, second)

    def _centred(self, call: Any) -> Any:
        """A bias joins the correction for a zero point."""
        inner, zero = self._source(call.args[0]), self._known(call.args[1])
        if steps.step_of(inner) != "centred" or zero is None or zero.dtype != "int32":
            return None
        if (first := self._known(inner.args[1])) is None or first.dtype != "int32":
            return None
        return steps.centred(inner.args[0], constant_of(first + zero, "int32"))

    def _rounded(self, call: Any) -> Any:
        """Its bytes are stored. Only from exact sums may its kernel go on, as to a residual's sum.

        Anywhere else a schedule might tip a rounding, and what followed could not be checked.
        """
        source = self._source(call.args[0])
        while operator_of(source) in ("maximum", "minimum", "nn.relu") and all(
            self._known(each) is not None for each in [*source.args][1:]
        ):
            source = self._source(source.args[0])
        return None if steps.step_of(source) == "scaled_sum" else steps.barrier(call)

    def _with_stored_scalars(self, call: Any) -> Any:
        """A kernel that also computed one, such as a scale, could not be scheduled in C."""

        def stored(x: Any) -> Any:
            is_scalar = dtype_of(x) and x.ty.ndim == 0
            source = self._source(x)
            is_computed = is_scalar and operator_of(source) and steps.step_of(source) != "barrier"
            return self.builder_.emit(steps.barrier(x)) if is_computed else x

        if not (dtype_of(call) and call.ty.ndim and call.args):
            return call
        operands = [*map(stored, call.args)]
        return self.builder_.normalize(tvm.ir.Call(call.op, operands, call.attrs, call.ty_args))

    def visit_call_(self, call: Any) -> Any:
        call = self._with_stored_scalars(self.builder_.normalize(self.visit_expr_post_order(call)))
        rule = {
            "matmul": self._product,
            "nn.conv2d": self._product,
            "centred": self._centred,
            "requantized": self._rounded,
            "rounded": self._rounded,
        }.get(steps.step_of(call) or operator_of(call))
        replacement = rule(call) if rule else None
        return call if replacement is None else replacement


def on_intrinsics(module: tvm.IRModule, target: Target) -> tvm.IRModule:
    if not any(map(steps.step_of, calls_of(module))):
        return module
    lowerer = _Lowerer(module, dots_of(target))
    for name, function in relax_functions(module):
        lowerer.builder_.update_func(name, lowerer.visit_expr(function))
    return tidied(lowerer.builder_.get())
