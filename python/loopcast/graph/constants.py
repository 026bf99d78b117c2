"""A Relax constant's values as a NumPy array and back, with no needless copy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relax

from loopcast.lowering.tensors import view_of


def new_constant(shape: Sequence[int], dtype: str) -> tuple[Any, np.ndarray]:
    """A constant, and the array through which to fill it."""
    tensor = tvm.runtime.empty(shape, dtype)
    return relax.const(tensor), view_of(tensor)
