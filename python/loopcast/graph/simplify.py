"""Rewrites of a model's operators that make fewer and cheaper kernels."""

import collections
import math
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import relax

from loopcast.graph.bindings import (
    bindings_of,
    is_constant,
    operator_of,
    relax_functions,
    shape_of,
    sizes_of,
)
from loopcast.graph.constants import constant_of, new_constant, reshaped, view_of
from loopcast.graph.folding import folded
from loopcast.graph.rewriting import source_of, tidied
from loopcast.workloads.sizes import bounds_of, expr_of

_COMMUTING = ("add", "multiply", "maximum", "minimum")
_CONVOLUTIONS = ("nn.conv1d", "nn.conv2d", "nn.conv3d")
_STEPS = ("floor", "ceil", "round", "trunc", "sign", "floor_divide", "floor_mod", "mod", "quantize")
# No two libraries agree on their last bit, whatever their operand's is.
_APPROXIMATE = ("erf", "nn.softmax")


def _calls_before_steps(function: relax.Function) -> set[Any]:
    """Those whose last bit can decide a whole number or a comparison.

    What goes to a kernel, to another function or back to a calling one may do so unseen.
    """
    is_called = "global_symbol" not in function.attrs
    variables, calls = {*relax.analysis.all_vars(function.body.body)} if is_called else set(), set()
    for variable, value in reversed([*bindings_of(function)]):
        is_whole = isinstance(value.ty, relax.TensorType) and "float" not in str(value.ty.dtype)
        is_unseen = isinstance(value, tvm.ir.Call) and operator_of(value) in ("", "call_tir")
        is_decisive = variable in variables and operator_of(value) not in _APPROXIMATE
        if is_whole or is_unseen or operator_of(value) in _STEPS or is_decisive:
            variables.update(relax.analysis.all_vars(value))
            calls.add(value)
    return calls


def _constant(values: Any, like: Any) -> Any:
    return constant_of(values, str(like.ty.dtype))


def _with_arguments(call: Any, *arguments: Any) -> Any:
    return tvm.ir.Call(call.op, arguments, call.attrs)


@relax.expr_functor.mutator
class _Simplifier(relax.PyExprMutator):
    """Each rule gets a call whose operands are simplified, and gives its replacement or None."""

    def __init__(self, module: tvm.IRModule, function: relax.Function) -> None:
        super().__init__(module)
        self._exact = _calls_before_steps(function)
        values = [*(value for _, value in bindings_of(function)), function.body.body]
        self._uses = collections.Counter(
            v for each in values for v in relax.analysis.all_vars(each)
        )

    def _source(self, value: Any) -> Any:
        return source_of(self, value)

    def _call(self, value: Any, *operators: str) -> Any:
        source = self._source(value)
        return source if operator_of(source) in operators else None

    def _private(self, value: Any, *operators: str) -> Any:
        """A call that can be changed, as nothing else uses its result."""
        return self._call(value, *operators) if self._uses[value] <= 1 else None

    def _values(self, value: Any) -> Any:
        source = self._source(value)
        return view_of(source.value) if is_constant(source) else None

    def _known_shape(self, call: Any) -> Any:
        measured = self._call(call.args[0], "shape_of")
        shape = None if measured is None else shape_of(measured.args[0])
        return None if shape is None else _constant(shape, call)

    def _clip(self, call: Any) -> Any:
        """A layout passes through these two, but not through TVM's own operator."""
        x, *bounds = call.args
        if not all(isinstance(each, tvm.tirx.IntImm | tvm.tirx.FloatImm) for each in bounds):
            return None
        low, high = (_constant(each.value, x) for each in bounds)
        return relax.op.minimum(relax.op.maximum(x, low), high)

    def _leaky_relu(self, call: Any) -> Any:
        """The same."""
        x, slope = call.args[0], call.attrs.alpha
        return (
            relax.op.maximum(x, relax.op.multiply(x, _constant(slope, x)))
            if 0 < slope <= 1
            else None
        )

    def _slice(self, call: Any) -> Any:
        """Unlike a gather, it fuses with its neighbours."""
        x, index, shape = call.args[0], self._values(call.args[1]), sizes_of(call.args[0])
        if index is None or index.ndim or not shape or call.attrs.axis is None:
            return None
        axis, first = call.attrs.axis % len(shape), int(index)
        if not 0 <= first < bounds_of(shape[axis]).low:
            return None
        return relax.op.squeeze(
            relax.op.strided_slice(x, [axis], [first], [first + 1], assume_inbound=True), [axis]
        )

    def _square(self, call: Any) -> Any:
        x, exponent = call.args[0], self._values(call.args[1])
        if exponent is None or exponent.ndim > x.ty.ndim or exponent.size != 1:
            return None
        square = relax.op.multiply(x, x)
        return {2: square, 3: relax.op.multiply(square, x)}.get(exponent.item())

    def _row_mean_of(self, value: Any) -> Any:
        mean = self._call(value, "mean")
        if mean is None or not mean.attrs.keepdims or mean.attrs.axis is None:
            return None
        axes = [*map(int, mean.attrs.axis)]
        return mean.args[0] if axes in ([-1], [mean.ty.ndim - 1]) else None

    def _layer_norm(self, call: Any) -> Any:
        """From (x - mean) / sqrt(variance + epsilon), as older exporters spell it."""
        centred, root = self._call(call.args[0], "subtract"), self._call(call.args[1], "sqrt")
        total = None if root is None else self._call(root.args[0], "add")
        if centred is None or total is None:
            return None
        x, epsilon = centred.args[0], self._values(total.args[1])
        square = self._call(self._row_mean_of(total.args[0]), "multiply")
        shape = sizes_of(x)
        if (
            not shape
            or not isinstance(shape[-1], int)
            or square is None
            or epsilon is None
            or epsilon.ndim
        ):
            return None
        spelled_alike = (tvm_ffi.structural_equal(self._source(e), centred) for e in square.args)
        if str(x.ty.dtype) not in ("float16", "float32"):  # TVM's operator has no others.
            return None
        if not all(spelled_alike) or not x.same_as(self._row_mean_of(centred.args[1])):
            return None
        scale, shift = (_constant(np.full(shape[-1], value), x) for value in (1, 0))
        return relax.op.nn.layer_norm(x, scale, shift, -1, float(epsilon))

    def _norm_of_rows(self, call: Any) -> Any:
        """TVM's change of layout permutes a norm's axes, and forgets those of its scale."""
        if len(call.attrs.axes) < 2 or not (shape := sizes_of(call)):
            return None
        axes = [int(each) % len(shape) for each in call.attrs.axes]
        order = [each for each in range(len(shape)) if each not in axes] + axes
        sizes = [shape[each] for each in order]
        rows = relax.op.permute_dims(call.args[0], order)
        width = expr_of(math.prod(sizes[-len(axes) :]))
        rows = relax.op.reshape(rows, [*map(expr_of, sizes[: -len(axes)]), width])
        factors = (relax.op.reshape(each, [width]) for each in call.args[1:])
        options = call.attrs.epsilon, call.attrs.center, call.attrs.scale
        norm = relax.op.reshape(
            relax.op.nn.layer_norm(rows, *factors, -1, *options), [*map(expr_of, sizes)]
        )
        return relax.op.permute_dims(norm, np.argsort(order).tolist())

    def _into_layer_norm(self, call: Any, values: np.ndarray) -> Any:
        norm = self._private(call.args[0], "nn.layer_norm")
        if norm is None or [*map(int, norm.attrs.axes)] != [-1]:
            return None
        scale, shift = map(self._values, norm.args[1:])
        fits = scale is not None and shift is not None and sizes_of(call) == sizes_of(norm)
        if not fits or values.shape[-1:] != scale.shape or values.size != scale.size:
            return None
        row = values.ravel()
        parts = (scale, shift + row) if operator_of(call) == "add" else (scale * row, shift * row)
        return _with_arguments(norm, norm.args[0], *(_constant(each, norm) for each in parts))

    def _with_constant(self, call: Any) -> Any:
        """A layout passes through if the constant comes second, with the other's rank or none."""
        x, other = call.args
        if operator_of(call) in _COMMUTING and self._values(other) is None:
            x, other = other, x
        if (values := self._values(other)) is None or x.ty.ndim < max(values.ndim, 1):
            return None
        shape = () if values.size == 1 else (1,) * (x.ty.ndim - values.ndim) + values.shape
        call = self.builder_.normalize(
            _with_arguments(call, x, reshaped(self._source(other), shape))
        )
        is_affine = operator_of(call) in ("add", "multiply")
        norm = self._into_layer_norm(call, values) if is_affine else None
        return call if norm is None else norm

    def _with_zero(self, call: Any) -> Any:
        """TVM takes x * 0 and 0 / x for 0, and fails on x / 0. It does so only for a scalar."""
        values = [*map(self._values, call.args)]
        is_zero = [each is not None and each.size == 1 and not each.any() for each in values]
        if not any(is_zero) or "float" not in str(call.ty.dtype):
            return None
        shape = [1] * max(call.ty.ndim, 1)
        operands = (
            reshaped(self._source(each), shape) if flag else each
            for each, flag in zip(call.args, is_zero, strict=True)
        )
        result = _with_arguments(call, *operands)
        return result if call.ty.ndim else relax.op.reshape(result, [])

    def _quotient(self, call: Any) -> Any:
        divisor = self._values(call.args[1])
        if divisor is None or divisor.dtype != np.float32:
            return self._layer_norm(call)
        if not np.all((abs(divisor) > 1e-30) & (abs(divisor) < 1e30)):
            return None
        product = relax.op.multiply(call.args[0], _constant(1 / divisor, call))
        return self.visit_call_(self.builder_.normalize(product))

    def _scaled(self, x: Any, scale: np.ndarray, shift: np.ndarray, axis: int) -> Any:
        """x * scale + shift, with the scale in the weights of a convolution that makes x."""
        biased = self._private(x, "add")
        bias = None if biased is None else self._values(biased.args[1])
        keeps_shape = biased is not None and shape_of(biased) == shape_of(biased.args[0])
        if bias is not None and keeps_shape and bias.shape in (scale.shape, ()):
            return self._scaled(biased.args[0], scale, shift + bias * scale, axis)
        made = self._private(x, *_CONVOLUTIONS)
        weights = None if made is None else self._values(made.args[1])
        if weights is not None and str(made.attrs.out_layout).find("C") == axis:
            sizes = [-1 if letter == "O" else 1 for letter in str(made.attrs.kernel_layout)]
            scaled, array = new_constant(weights.shape, weights.dtype.name)
            np.multiply(weights, scale.reshape(sizes), out=array, casting="unsafe")
            return relax.op.add(_with_arguments(made, made.args[0], scaled), _constant(shift, x))
        if (dtype := str(x.ty.dtype)) in ("float16", "bfloat16"):  # The two terms may cancel.
            wide = self.builder_.normalize(relax.op.astype(x, "float32"))
            return relax.op.astype(self._scaled(wide, scale, shift, axis), dtype)
        return relax.op.add(relax.op.multiply(x, _constant(scale, x)), _constant(shift, x))

    def _batch_norm(self, call: Any) -> Any:
        x, attributes = call.args[0], call.attrs
        statistics = [self._values(each) for each in call.args[1:]]
        if any(each is None for each in statistics) or attributes.training:
            return None
        axis = attributes.axis % x.ty.ndim
        sizes = [-1 if each == axis else 1 for each in range(x.ty.ndim)]
        gamma, beta, mean, variance = (each.astype("float64").reshape(sizes) for each in statistics)
        scale = (gamma if attributes.scale else 1) / np.sqrt(variance + attributes.epsilon)
        shift = (beta if attributes.center else 0) - mean * scale
        return relax.Tuple([self._scaled(x, scale, shift, axis), *call.args[3:]])

    def visit_call_(self, call: Any) -> Any:
        is_exact = call in self._exact
        call = self.builder_.normalize(self.visit_expr_post_order(call))
        if (constant := folded(call, [*map(self._source, call.args)])) is not None:
            return constant
        is_product = operator_of(call) in ("multiply", "divide")
        if is_product and (product := self._with_zero(call)) is not None:
            return product
        rule = {
            **dict.fromkeys([*_COMMUTING, "subtract"], self._with_constant),
            "clip": self._clip,
            "nn.leakyrelu": self._leaky_relu,
            "take": self._slice,
            "divide": self._layer_norm if is_exact else self._quotient,
            "nn.layer_norm": self._norm_of_rows,
            "power": self._square,
            "shape_to_tensor": self._known_shape,
            "nn.batch_norm": self._batch_norm,
        }.get(operator_of(call))
        replacement = rule(call) if rule else None
        return call if replacement is None else replacement


@tvm.transform.module_pass(opt_level=0, name="loopcast.Simplify")
def simplify(module: tvm.IRModule, _context: Any) -> tvm.IRModule:
    module = module.clone()
    for name, function in relax_functions(module):
        module[name] = _Simplifier(module, function).visit_expr(function)
    return tidied(module)
