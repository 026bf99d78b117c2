"""Brings a quantized model to integer arithmetic, however it is spelled.

The graph is walked once. Beside each value that is an integer tensor on a grid, that fact is noted,
and the operators that follow are rewritten by it. What nothing reads afterwards is dead code.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import tvm
from tvm import relax, tirx
from tvm.target import Target

from loopcast.graph.bindings import calls_of, is_constant, operator_of, relax_functions
from loopcast.graph.constants import constant_of, view_of
from loopcast.graph.folding import folded
from loopcast.graph.quantized import steps
from loopcast.graph.quantized.machine import Dots, dots_of
from loopcast.graph.rewriting import (
    PRODUCTS,
    dtype_of,
    is_depthwise,
    source_of,
    tidied,
    with_operands,
)

_BYTES = ("int8", "uint8")
# They move or pick the elements of their first operand.
_MOVES = """
broadcast_to expand_dims flatten flip gather_elements nn.max_pool1d nn.max_pool2d nn.max_pool3d
reshape squeeze strided_slice take
"""
# A positive factor may as well be applied to their operands.
_SCALING = ("add", "subtract", "maximum", "minimum", "nn.relu")
_LARGEST_STEP = 255
# A sum and its bias each get half of int32's range. float32 has every whole number up to the other.
_LARGEST_SUM, _LARGEST_WHOLE_FLOAT = 2**30, 2**24


@dataclasses.dataclass(frozen=True)
class _Grid:
    """(values - zero) * scale, in float32; with no scale, the difference in int32.

    `values` are bytes, or sums of their products. Parameters have their rank, or none. Only where
    there is no scale may `zero` be an expression: one byte that is known at run time.
    """

    values: Any
    zero: Any
    scale: Any

    @property
    def is_bytes(self) -> bool:
        return dtype_of(self.values) in _BYTES

    @property
    def is_uniform(self) -> bool:
        return not (getattr(self.zero, "ndim", 0) or np.ndim(self.scale))

    def is_on(self, scale: np.ndarray, zero: np.ndarray, dtype: str) -> bool:
        is_alike = np.array_equal(self.scale, scale) and np.array_equal(self.zero, zero)
        return is_alike and dtype_of(self.values) == dtype


class _Steps(NamedTuple):
    """Floats in units of a grid's scale, and a bound on their size."""

    value: Any
    largest: float


def _parameter(values: np.ndarray, rank: int) -> np.ndarray:
    if (values == values.flat[0]).all():
        return np.array(values.flat[0])
    return values.reshape((1,) * (rank - values.ndim) + values.shape)


def _keeps_shape(values: np.ndarray, x: Any) -> bool:
    """Whether it broadcasts to `x`, and not `x` to it."""
    sizes = zip(values.shape[::-1], [*x.ty.shape.values][::-1], strict=False)
    fits = (n == 1 or (isinstance(size, tirx.IntImm) and size.value == n) for n, size in sizes)
    return values.ndim <= x.ty.ndim and all(fits)


def _has_shape(value: Any) -> bool:
    return bool(dtype_of(value)) and isinstance(value.ty.shape, relax.ShapeExpr)


def _summed_axes(call: Any) -> tuple[int, ...]:
    """Of its second operand."""
    if operator_of(call) == "matmul":
        return (max(call.args[1].ty.ndim - 2, 0),)
    return tuple(n for n, letter in enumerate(str(call.attrs.kernel_layout)) if letter != "O")


@relax.expr_functor.mutator
class _Rewriter(relax.PyExprMutator):
    """Each rule gets a call whose operands are rewritten, and gives its replacement or None."""

    def __init__(self, module: tvm.IRModule, dots: Dots) -> None:
        super().__init__(module)
        self._dots = dots
        self._grids: dict[Any, _Grid] = {}

    def _source(self, value: Any) -> Any:
        return source_of(self, value, self._grids)

    def _grid(self, value: Any) -> _Grid | None:
        return self._grids.get(self._source(value))

    def _known(self, value: Any) -> Any:
        source = self._source(value)
        grid = self._grids.get(source)
        if grid and is_constant(grid.values) and isinstance(grid.zero, np.ndarray):
            steps = view_of(grid.values.value) - grid.zero.astype("int32")
            return steps if grid.scale is None else steps.astype("float32") * grid.scale
        return view_of(source.value) if is_constant(source) else None

    def _emit(self, call: Any) -> Any:
        call = self.builder_.normalize(call)
        constant = folded(call, [*map(self._source, call.args)])
        return self.builder_.emit(call) if constant is None else constant

    def _centred(self, grid: _Grid) -> Any:
        """Bytes that are to be scaled go straight to float32."""
        if not isinstance(grid.zero, np.ndarray):
            return relax.op.astype(steps.factor(grid.values, grid.zero), "int32")
        if not grid.is_bytes and not grid.zero.any():
            return grid.values
        is_float = grid.scale is not None if grid.is_bytes else dtype_of(grid.values) == "float32"
        return steps.centred(
            grid.values, constant_of(grid.zero, "float32" if is_float else "int32")
        )

    def _noted(self, grid: _Grid, call: Any) -> Any:
        """A constant's own `call` stays, to be folded if anything reads it."""
        if not is_constant(grid.values):
            call = self._centred(grid)
            if grid.scale is not None:
                call = steps.scaled(call, constant_of(grid.scale, "float32"))
            elif dtype_of(grid.values) == "float32":
                call = relax.op.astype(call, "int32")
        self._grids[variable := self.builder_.emit(call)] = grid
        return variable

    def _parameters(self, call: Any) -> list[Any]:
        """The scale and the zero point of a call that quantizes or dequantizes."""
        rank, parameters = call.ty.ndim, []
        sizes = [-1 if each == call.attrs.axis % rank else 1 for each in range(rank)]
        for operand in [*call.args][1:]:
            if (values := self._known(operand)) is not None:
                parameters.append(_parameter(values.reshape(sizes), rank))
            else:
                parameters.append(relax.op.reshape(operand, sizes) if operand.ty.ndim else operand)
        return parameters

    def _dequantize(self, call: Any) -> Any:
        values = self._source(call.args[0])
        values = values if is_constant(values) else call.args[0]
        if dtype_of(values) not in _BYTES or {dtype_of(call), dtype_of(call.args[1])} != {
            "float32"
        }:
            return None
        scale, zero = self._parameters(call)
        if not (isinstance(scale, np.ndarray) and isinstance(zero, np.ndarray)):
            return None
        is_regular = np.all((scale > 0) & np.isfinite(scale))
        return self._noted(_Grid(values, zero.astype("int32"), scale), call) if is_regular else None

    def _cast(self, call: Any) -> Any:
        x, grid = call.args[0], self._grid(call.args[0])
        if dtype_of(x) in _BYTES and dtype_of(call) == "int32":
            values = self._source(x) if is_constant(self._source(x)) else x
            self._grids[variable := self.builder_.emit(call)] = _Grid(values, np.array(0), None)
            return variable
        is_sum = grid and not grid.is_bytes and grid.scale is None
        if grid and is_sum and dtype_of(call) == "float32":
            variable = self.builder_.emit(relax.op.astype(self._centred(grid), "float32"))
            self._grids[variable] = dataclasses.replace(grid, scale=np.array(1, "float32"))
            return variable
        return None

    def _subtract(self, call: Any) -> Any:
        """A zero point."""
        grid, other = map(self._grid, call.args)
        if not (grid and grid.is_bytes and grid.scale is None and _is_zero(grid.zero)):
            return None
        if (zero := self._known(call.args[1])) is not None:
            limits = np.iinfo(dtype_of(grid.values))
            is_byte = limits.min <= zero.min() and zero.max() <= limits.max
            if not (is_byte and _keeps_shape(zero, grid.values)):
                return None
            zero = _parameter(zero, call.ty.ndim)
        elif other and other.values.ty.ndim == 0 and _is_zero(other.zero):
            if dtype_of(zero := other.values) != dtype_of(grid.values):
                return None
        else:
            return None
        return self._noted(dataclasses.replace(grid, zero=zero), call)

    def _sums_and_constant(self, call: Any) -> tuple[Any, Any]:
        for x, other in (call.args, [*call.args][::-1]):
            grid = self._grid(x)
            values = self._known(other) if grid and not grid.is_bytes else None
            if values is not None and _keeps_shape(values, x):
                return grid, values
        return None, None

    def _add(self, call: Any) -> Any:
        """A bias that lies on the grid of its sums."""
        grid, bias = self._sums_and_constant(call)
        if not grid:
            return None
        exact = bias.astype("float64") / (1 if grid.scale is None else grid.scale)
        zero = grid.zero - np.rint(exact)
        is_whole = np.allclose(exact, np.rint(exact), rtol=2.0**-21, atol=0)
        if not (is_whole and np.all(abs(zero) < _LARGEST_SUM)):
            return None
        zero = zero.astype("int32").reshape((1,) * (call.ty.ndim - zero.ndim) + zero.shape)
        return self._noted(dataclasses.replace(grid, zero=zero), call)

    def _multiply(self, call: Any) -> Any:
        grid, factor = self._sums_and_constant(call)
        if dtype_of(call) == "float32" and not call.ty.ndim:  # As of two scales, one from run time.
            return steps.scaled(*call.args)
        if not grid or grid.scale is None:
            return None
        scale = _parameter(grid.scale * factor, call.ty.ndim)
        return self._noted(dataclasses.replace(grid, scale=scale), call)

    def _move(self, call: Any) -> Any:
        """It moves the bytes."""
        grid = self._grid(call.args[0])
        if not (grid and grid.is_bytes):
            return None
        if not grid.is_uniform and operator_of(call) == "permute_dims":
            axes = call.attrs.axes and [*map(int, call.attrs.axes)]
            zero, scale = (x.transpose(axes) if np.ndim(x) else x for x in (grid.zero, grid.scale))
            grid = dataclasses.replace(grid, zero=zero, scale=scale)
        elif not grid.is_uniform:
            return None
        moved = self._emit(tvm.ir.Call(call.op, [grid.values, *[*call.args][1:]], call.attrs))
        return self._noted(dataclasses.replace(grid, values=moved), call)

    def _factor(self, grid: _Grid) -> Any:
        """A constant is centred now, and stays bytes if it fits."""
        if is_constant(grid.values) and isinstance(grid.zero, np.ndarray):
            values = view_of(grid.values.value)
            if values.dtype == "int8" and not grid.zero.any():
                return grid.values
            values = values - grid.zero.astype("int16")
            fits = values.min() >= -128 and values.max() <= 127
            return constant_of(values, "int8" if fits else "int16")
        is_known = isinstance(grid.zero, np.ndarray)
        zero = constant_of(grid.zero, dtype_of(grid.values)) if is_known else grid.zero
        return steps.factor(grid.values, zero)

    def _largest_sum(self, call: Any, weights: Any) -> float:
        axes = _summed_axes(call)
        if is_constant(weights):
            values = np.abs(view_of(weights.value), dtype="int16")
            return _LARGEST_STEP * float(values.sum(axes, "int64").max())
        sizes = [call.args[1].ty.shape.values[each] for each in axes]
        if not all(isinstance(each, tirx.IntImm) for each in sizes):
            return np.inf
        return _LARGEST_STEP**2 * float(np.prod([each.value for each in sizes]))

    def _scale_of_sums(self, call: Any, x: _Grid, weights: _Grid) -> Any:
        """None if a scale changes within a sum."""
        if x.scale.ndim:
            return None
        if not (scale := weights.scale).ndim:
            return np.array(x.scale * scale)
        is_matmul = operator_of(call) == "matmul"
        own = scale.ndim - 1 if is_matmul else str(call.attrs.kernel_layout).find("O")
        if scale.size != scale.shape[own] or own in _summed_axes(call):
            return None
        axis = call.ty.ndim - 1 if is_matmul else str(call.attrs.out_layout).find("C")
        return x.scale * scale.reshape([-1 if n == axis else 1 for n in range(call.ty.ndim)])

    def _product(self, call: Any) -> Any:
        x, weights = map(self._grid, call.args)
        if not (x and weights and x.is_bytes and weights.is_bytes):
            return None
        if dtype_of(call) != dtype_of(call.args[0]):
            return None
        second, scale = self._factor(weights), None
        largest = self._largest_sum(call, second)
        if x.scale is not None:
            scale = self._scale_of_sums(call, x, weights)
            if scale is None or largest >= _LARGEST_SUM:  # In float32 its sums would not wrap.
                return None
        is_plain = is_constant(second) and not is_constant(x.values) and x.is_uniform
        if is_plain and is_depthwise(call) and largest < _LARGEST_WHOLE_FLOAT:
            return self._depthwise(call, x, second, scale)
        is_bare = (
            is_plain and dtype_of(second) == "int8" and operator_of(call) in ("matmul", "nn.conv2d")
        )
        # A matrix's columns can be shifted into int8.
        is_bare |= is_plain and self._dots.are_signed and operator_of(call) == "matmul"
        if not (self._dots.of_words or (self._dots.of_bytes and is_bare)):
            return None
        sums = self.builder_.emit(with_operands(call, self._factor(x), second, "int32"))
        return self._noted(_Grid(sums, np.array(0), scale), call)

    def _depthwise(self, call: Any, x: _Grid, weights: Any, scale: Any) -> Any:
        """No dot product sums along a window. A multiply-add of floats is as exact, and faster."""
        is_known = isinstance(x.zero, np.ndarray)
        zero = constant_of(x.zero, "float32") if is_known else relax.op.astype(x.zero, "float32")
        operands = steps.centred(x.values, zero), constant_of(view_of(weights.value), "float32")
        sums = self.builder_.emit(with_operands(call, *operands, "float32"))
        return self._noted(_Grid(sums, np.array(0), scale), call)

    def _in_steps(self, x: Any, scale: np.ndarray, depth: int = 4) -> _Steps | None:
        """x / scale with no division, if x comes from grids by up to `depth` operators."""
        if (values := self._known(x)) is not None:
            return _Steps(constant_of(values / scale, "float32"), abs(values / scale).max())
        if grid := self._grid(x):
            step, factor = steps.scaled, grid.scale / scale
            largest = abs(factor).max() * (_LARGEST_STEP if grid.is_bytes else 2 * _LARGEST_SUM)
            if dtype_of(grid.values) == "int32":
                step, factor = steps.scaled_sum, factor / np.float32(steps.SUM_TO_BYTE)
            return _Steps(step(self._centred(grid), constant_of(factor, "float32")), largest)
        call = self._source(x)
        if not depth or operator_of(call) not in _SCALING:
            return None
        found = [self._in_steps(each, scale, depth - 1) for each in call.args]
        if len(operands := [*filter(None, found)]) < len(found):
            return None
        call = tvm.ir.Call(call.op, [each.value for each in operands], call.attrs)
        return _Steps(call, sum(each.largest for each in operands))

    def _quantized(self, x: Any, scale: Any, zero: Any, dtype: str) -> Any:
        is_known = isinstance(scale, np.ndarray) and isinstance(zero, np.ndarray)
        grid, call = self._grid(x), self._source(x)
        if is_known and grid and grid.is_on(scale, zero, dtype):
            return grid.values
        is_regular = is_known and not (scale.ndim or zero.ndim) and 0 < scale < np.inf
        parts = self._source(call.args[0]) if operator_of(call) == "concat" else None
        if is_regular and isinstance(parts, relax.Tuple):
            parts = [self._quantized(each, scale, zero, dtype) for each in parts.fields]
            return relax.op.concat(parts, call.attrs.axis)
        in_steps = self._in_steps(x, scale) if is_regular else None
        scale, zero = (
            constant_of(each, kind) if isinstance(each, np.ndarray) else each
            for each, kind in ((scale, "float32"), (zero, dtype))
        )
        if in_steps and in_steps.largest < steps.LARGEST_ROUNDED:
            return steps.requantized(in_steps.value, zero)
        return steps.rounded(in_steps.value if in_steps else steps.divided(x, scale), zero)

    def _quantize(self, call: Any) -> Any:
        x, scale, zero = call.args
        if {dtype_of(x), dtype_of(scale)} != {"float32"} or {dtype_of(call)} != {dtype_of(zero)} & {
            *_BYTES
        }:
            return None
        scale, zero = self._parameters(call)
        return self._quantized(x, scale, zero, dtype_of(call))

    def visit_call_(self, call: Any) -> Any:
        call = self.builder_.normalize(self.visit_expr_post_order(call))
        rule = {
            **dict.fromkeys(PRODUCTS, self._product),
            **dict.fromkeys([*_MOVES.split(), "permute_dims"], self._move),
            "add": self._add,
            "astype": self._cast,
            "dequantize": self._dequantize,
            "multiply": self._multiply,
            "quantize": self._quantize,
            "subtract": self._subtract,
        }.get(operator_of(call))
        operands = [*map(self._source, call.args)]
        # Folding these would leave weights as floats, or as int32.
        widens = operator_of(call) in ("astype", "dequantize") and dtype_of(call.args[0]) in _BYTES
        if not widens and (constant := folded(call, operands)) is not None:
            return constant
        is_shaped = _has_shape(call) and all(_has_shape(x) or not dtype_of(x) for x in call.args)
        with np.errstate(all="ignore"):
            replacement = rule(call) if rule and is_shaped else None
        return call if replacement is None else replacement


def _is_zero(zero: Any) -> bool:
    return isinstance(zero, np.ndarray) and not zero.any()


def _is_quantized(call: Any) -> bool:
    is_widening = operator_of(call) == "astype" and dtype_of(call) == "int32"
    return operator_of(call) in ("quantize", "dequantize") or (
        is_widening and dtype_of(call.args[0]) in _BYTES
    )


def in_integers(module: tvm.IRModule, target: Target) -> tvm.IRModule:
    """A product that the target has no intrinsic for stays as it is written."""
    if not any(map(_is_quantized, calls_of(module))):
        return module
    module = module.clone()
    for name, function in relax_functions(module):
        module[name] = _Rewriter(module, dots_of(target)).visit_expr(function)
    return tidied(module)
