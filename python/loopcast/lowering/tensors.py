"""Weights are too large to copy: the memory of TVM's tensors, and data that is linked as it is."""

import ctypes
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import tvm
import tvm_ffi


def view_of(tensor: tvm.runtime.Tensor) -> np.ndarray:
    """Shares the tensor's memory, and keeps it alive. NumPy's DLPack has no bfloat16."""
    bits, count = tensor.dtype.bits, math.prod(tensor.shape)
    if bits % 8 or not count or tensor.device != tvm.cpu():
        return tensor.numpy()
    memory: Any = (ctypes.c_char * (count * bits // 8)).from_address(tensor.data_ptr())
    memory.owner = tensor
    return np.frombuffer(memory, str(tensor.dtype)).reshape(tensor.shape)


def tensor_over(array: np.ndarray) -> tvm.runtime.Tensor:
    """Shares a contiguous array's memory, in the same way."""
    if not array.size:  # NumPy gives it strides of 0, which TVM refuses.
        return tvm.runtime.empty(array.shape, array.dtype.name)
    if array.dtype.isbuiltin == 1:
        return tvm_ffi.from_dlpack(array)
    memory = tvm_ffi.from_dlpack(array.reshape(-1).view("uint8"))
    return memory._create_view(array.shape, array.dtype.name)


def arrays_of(result: Any, is_copied: bool = True) -> list[np.ndarray]:
    """All that a Relax function gave."""
    if isinstance(result, tvm.runtime.Tensor):
        return [result.numpy() if is_copied else view_of(result)]
    if isinstance(result, tvm.runtime.ShapeTuple):
        return [np.array([*result], "int64")]
    if isinstance(result, np.ndarray | int | float):
        return [np.asarray(result)]
    return [array for each in result for array in arrays_of(each, is_copied)]


def including(symbol: str, path: Path, alignment: int) -> list[str]:
    """Lines for the assembler, which make a file's bytes read-only data of a library."""
    octal = "".join(f"\\{byte:03o}" for byte in os.fsencode(path))
    # The linker puts this section last, so that code reaches its own data past 2 GB of it.
    sections = ['.section .note.GNU-stack,"",%progbits', '.section .lrodata,"a",%progbits']
    return [
        *sections,
        f".globl {symbol}",
        f".balign {alignment}",
        f"{symbol}:",
        f'.incbin "{octal}"',
    ]
