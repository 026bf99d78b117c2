"""Values to run a model on, and to expect of it: the user's, or generated ones."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from loopcast.base.errors import InputError, gist, unknown_name
from loopcast.base.terminal import escaped
from loopcast.workloads.sizes import Extent

Arrays = dict[str, np.ndarray]

# A vector of integers that is this short may hold sizes, for which only 1 is safe.
_MOST_SIZES = 8


class Port(NamedTuple):
    """An input or an output of a model. Of an output, the type or a size may be unknown."""

    name: str
    dtype: str | None
    shape: Sequence[Extent | str] | None


class Use(NamedTuple):
    """What a model does with an integer input. `bound` is the least dimension that it indexes."""

    bound: int | None = None
    is_divisor: bool = False


def is_float(dtype: Any) -> bool:
    """By name, since NumPy does not count bfloat16 as one."""
    return "float" in str(dtype)


def read_arrays(source: Any) -> Arrays:
    """From a .npz file, or a mapping of names to arrays."""
    if source is None or isinstance(source, Mapping):
        return {name: np.asarray(values) for name, values in (source or {}).items()}
    advice = "Write it with numpy.savez(FILE, NAME=array, ...)."
    try:
        with Path(source).open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return {name: np.asarray(values) for name, values in arrays.items()}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {source}: {gist(error)}. {advice}") from error


def _require_known(role: str, given: Arrays, ports: Sequence[Port]) -> None:
    names = [port.name for port in ports]
    for name in given:
        if name not in names:
            raise unknown_name(role, escaped(name), map(escaped, names))


def _converted(role: str, port: Port, values: np.ndarray) -> np.ndarray:
    subject = f"The {role} {escaped(port.name)}"
    shape = values.shape if port.shape is None else tuple(port.shape)
    sizes = zip(shape, values.shape, strict=False)
    if len(shape) != values.ndim or any(type(own) is int and own != size for own, size in sizes):
        raise InputError(escaped(f"{subject} has the shape {shape}, not {values.shape}."))
    if values.dtype == "V2":  # NumPy saves bfloat16 without its name.
        values = values.view("bfloat16")
    dtype = port.dtype or str(values.dtype)
    if values.dtype.kind in "biu" or is_float(values.dtype):
        if role == "output" and is_float(dtype) and is_float(values.dtype):
            return values  # Its own width says how exact it is.
        with np.errstate(all="ignore"):
            converted = values.astype(dtype)
        if is_float(dtype) or np.array_equal(converted, values):
            return converted
    raise InputError(f"{subject} is {dtype}, which cannot hold these {values.dtype} values.")


def _generated(port: Port, use: Use, random: np.random.Generator) -> np.ndarray:
    shape: Any = port.shape
    dtype: Any = port.dtype
    is_mask = dtype == "bool" or "mask" in port.name.lower()
    if is_float(dtype) and not is_mask:
        return random.uniform(-1, 1, shape)
    if "int" in dtype:
        limits = np.iinfo(dtype)
        if use.bound:
            return random.integers(0, min(use.bound, limits.max), shape)
        if use.is_divisor:
            return random.integers(1, 10, shape)
        if limits.bits == 8 and not is_mask:  # Pixels, or quantized values.
            return random.integers(limits.min, limits.max, shape, endpoint=True)
    if not shape or (len(shape) == 1 and shape[0] <= _MOST_SIZES and not is_mask):
        return np.ones(shape)
    # Any other integer may be a mask under another name. No row of one is empty, or full.
    flags = random.random(shape) < 0.75
    flags[..., -1:], flags[..., :1] = False, True
    return flags


def complete_inputs(ports: Sequence[Port], uses: Mapping[str, Use], given: Arrays) -> Arrays:
    """In the model's order. Those that are not given are generated."""
    _require_known("input", given, ports)
    random, arrays = np.random.default_rng(0), {}
    for port in ports:
        if port.shape is None or port.dtype in (None, "object"):
            raise InputError(f"The input {escaped(port.name)} is not a tensor of a known shape.")
        if port.name in given:
            arrays[port.name] = _converted("input", port, given[port.name])
        else:
            values = _generated(port, uses.get(port.name, Use()), random)
            arrays[port.name] = np.asarray(values, port.dtype)
    return arrays


def expected_outputs(ports: Sequence[Port], given: Arrays) -> list[np.ndarray]:
    """The user's own, in the model's order."""
    _require_known("output", given, ports)
    if missing := [escaped(port.name) for port in ports if port.name not in given]:
        raise InputError(f"--outputs needs every output of the model. Add: {', '.join(missing)}.")
    return [_converted("output", port, given[port.name]) for port in ports]
