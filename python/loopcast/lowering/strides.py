"""Lets a program work on a piece of a larger tensor, where that lies."""

import math
from typing import Any

from tvm import tirx

from loopcast.lowering.nests import substituted

# For each parameter, how many of its first dimensions have the strides that a call brings.
FREE_STRIDES = "loopcast.free_strides"


def _strided(buffer: Any, count: int) -> Any:
    """TVM cannot bind strides unless they and all sizes have one type."""
    dtype = max(str(each.ty.dtype) for each in buffer.ty.shape)
    sizes = [each.value for each in buffer.ty.shape]
    shape = [tirx.const(each, dtype) for each in sizes]
    strides = [tirx.Var("stride", dtype) for _ in range(count)]
    strides += [tirx.const(math.prod(sizes[n + 1 :]), dtype) for n in range(count, len(sizes))]
    return tirx.decl_buffer(shape, buffer.ty.dtype, buffer.name, strides=strides, layout=None)


def with_free_strides(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """If it is marked for that. This follows its schedule, which is made for compact buffers."""
    pairs = zip(function.params, function.attrs.get(FREE_STRIDES, ()), strict=False)
    strided = {buffer: _strided(buffer, int(count)) for buffer, count in pairs if count}
    return substituted(function, strided) if strided else function
