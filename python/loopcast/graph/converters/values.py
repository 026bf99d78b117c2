"""Tensors while a graph is imported, and arithmetic on them that emits Relax."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relax, te, tirx

from loopcast.graph.bindings import is_constant, sizes_of
from loopcast.graph.constants import constant_of, view_of
from loopcast.graph.converters.broadcasting import broadcast_shape, require_broadcasting
from loopcast.workloads.sizes import Extent, Size, expr_of, ranges_in

NARROW = ("float16", "bfloat16")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
COMPUTED = (*NARROW, "float32", "float64", "bool", *INTEGERS)
# Arithmetic on shapes and positions has operands of at most this many elements.
SMALL = 4096


class Refusal(Exception):
    """Why a node is not imported, as the end of a sentence about it."""


class Varying(Refusal):
    """A size is only known at run time."""


def require(condition: Any, reason: str) -> None:
    if not condition:
        raise Refusal(reason)


def require_computed(dtype: str) -> None:
    name = "string" if dtype == "object" else dtype
    require(dtype in COMPUTED, f"tensors of type {name} are not supported")


def _binary(name: str, swapped: bool = False) -> Any:
    def method(self: "Value", other: Any) -> "Value":
        other = other if isinstance(other, Value) else constant(other, self.dtype)
        return emit(name, other, self) if swapped else emit(name, self, other)

    return method


class Value:
    """A Relax tensor, or an array. Only an array can be empty, or of a type that TVM lacks.

    A number or an array beside it in arithmetic takes its type. `formulas` are its elements if
    those are known, but some only as sizes in a range. `is_from_sizes` if no input's values go into
    it, as into a vector of positions.
    """

    __array_ufunc__ = None  # So that NumPy leaves `array * value` to us.

    def __init__(self, content: Any) -> None:
        self.array: np.ndarray | None = None
        self.formulas: np.ndarray | None = None
        self.is_from_sizes = False
        if isinstance(content, np.ndarray | np.generic):
            self.array = np.asarray(content)
        else:
            self.expr = content
            self.array = view_of(content.value) if is_constant(content) else None
        self.dtype: str = str(content.ty.dtype) if self.array is None else self.array.dtype.name
        self.sizes: Any = sizes_of(content) if self.array is None else [*self.array.shape]

    @functools.cached_property
    def expr(self) -> Any:
        require_computed(self.dtype)
        if self.formulas is not None:
            return _at_run_time(self.formulas, self.dtype).expr
        if self.is_empty:  # TVM cannot load an empty constant, but it can view a part of another.
            operands = constant_of([0], self.dtype), relax.ShapeExpr(self.shape)
            kind = relax.TensorType(self.shape, self.dtype)
            view = relax.call_pure_packed("vm.builtin.reshape", *operands, ty_args=kind)
            return builder().normalize(view)
        return constant_of(self.array, self.dtype)

    @property
    def shape(self) -> list[Any]:
        if self.sizes is None:
            raise Varying("the shape of an operand depends on the inputs' values")
        return [*self.sizes]

    @property
    def extents(self) -> list[int | None]:
        """Its shape, with None for a size that is only known at run time."""
        if self.sizes is not None or not isinstance(self.expr.ty.shape, relax.ShapeExpr):
            return [None if isinstance(each, Size) else each for each in self.shape]
        return [n.value if isinstance(n, tirx.IntImm) else None for n in self.expr.ty.shape.values]

    @property
    def rank(self) -> int:
        return self.expr.ty.ndim if self.sizes is None else len(self.sizes)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def is_ranged(self) -> bool:
        return bool(ranges_in(self.sizes or ()))

    @property
    def is_empty(self) -> bool:
        return 0 in (self.sizes or ())

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    def known(self, role: str) -> np.ndarray:
        if self.formulas is not None:
            return self.formulas
        if self.array is None:
            raise Varying(f"its {role} must be constant, but depends on the inputs' values")
        return self.array

    def axis(self, axis: int, added: int = 0) -> int:
        """Counted from the front, among its own axes and `added` more."""
        rank = self.rank + added
        require(-rank <= axis < rank, f"there is no axis {axis} among {rank}")
        return axis % rank

    def astype(self, dtype: str) -> "Value":
        if self.array is not None and (self.dtype not in COMPUTED or self.size <= 1):
            return constant(self.array, dtype)
        return self if dtype == self.dtype else emit("astype", self, dtype)

    def widened(self) -> "Value":
        return self.astype("float32") if self.dtype in NARROW else self

    def reshape(self, *sizes: Extent) -> "Value":
        rest = math.prod(each for each in sizes if each != -1)
        shape = [self.size // rest if each == -1 else each for each in sizes]
        require(math.prod(shape) == self.size, f"the shape {self.shape} cannot become {[*sizes]}")
        if self.formulas is not None:
            return constant(self.formulas.reshape(shape), self.dtype)
        if self.array is not None and (self.dtype not in COMPUTED or self.size <= SMALL):
            return Value(self.array.reshape(shape))
        return self if shape == self.shape else emit("reshape", self, _shape_expr(shape))

    def along(self, axis: int, rank: int) -> "Value":
        """A vector, made to broadcast along this axis."""
        return self.reshape(*(-1 if each == axis else 1 for each in range(rank)))

    def transpose(self, *axes: int) -> "Value":
        return self if [*axes] == sorted(axes) else emit("permute_dims", self, axes)

    def broadcast(self, shape: Sequence[Extent]) -> "Value":
        return self if [*shape] == self.shape else emit("broadcast_to", self, _shape_expr(shape))

    def _ranged_slice(self, axis: int, start: Extent, stop: Extent, step: int) -> "Value":
        shape = self.shape
        shape[axis] = (stop - start + step - (1 if step > 0 else -1)) // step
        if shape == self.shape and step == 1:
            return self

        def element(index: list[Any], source: Any, first: Any) -> Any:
            return source(*index[:axis], first + index[axis] * step, *index[axis + 1 :])

        return compute("slice", shape, element, self, start)

    def slice(self, axis: int, start: Any, stop: Any, step: int = 1) -> "Value":
        """Of the positions in range(start, stop, step), which must all exist."""
        if ranges_in([start, stop, self.shape[axis]]):
            return self._ranged_slice(axis, start, stop, step)
        count, shape = len(range(start, stop, step)), self.shape
        if not count or self.is_empty:
            shape[axis] = count
            return filled(shape, 0, self.dtype)
        if self.array is not None and self.size <= SMALL:
            return Value(self.array.take(range(start, stop, step), axis))
        if step < 0:
            last = start + (count - 1) * step
            return emit("flip", self.slice(axis, last, start + 1, -step), axis)
        if count == shape[axis]:
            return self
        step = min(step, shape[axis])
        return emit("strided_slice", self, [axis], [start], [stop], [step])

    def split(self, axis: int, sizes: Sequence[int]) -> list["Value"]:
        ends = np.cumsum(sizes).tolist()
        return [self.slice(axis, end - size, end) for size, end in zip(sizes, ends, strict=True)]

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", True)
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __pow__, __and__, __or__ = _binary("power"), _binary("logical_and"), _binary("logical_or")
    equals, at_least, at_most = _binary("equal"), _binary("maximum"), _binary("minimum")


def constant(values: Any, dtype: str) -> Value:
    """Some of the values may be sizes in a range."""
    array = np.asarray(values)
    if array.dtype == object and ranges_in(array.ravel().tolist()):
        result = Value(np.zeros(array.shape, dtype))
        result.array, result.formulas = None, array
        return result if "int" in dtype else constant(array, "int64").astype(dtype)
    with np.errstate(all="ignore"):
        return Value(array.astype(dtype))


def _at_run_time(formulas: np.ndarray, dtype: str) -> Value:
    def element(index: list[Any], *sizes: Any) -> Any:
        place: Any = sum(i * math.prod(formulas.shape[axis + 1 :]) for axis, i in enumerate(index))
        value = sizes[0]
        for number, size in enumerate(sizes[1:], 1):
            value = tirx.Select(tirx.EQ(place, tirx.const(number, place.ty.dtype)), size, value)
        return value.astype(dtype)

    return compute("sizes", formulas.shape, element, *formulas.flat)


def filled(shape: Sequence[Any], value: Any, dtype: str) -> Value:
    if ranges_in(shape):
        require(0 not in shape, "an empty tensor cannot have a size in a range")
        return constant(value, dtype).broadcast(shape)
    return Value(np.full(shape, value, dtype))


def counted(start: Any, count: Any, step: int = 1) -> Value:
    """A vector of int64 that rises in even steps."""
    if not ranges_in([start, count]):
        return constant(np.arange(count) * step + start, "int64")
    return compute("range", [count], lambda index, first: first + index[0] * step, start)


def builder() -> Any:
    return relax.BlockBuilder.current()


def _shape_expr(shape: Sequence[Extent]) -> Any:
    return relax.ShapeExpr([*map(expr_of, shape)])


def _unwrapped(argument: Any) -> Any:
    if isinstance(argument, list):
        return [*map(_unwrapped, argument)]
    return argument.expr if isinstance(argument, Value | Size) else argument


def bound(expr: Any) -> Value:
    expr = builder().normalize(expr)
    if 0 in (shape := sizes_of(expr) or []) and not ranges_in(shape):
        return filled(shape, 0, str(expr.ty.dtype))
    return Value(
        expr if is_constant(expr) or isinstance(expr, tvm.ir.Var) else builder().emit(expr)
    )


def operator_result(call: Any) -> Value:
    """TVM cannot lower an operator whose result has no formula for its shape."""
    call = builder().normalize(call)
    require_broadcasting(call)
    if isinstance(call, tvm.ir.Call) and call.ty.shape is None:
        raise Varying("its result's shape does not follow from sizes that depend on values")
    return bound(call)


def emit(operator: str, *arguments: Any, **options: Any) -> Value:
    """Calls Relax's operator of this name, such as "nn.relu"."""
    function: Any = functools.reduce(getattr, operator.split("."), relax.op)
    result = operator_result(function(*map(_unwrapped, arguments), **options))
    # TVM's kernel would loop over nothing, and leave the result unwritten.
    has_empty = any(isinstance(each, Value) and each.is_empty for each in arguments)
    require(result.is_empty or not has_empty, "an operand with no elements is not supported")
    return result


def where(condition: Value, chosen: Any, other: Any) -> Value:
    dtype = (chosen if isinstance(chosen, Value) else other).dtype
    arms = (each if isinstance(each, Value) else constant(each, dtype) for each in (chosen, other))
    return emit("where", condition, *arms)


def unless_empty(result: Value, x: Value, axes: Sequence[int], value: Any) -> Value:
    """Of a reduction of `x`. TVM writes nothing if an axis turns out empty at run time."""
    varying = [axis for axis in axes if x.sizes is None and x.extents[axis] is None]
    if not varying:
        return result
    sizes = emit("shape_to_tensor", relax.op.shape_of(x.expr))
    least = emit("min", emit("take", sizes, constant(varying, "int64"), 0, "clip"))
    return where(least.equals(0), value, result)


def concat(parts: Sequence[Value], axis: int) -> Value:
    kept = [each for each in parts if not each.is_empty] or [*parts]
    return kept[0] if len(kept) == 1 else emit("concat", kept, axis)


def compute(
    name: str, shape: Sequence[Extent], element: Callable[..., Any], *of: Value | Extent
) -> Value:
    """`element(index, *operands)` defines each element. A kernel has variables of its own, so a
    size in a range must reach it as an operand, or in the shape of one.
    """

    def define(sizes: list[Any], *operands: Any) -> te.Tensor:
        return te.compute(sizes, lambda *index: element([*index], *operands), name)

    operands = (each.expr if isinstance(each, Value) else expr_of(each) for each in of)
    sizes = [*map(expr_of, shape)]
    return bound(builder().call_te(define, sizes, *operands, primfunc_name_hint=name))


def pointwise(name: str, function: Callable[..., Any], *operands: Value) -> Value:
    """`function` takes one element of each operand. They broadcast."""
    shapes = [each.shape for each in operands]

    def element(index: list[Any], *tensors: te.Tensor) -> Any:
        places = (zip(index[len(index) - len(s) :], s, strict=True) for s in shapes)
        indices = [[i if size != 1 else 0 for i, size in each] for each in places]
        return function(*(x(*at) for x, at in zip(tensors, indices, strict=True)))

    return compute(name, broadcast_shape(*shapes), element, *operands)
