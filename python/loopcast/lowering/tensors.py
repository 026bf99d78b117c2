"""The memory of TVM's tensors. Their own `numpy` makes a copy, which weights are too large for."""

import ctypes
import math
from typing import Any

import numpy as np
import tvm


def view_of(tensor: tvm.runtime.Tensor) -> np.ndarray:
    """Shares the tensor's memory, and keeps it alive. NumPy's DLPack has no bfloat16."""
    bits, count = tensor.dtype.bits, math.prod(tensor.shape)
    if bits % 8 or not count or tensor.device != tvm.cpu():
        return tensor.numpy()
    memory: Any = (ctypes.c_char * (count * bits // 8)).from_address(tensor.data_ptr())
    memory.owner = tensor
    return np.frombuffer(memory, str(tensor.dtype)).reshape(tensor.shape)
