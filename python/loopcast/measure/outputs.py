"""Jobs that run a kernel once, to record its results or to compare them with recorded ones."""

import math
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import tvm

from loopcast.lowering.module import packing_symbol
from loopcast.lowering.tensors import view_of
from loopcast.measure.arguments import random_array
from loopcast.measure.link import Link
from loopcast.measure.worker import Job

# Elements drawn or compared at a time, so that an argument is in memory only once.
_CHUNK = 1 << 20
# A first call also pays for the pages of its workspace. Only a long one is not repeated.
_LONG_CALL = 1.0
_TIED_LEVELS = 4


def _chunks(array: np.ndarray) -> Iterator[np.ndarray]:
    return (array[start : start + _CHUNK] for start in range(0, array.size, _CHUNK))


def _is_float(array: np.ndarray) -> bool:
    return array.dtype.kind not in "biu"


class _Argument:
    """A tensor in this machine's memory, and its `values` as a flat array over the same bytes."""

    def __init__(self, dtype: str, shape: list[int]) -> None:
        self.tensor = tvm.runtime.empty(shape, dtype)
        self.values = view_of(self.tensor).reshape(-1)

    def fill(self, seed: int, index_bound: int, signed: bool, tied: bool) -> None:
        for number, part in enumerate(_chunks(self.values)):
            drawn = random_array(part.dtype.name, part.size, (seed, number), index_bound, signed)
            if tied and _is_float(drawn):
                drawn = np.ceil(_TIED_LEVELS * drawn.astype("float32")) / _TIED_LEVELS
            part[:] = drawn

    def checksum(self) -> int:
        return zlib.crc32(self.values.view("uint8").data)


def _arguments(job: Job, signed: bool, tied: bool) -> list[_Argument]:
    """Outputs start out random as well, which shows elements that a kernel fails to write."""
    arguments = [_Argument(*each) for each in job["signature"]]
    for seed, each in enumerate(arguments):
        each.fill(seed, job["index_bound"], signed, tied)
    return arguments


def _call(function: Any, tensors: list[Any], link: Link) -> float:
    start = time.perf_counter()
    function(*tensors)
    link.device.sync()
    return time.perf_counter() - start


def _run(job: Job, link: Link, arguments: list[_Argument]) -> float:
    """Leaves the results in the arguments, and gives the time of the call."""
    link.step(0)
    is_here = link.device == tvm.cpu()
    tensors = [each.tensor if is_here else each.tensor.copyto(link.device) for each in arguments]
    library, passed = link.load(job["path"]), [*tensors]
    function = library["main"]
    link.step(0, job["timeout"])
    if job["packed"]:
        position, (dtype, shape) = job["packed"]
        passed[position] = tvm.runtime.empty(shape, dtype, link.device)
        library[packing_symbol(job["symbol"])](tensors[position], passed[position])
    for position, value in job["scalars"]:
        passed.insert(position, value)
    seconds = _call(function, passed, link)
    for tensor, each in () if is_here else zip(tensors, arguments, strict=True):
        tensor.copyto(each.tensor)
    return seconds


def _record_round(job: Job, link: Link, signed: bool, tied: bool) -> Job:
    """An argument that stays as it was needs only its checksum. The others go to files."""
    arguments = _arguments(job, signed, tied)
    before = [each.checksum() for each in arguments]
    seconds, checksums, is_finite = _run(job, link, arguments), [], True
    for position, (each, checksum) in enumerate(zip(arguments, before, strict=True)):
        checksums.append(checksum if each.checksum() == checksum else None)
        if checksums[-1] is None:
            each.values.tofile(_stored(job, position, tied))
            is_finite &= all(np.isfinite(part).all() for part in _chunks(each.values))
    if job["repeats"] and seconds < _LONG_CALL:
        seconds = min(seconds, _run(job, link, arguments))
    return {"seconds": seconds, "checksums": checksums, "is_finite": is_finite}


def _stored(job: Job, position: int, tied: bool) -> Path:
    return Path(job["folder"]) / f"{position}{'-tied' * tied}"


def record(job: Job, link: Link) -> Job:
    """Gives the time of a call, and what `compare` needs to have in its job."""
    # Signed inputs show more errors. A kernel that they take out of its domain gets positive ones.
    for signed in (True, False):
        rounds = [_record_round(job, link, signed, tied=False)]
        if rounds[0]["is_finite"]:
            break
    # Random floats are never equal, so they hide which of two equals an argmax takes.
    rounds += [_record_round(job, link, signed, tied=True)] if job["ties"] else []
    checksums = [each["checksums"] for each in rounds]
    return {"seconds": rounds[0]["seconds"], "signed": signed, "checksums": checksums}


def _relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """Against each element plus its neighbours' typical size, since sums cancel to near zero."""
    if not _is_float(expected):
        return 0.0 if np.array_equal(actual, expected) else math.inf
    # Below this, a type's steps stop shrinking.
    least = float(ml_dtypes.finfo(expected.dtype).smallest_normal)
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    gaps, sizes = np.abs(actual[finite] - expected[finite]), np.abs(expected[finite])
    if not gaps.any():
        return 0.0
    # A median, because a few huge values, such as a mask's, must not excuse all the others.
    typical = max(np.median(sizes[sizes > 0]) if sizes.any() else 0, least)
    with np.errstate(over="ignore"):
        return float(np.nan_to_num(gaps / (sizes + typical), nan=math.inf, posinf=math.inf).max())


def _round_error(job: Job, link: Link, checksums: list[int | None], tied: bool) -> float:
    arguments, worst = _arguments(job, job["signed"], tied), 0.0
    _run(job, link, arguments)
    for position, (each, checksum) in enumerate(zip(arguments, checksums, strict=True)):
        if checksum is not None:
            worst = worst if each.checksum() == checksum else math.inf
            continue
        with _stored(job, position, tied).open("rb") as file:
            for part in _chunks(each.values):
                worst = max(worst, _relative_error(part, np.fromfile(file, part.dtype, part.size)))
    return worst


def compare(job: Job, link: Link) -> float:
    """The largest relative error over all arguments, inputs included."""
    rounds = enumerate(job["checksums"])
    return max(_round_error(job, link, checksums, tied=number > 0) for number, checksums in rounds)
