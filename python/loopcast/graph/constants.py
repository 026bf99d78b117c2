"""A Relax constant's values as a NumPy array and back, with no needless copy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relax

from loopcast.lowering.tensors import view_of

# A transposition that copies this many columns at a time stays in the cache.
_COLUMNS = 64


def new_constant(shape: Sequence[int], dtype: str) -> tuple[Any, np.ndarray]:
    """A constant of whole bytes, and the array through which to fill it."""
    tensor = tvm.runtime.empty(shape, dtype)
    return relax.const(tensor), view_of(tensor)


def constant_of(values: Any, dtype: str) -> Any:
    """One copy, in whatever order and type the values are."""
    values = np.asarray(values)
    constant, array = new_constant(values.shape, dtype)
    if values.flags.c_contiguous:
        array[...] = values
        return constant
    for first in range(0, values.shape[-1], _COLUMNS):
        array[..., first : first + _COLUMNS] = values[..., first : first + _COLUMNS]
    return constant


def reshaped(constant: Any, shape: Sequence[int]) -> Any:
    """Shares its memory."""
    return relax.const(constant.value._create_view(shape))
