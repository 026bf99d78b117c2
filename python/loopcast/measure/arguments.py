"""Values for a kernel's arguments."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm

# A [dtype, shape] pair for each argument.
Signature = Sequence[Sequence[Any]]


def random_array(dtype: str, size: int, seed: Any, index_bound: int, signed: bool) -> np.ndarray:
    """Integers that may be indices stay below `index_bound`; 0 means that none is an index."""
    random = np.random.default_rng(seed)
    if dtype == "bool":
        return random.random(size) < 0.5
    if "int" not in dtype:
        values = random.random(size, dtype=np.float64 if dtype == "float64" else np.float32)
        return (2 * values - 1 if signed else 0.9 * values + 0.1).astype(dtype, copy=False)
    limits = np.iinfo(dtype)
    if index_bound:
        highest = min(index_bound - 1, limits.max)
        return random.integers(min(1, highest), highest, size, dtype=dtype, endpoint=True)
    lowest = max(limits.min, -128) if signed else 0
    integers = random.integers(lowest, min(limits.max, 255), size, dtype=dtype, endpoint=True)
    return np.where(integers == 0, 1, integers)  # Any of them may be a divisor.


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
                values = random_array(dtype, key[2], position, index_bound, signed=False)
                self._storage[key] = tvm.runtime.tensor(values, self._device)
            views.append(self._storage[key]._create_view(shape))
        return views
