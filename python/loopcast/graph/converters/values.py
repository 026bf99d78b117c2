"""Tensors while a graph is imported, and arithmetic on them that emits Relax."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relax, te, tirx

from loopcast.graph.bindings import is_constant, shape_of
from loopcast.graph.constants import constant_of, view_of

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

    A number or an array beside it in arithmetic takes its type.
    """

    __array_ufunc__ = None  # So that NumPy leaves `array * value` to us.

    def __init__(self, content: Any) -> None:
        self.array: np.ndarray | None = None
        if isinstance(content, np.ndarray | np.generic):
            self.array = np.asarray(content)
        else:
            self.expr = content
            self.array = view_of(content.value) if is_constant(content) else None
        self.dtype: str = str(content.ty.dtype) if self.array is None else self.array.dtype.name
        self.sizes = shape_of(content) if self.array is None else [*self.array.shape]

    @functools.cached_property
    def expr(self) -> Any:
        require_computed(self.dtype)
        if self.is_empty:  # TVM cannot load an empty constant, but it can view a part of another.
            operands = constant_of([0], self.dtype), relax.ShapeExpr(self.shape)
            kind = relax.TensorType(self.shape, self.dtype)
            view = relax.call_pure_packed("vm.builtin.reshape", *operands, ty_args=kind)
            return builder().normalize(view)
        return constant_of(self.array, self.dtype)

    @property
    def shape(self) -> list[int]:
        if self.sizes is None:
            raise Varying("the shape of an operand depends on the inputs' values")
        return [*self.sizes]

    @property
    def extents(self) -> list[int | None]:
        """Its shape, with None for a size that is only known at run time."""
        if self.sizes is not None or not isinstance(self.expr.ty.shape, relax.ShapeExpr):
            return [*self.shape]
        return [n.value if isinstance(n, tirx.IntImm) else None for n in self.expr.ty.shape.values]

    @property
    def rank(self) -> int:
        return self.expr.ty.ndim if self.sizes is None else len(self.sizes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_empty(self) -> bool:
        return 0 in (self.sizes or ())

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    def known(self, role: str) -> np.ndarray:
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

    def reshape(self, *sizes: int) -> "Value":
        shape = np.broadcast_to(False, self.shape).reshape(sizes).shape
        if self.array is not None and (self.dtype not in COMPUTED or self.size <= SMALL):
            return Value(self.array.reshape(shape))
        return self if [*shape] == self.shape else emit("reshape", self, relax.ShapeExpr(shape))

    def along(self, axis: int, rank: int) -> "Value":
        """A vector, made to broadcast along this axis."""
        return self.reshape(*(-1 if each == axis else 1 for each in range(rank)))

    def transpose(self, *axes: int) -> "Value":
        return self if [*axes] == sorted(axes) else emit("permute_dims", self, axes)

    def broadcast(self, shape: Sequence[int]) -> "Value":
        return self if [*shape] == self.shape else emit("broadcast_to", self, [*shape])

    def slice(self, axis: int, start: int, stop: int, step: int = 1) -> "Value":
        """Of the positions in range(start, stop, step), which must all exist."""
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
    with np.errstate(all="ignore"):
        return Value(np.asarray(values).astype(dtype))


def filled(shape: Sequence[int], value: Any, dtype: str) -> Value:
    return Value(np.full(shape, value, dtype))


def builder() -> Any:
    return relax.BlockBuilder.current()


def _unwrapped(argument: Any) -> Any:
    if isinstance(argument, list):
        return [*map(_unwrapped, argument)]
    return argument.expr if isinstance(argument, Value) else argument


def bound(expr: Any) -> Value:
    expr = builder().normalize(expr)
    if 0 in (shape := shape_of(expr) or []):
        return filled(shape, 0, str(expr.ty.dtype))
    return Value(
        expr if is_constant(expr) or isinstance(expr, tvm.ir.Var) else builder().emit(expr)
    )


def operator_result(call: Any) -> Value:
    """TVM cannot lower an operator whose result has no formula for its shape."""
    call = builder().normalize(call)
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


def compute(name: str, shape: Sequence[int], element: Callable[..., Any], *of: Value) -> Value:
    """`element(index, *tensors)` defines each element, from the tensors of the operands."""

    def define(*tensors: te.Tensor) -> te.Tensor:
        sizes = [tirx.const(each, "int64") for each in shape]
        return te.compute(sizes, lambda *index: element([*index], *tensors), name)

    return bound(builder().call_te(define, *_unwrapped([*of]), primfunc_name_hint=name))


def pointwise(name: str, function: Callable[..., Any], *operands: Value) -> Value:
    """`function` takes one element of each operand. They broadcast."""
    shapes = [each.shape for each in operands]

    def element(index: list[Any], *tensors: te.Tensor) -> Any:
        places = (zip(index[len(index) - len(s) :], s, strict=True) for s in shapes)
        indices = [[i if size > 1 else 0 for i, size in each] for each in places]
        return function(*(x(*at) for x, at in zip(tensors, indices, strict=True)))

    return compute(name, np.broadcast_shapes(*shapes), element, *operands)
