"""Lists of arrays, as files between a caller and its children."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np


def write_arrays(path: Path | str, arrays: Iterable[np.ndarray]) -> None:
    """Each name holds the array's type, which NumPy's format forgets for bfloat16."""
    named: dict = {f"{number}-{each.dtype.name}": each for number, each in enumerate(arrays)}
    with open(path, "wb") as file:
        np.savez(file, **named)


def read_arrays(path: Path | str) -> list[np.ndarray]:
    with np.load(path) as arrays:
        return [values.view(name.partition("-")[2]) for name, values in arrays.items()]
