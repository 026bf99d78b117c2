"""A Relax constant's values as a NumPy array and back, with no needless copy."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relax


def view_of(tensor: tvm.runtime.Tensor) -> np.ndarray:
    """Shares the tensor's memory, and keeps it alive. NumPy's DLPack has no bfloat16."""
    bits, count = tensor.dtype.bits, math.prod(tensor.shape)
    if bits % 8 or not count or tensor.device != tvm.cpu():
        return tensor.numpy()
    memory: Any = (ctypes.c_char * (count * bits // 8)).from_address(tensor.data_ptr())
    memory.owner = tensor
    return np.frombuffer(memory, str(tensor.dtype)).reshape(tensor.shape)


def new_constant(shape: Sequence[int], dtype: str) -> tuple[Any, np.ndarray]:
    """A constant, and the array through which to fill it."""
    tensor = tvm.runtime.empty(shape, dtype)
    return relax.const(tensor), view_of(tensor)
