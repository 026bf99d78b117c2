"""Arguments' values, and how results are compared. src/check/values.h has the rules."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
import tvm

from loopcast.base.native import library
from loopcast.targets.hardware import describe_local

# A [dtype, shape] pair for each argument.
Signature = Sequence[Sequence[Any]]

_LARGEST_POOL = 128 << 20


def address_of(array: np.ndarray) -> ctypes.c_void_p:
    assert array.flags.c_contiguous
    return ctypes.c_void_p(array.ctypes.data)


def _is_tiny_float(dtype: np.dtype) -> bool:
    """The C library takes these as float32."""
    return dtype.name.startswith("float") and dtype.itemsize == 1


def draw_values(
    values: np.ndarray, seed: int, index_bound: int, signed: bool, tied: bool = False
) -> None:
    """Integers that may be indices stay below `index_bound`; 0 means that none is an index."""
    drawn = np.empty(values.shape, "float32") if _is_tiny_float(values.dtype) else values
    style = seed, index_bound, signed, tied
    library.draw_values(drawn.dtype.name, address_of(drawn), drawn.size, *style)
    if drawn is not values:
        values[...] = drawn


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    least = 0.0
    if _is_tiny_float(expected.dtype):
        least = float(ml_dtypes.finfo(expected.dtype).smallest_normal)
        actual, expected = actual.astype("float32"), expected.astype("float32")
    arrays = address_of(actual), address_of(expected)
    return library.relative_error(expected.dtype.name, *arrays, expected.size, least)


def cold_pool() -> np.ndarray:
    """Twice the last cache. As bytes, and as floats of any width, it holds ordinary values."""
    return np.full(min(2 * describe_local()["l3_bytes"], _LARGEST_POOL), 0x3C, "uint8")


class SharedArguments:
    """Gives all kernels the very same memory, since its placement alone can change a time by half.

    A kernel whose weights were repacked sees that memory under another shape.
    """

    def __init__(self, device: tvm.runtime.Device) -> None:
        self._device = device
        self._storage: dict[tuple[int, str, int], tvm.runtime.Tensor] = {}

    def views(self, signature: Signature, index_bound: int | None) -> list[tvm.runtime.Tensor]:
        if index_bound is None:  # Any integer may index any dimension.
            index_bound = max(min((n for _, shape in signature for n in shape), default=1), 1)
        views = []
        for position, (dtype, shape) in enumerate(signature):
            key = (position, dtype, math.prod(shape))
            if key not in self._storage:
                draw_values(values := np.empty(key[2], dtype), position, index_bound, signed=False)
                self._storage[key] = tvm.runtime.tensor(values, self._device)
            views.append(self._storage[key]._create_view(shape))
        return views
