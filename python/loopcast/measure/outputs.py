"""Jobs that run a kernel once, to record its results or to compare them with recorded ones."""

import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tvm

from loopcast.measure.arguments import random_array
from loopcast.measure.link import Link
from loopcast.measure.worker import Job

# Elements compared at a time, which bounds the memory for float64 copies.
_CHUNK = 1 << 20
# A first call also pays for the pages of its workspace. Only a long one is not repeated.
_LONG_CALL = 1.0
_TIED_LEVELS = 4


def _call(function: Any, tensors: list[tvm.runtime.Tensor], link: Link) -> float:
    start = time.perf_counter()
    function(*tensors)
    link.device.sync()
    return time.perf_counter() - start


def _arguments(job: Job, signed: bool, tied: bool) -> Iterator[np.ndarray]:
    """Outputs start out random as well, which shows elements that a kernel fails to write."""
    for seed, (dtype, shape) in enumerate(job["signature"]):
        array = random_array(dtype, math.prod(shape), seed, job["index_bound"], signed)
        if tied and _is_float(array):
            array = (np.ceil(_TIED_LEVELS * array.astype("float32")) / _TIED_LEVELS).astype(dtype)
        yield array.reshape(shape)


def _run(
    job: Job, link: Link, signed: bool, tied: bool = False, timed: bool = False
) -> tuple[list[np.ndarray], float]:
    link.step(0)
    tensors = [tvm.runtime.tensor(each, link.device) for each in _arguments(job, signed, tied)]
    library, arguments = link.load(job["path"]), [*tensors]
    function = library["main"]
    link.step(0, job["timeout"])
    if job["packed"]:
        position, (dtype, shape) = job["packed"]
        arguments[position] = tvm.runtime.empty(shape, dtype, link.device)
        library["pack"](tensors[position], arguments[position])
    for position, value in job["scalars"]:
        arguments.insert(position, value)
    seconds = _call(function, arguments, link)
    arrays = [tensor.numpy().ravel() for tensor in tensors]
    if timed and seconds < _LONG_CALL:
        seconds = min(seconds, _call(function, arguments, link))
    return arrays, seconds


def _is_float(array: np.ndarray) -> bool:
    return array.dtype.kind not in "biu"


def _with_ties(job: Job, link: Link, signed: bool) -> list[np.ndarray]:
    """Random floats are never equal, so they hide which of two equals an argmax takes."""
    return _run(job, link, signed, tied=True)[0] if job["ties"] else []


def record(job: Job, link: Link) -> Job:
    # Signed inputs show more errors. A kernel that they take out of its domain gets positive ones.
    for signed in (True, False):
        arrays, seconds = _run(job, link, signed, timed=True)
        if all(np.isfinite(array).all() for array in arrays if _is_float(array)):
            break
    for position, array in enumerate(arrays + _with_ties(job, link, signed)):
        array.tofile(Path(job["folder"]) / str(position))
    return {"seconds": seconds, "signed": signed}


def _relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """Against each element plus its neighbours' typical size, since sums cancel to near zero."""
    if not _is_float(expected):
        return 0.0 if np.array_equal(actual, expected) else math.inf
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    gaps, sizes = np.abs(actual[finite] - expected[finite]), np.abs(expected[finite])
    if not gaps.any():
        return 0.0
    # A median, because a few huge values, such as a mask's, must not excuse all the others.
    typical = np.median(sizes[sizes > 0]) if sizes.any() else np.finfo(np.float64).tiny
    with np.errstate(over="ignore"):
        return float(np.nan_to_num(gaps / (sizes + typical), nan=math.inf, posinf=math.inf).max())


def compare(job: Job, link: Link) -> float:
    """The largest relative error over all arguments, inputs included."""
    worst = 0.0
    arrays = _run(job, link, job["signed"])[0] + _with_ties(job, link, job["signed"])
    for position, actual in enumerate(arrays):
        expected = np.fromfile(Path(job["folder"]) / str(position), actual.dtype)
        for start in range(0, actual.size, _CHUNK):
            part = slice(start, start + _CHUNK)
            worst = max(worst, _relative_error(actual[part], expected[part]))
    return worst
