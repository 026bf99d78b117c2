"""From what a caller gives to arrays that a library can take."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from loopcast.base.errors import InputError, unknown_name
from loopcast.workloads.sizes import evaluated

# A vector that straddles two cache lines is slower to store.
_LINE_BYTES = 64


@dataclasses.dataclass(frozen=True)
class Argument:
    """An entry of a summary's `arguments`. A number has no shape; a free size is a name."""

    name: str
    dtype: str | None
    shape: list[int | str] | None
    use: str

    def __str__(self) -> str:
        return f"{self.dtype or 'an array'} of shape {_spelled(self.shape or ())}"


def _spelled(shape: Sequence[int | str]) -> str:
    return f"({', '.join(map(str, shape))})"


def _by_name(
    arguments: Sequence[Argument], values: Sequence[Any], named: Mapping[str, Any]
) -> dict[str, Any]:
    """Fewer values than arguments skip the outputs."""
    names = [each.name for each in arguments]
    if len(values) > len(names):
        raise InputError(f"It takes {', '.join(names) or 'nothing'}, and got {len(values)} values.")
    inputs = [each.name for each in arguments if each.use != "output"]
    given = dict(zip(inputs if len(values) <= len(inputs) else names, values, strict=False))
    for name, value in named.items():
        if name not in names:
            raise unknown_name("argument", name, names)
        if name in given:
            raise InputError(f"'{name}' is given twice.")
        given[name] = value
    if missing := [name for name in inputs if name not in given]:
        raise InputError(f"Also give {', '.join(map(repr, missing))}.")
    return given


def _converted(argument: Argument, value: Any) -> np.ndarray:
    """Lists and numbers take the argument's type, if its kind holds theirs."""
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"The rows of '{argument.name}' differ in length.") from None
    if not (isinstance(value, list | tuple | int | float) and argument.dtype):
        return array
    is_float = "float" in argument.dtype
    if array.size and array.dtype.kind not in ("biuf" if is_float else "biu"):
        return array
    converted = array.astype(argument.dtype)
    if not is_float and (converted != array).any():
        raise InputError(f"'{argument.name}' has a value that {argument.dtype} cannot hold.")
    return converted


def _number(argument: Argument, value: Any) -> Any:
    array = np.asarray(value)
    if array.size != 1:
        raise InputError(f"'{argument.name}' must be one number.")
    return array.item()


def _array(argument: Argument, value: Any, sizes: dict[str, int]) -> np.ndarray:
    """Adds the free sizes that it settles."""
    assert argument.shape is not None
    array = _converted(argument, value)
    fits = array.ndim == len(argument.shape) and all(
        actual == (sizes.setdefault(size, actual) if isinstance(size, str) else size)
        for size, actual in zip(argument.shape, array.shape, strict=True)
    )
    if not fits or array.dtype != (argument.dtype or array.dtype):
        actual = f"{array.dtype} of shape {_spelled(array.shape)}"
        raise InputError(f"'{argument.name}' must be {argument}, and is {actual}.")
    if argument.use == "input":
        return np.require(array, requirements=["C", "A", "W"])
    if not (isinstance(value, np.ndarray) and array.flags.carray):
        raise InputError(
            f"'{argument.name}' is written, so it must be a contiguous, writable array."
        )
    return array


def _fresh(argument: Argument, sizes: Mapping[str, int]) -> np.ndarray:
    """Of zeros, since a kernel may leave some of an output as it was."""
    shape: Any = [evaluated(n, sizes) if isinstance(n, str) else n for n in argument.shape or ()]
    if None in shape:
        raise InputError(f"Also give '{argument.name}', whose shape the others do not settle.")
    dtype = np.dtype(argument.dtype)
    count = math.prod(shape) * dtype.itemsize
    room = np.zeros(count + _LINE_BYTES, "uint8")
    start = -room.ctypes.data % _LINE_BYTES
    return room[start : start + count].view(dtype).reshape(shape)


def bind(
    arguments: Sequence[Argument],
    ranges: Mapping[str, Sequence[int]],
    values: Sequence[Any],
    named: Mapping[str, Any],
) -> list[Any]:
    """A value for each argument, with new arrays for the outputs that are not given."""
    given, sizes = _by_name(arguments, values, named), {}
    for each in arguments:
        if each.shape is None:
            sizes[each.name] = given[each.name] = _number(each, given[each.name])
    arrays = {
        each.name: _array(each, given[each.name], sizes)
        for each in arguments
        if each.shape is not None and each.name in given
    }
    for name, (low, high) in ranges.items():
        if not low <= sizes.get(name, low) <= high:
            raise InputError(f"{name} must be within {low}..{high}, and is {sizes[name]}.")
    for each in (each for each in arguments if each.name in arrays):
        shape = [evaluated(n, sizes) if isinstance(n, str) else n for n in each.shape or ()]
        if any(n not in (None, m) for n, m in zip(shape, arrays[each.name].shape, strict=True)):
            actual = _spelled(arrays[each.name].shape)
            raise InputError(f"'{each.name}' must be {each}, and is of shape {actual}.")
    for each in arguments:
        others = (array for name, array in arrays.items() if name != each.name)
        is_written = each.use != "input" and each.name in arrays
        if is_written and any(np.may_share_memory(arrays[each.name], other) for other in others):
            raise InputError(f"'{each.name}' is written, so it may not overlap another argument.")
    given |= arrays
    return [given[each.name] if each.name in given else _fresh(each, sizes) for each in arguments]
