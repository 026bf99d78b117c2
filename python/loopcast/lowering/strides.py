"""Lets a program work on a piece of a larger tensor, where that lies."""

import math
from typing import Any

from tvm import tirx

from loopcast.lowering.nests import substituted

# For each parameter, how many of its first dimensions have the strides that a call brings.
FREE_STRIDES = "loopcast.free_strides"


def _strided(buffer: Any, count: int) -> Any:
    shape = [*buffer.ty.shape]
    strides = [
        tirx.Var("stride", size.ty.dtype)
        if place < count
        else tirx.const(math.prod(each.value for each in shape[place + 1 :]), str(size.ty.dtype))
        for place, size in enumerate(shape)
    ]
    return tirx.decl_buffer(shape, buffer.ty.dtype, buffer.name, strides=strides, layout=None)


def with_free_strides(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """If it is marked for that. This follows its schedule, which is made for compact buffers."""
    pairs = zip(function.params, function.attrs.get(FREE_STRIDES, ()), strict=False)
    strided = {buffer: _strided(buffer, int(count)) for buffer, count in pairs if count}
    return substituted(function, strided) if strided else function
