"""Computes operators on weights in NumPy, where TVM's folding would compile a kernel for each."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relax

from loopcast.graph.bindings import calls_of, is_constant, operator_of, shape_of
from loopcast.graph.constants import constant_of, new_constant, reshaped, view_of

_RESHAPES = ("reshape", "expand_dims", "squeeze")
_ARITHMETIC = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply}
# TVM's folding also knows these of operands that are no constants.
_ON_SHAPES = ("shape_to_tensor", "tensor_to_shape", "dynamic_strided_slice")


def _grid(call: Any, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The scale and the zero point, made to broadcast."""
    rank = arrays[0].ndim
    sizes = [-1 if each == call.attrs.axis % rank else 1 for each in range(rank)]
    return [each.reshape(sizes) for each in arrays[1:]]


def _quantized(call: Any, arrays: Sequence[np.ndarray]) -> Any:
    if (dtype := str(call.ty.dtype)) not in ("int8", "uint8"):
        return None
    (scale, zero), limits = _grid(call, arrays), np.iinfo(dtype)
    steps = np.rint(arrays[0] / scale) + zero
    return constant_of(np.minimum(np.fmax(steps, limits.min), limits.max), dtype)


def _dequantized(call: Any, arrays: Sequence[np.ndarray]) -> Any:
    if (values := arrays[0]).dtype.kind not in "iu" or str(call.ty.dtype) != "float32":
        return None
    scale, zero = _grid(call, arrays)
    constant, result = new_constant(values.shape, "float32")
    np.subtract(values, zero, out=result, dtype="int32", casting="unsafe")
    result *= scale.astype("float32")
    return constant


def _sliced(call: Any, values: np.ndarray) -> Any:
    lists = [getattr(each, "fields", [None]) for each in [*call.args][1:]]
    if not all(isinstance(number, tvm.tirx.IntImm) for each in lists for number in each):
        return None
    index = [slice(None)] * values.ndim
    for axis, *bounds in zip(*lists, strict=True):
        index[int(axis)] = slice(*map(int, bounds))
    part = values[(*index,)]
    return constant_of(part, str(call.ty.dtype)) if [*part.shape] == shape_of(call) else None


def folded(call: Any, operands: Sequence[Any]) -> Any:
    """The call's result as a constant, or None. `operands` are its arguments' definitions."""
    operator = operator_of(call)
    tensors = operands[:1] if operator in (*_RESHAPES, "strided_slice") else operands
    if not tensors or not all(map(is_constant, tensors)) or (shape := shape_of(call)) is None:
        return None
    if any(each.value.dtype.bits % 8 for each in tensors) or call.ty.dtype.dtype.bits % 8:
        return None
    if operator in _RESHAPES:
        return reshaped(tensors[0], shape)
    arrays, dtype = [view_of(each.value) for each in tensors], str(call.ty.dtype)
    with np.errstate(all="ignore"):
        if operator == "permute_dims":
            axes = call.attrs.axes and [*map(int, call.attrs.axes)]
            return constant_of(arrays[0].transpose(axes), dtype)
        if operator == "strided_slice":
            return _sliced(call, arrays[0])
        if operator == "take" and call.attrs.mode in ("clip", "wrap"):
            taken = arrays[0].take(arrays[1], call.attrs.axis, mode=call.attrs.mode)
            return constant_of(taken, dtype)
        if operator == "astype" and (arrays[0].dtype.kind in "biu" or "float" in dtype):
            return constant_of(arrays[0], dtype)
        if operator in _ARITHMETIC and dtype != "bool":
            constant, result = new_constant(shape, dtype)
            _ARITHMETIC[operator](arrays[0], arrays[1], out=result)
            return constant
        if operator == "divide" and "float" in dtype:
            return constant_of(arrays[0] / arrays[1], dtype)
        if operator == "quantize":
            return _quantized(call, arrays)
        return _dequantized(call, arrays) if operator == "dequantize" else None


def has_constant_calls(module: tvm.IRModule) -> bool:
    """Whether TVM's folding has work. It lowers every operator to find out, which is slow."""
    return any(
        operator_of(call) in _ON_SHAPES or not relax.analysis.all_vars(call)
        for call in calls_of(module)
        if operator_of(call)
    )
