"""Jobs that run a kernel once, to record its results or to compare them with recorded ones.

A job's "sample" has a reference that computes only chosen elements (lowering/sampling.py): its
"path", its "outputs", and how many "elements" it is asked for. Then no result is recorded, and that
reference runs again in each comparison.
"""

import math
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tvm

from loopcast.base.native import library
from loopcast.lowering.module import packing_symbol
from loopcast.lowering.tensors import view_of
from loopcast.measure.arguments import address_of, draw_values, relative_error
from loopcast.measure.interpreter import (
    NOT_RUN,
    SAMPLING,
    UNTOUCHED,
    WHOLE,
    WRITTEN,
    InterpretedLibrary,
)
from loopcast.measure.link import Link
from loopcast.measure.worker import Job

# Elements compared at a time, so that an argument is in memory only once.
_CHUNK = 1 << 20
# A first call also pays for the pages of its workspace. Only a long one is not repeated.
_LONG_CALL = 1.0
# A record needs only enough of a sample to see whether the results are finite.
_RECORDED_SHARE = 1 / 32
# A definition's own error, for which it is masked as the reference is, needs little more.
_MASKED_SHARE = 1 / 8


def _chunks(array: np.ndarray) -> Iterator[np.ndarray]:
    return (array[start : start + _CHUNK] for start in range(0, array.size, _CHUNK))


class _Argument:
    """A tensor in this machine's memory, and its `values` as a flat array over the same bytes."""

    def __init__(self, dtype: str, shape: list[int]) -> None:
        self.tensor = tvm.runtime.empty(shape, dtype)
        self.values = view_of(self.tensor).reshape(-1)

    def checksum(self) -> int:
        return zlib.crc32(self.values.view("uint8").data)


def _drawn(job: Job, position: int, signed: bool, tied: bool) -> _Argument:
    argument = _Argument(*job["signature"][position])
    draw_values(argument.values, position, job["index_bound"], signed, tied)
    return argument


def _arguments(job: Job, signed: bool, tied: bool) -> list[_Argument]:
    """Outputs start out random as well, which shows elements that a kernel fails to write."""
    return [_drawn(job, position, signed, tied) for position in range(len(job["signature"]))]


def _with_scalars(job: Job, tensors: list[Any]) -> list[Any]:
    passed = [*tensors]
    for position, value in job["scalars"]:
        passed.insert(position, value)
    return passed


def _run(job: Job, link: Link, arguments: list[_Argument]) -> float:
    """Leaves the results in the arguments, and gives the time of the call."""
    link.step(0)
    is_here = link.device == tvm.cpu()
    tensors = [each.tensor if is_here else each.tensor.copyto(link.device) for each in arguments]
    module, passed = link.load(job["path"]), [*tensors]
    function = module["main"]
    link.step(0, job["timeout"])
    if job["packed"]:
        position, (dtype, shape) = job["packed"]
        passed[position] = tvm.runtime.empty(shape, dtype, link.device)
        module[packing_symbol(job["symbol"])](tensors[position], passed[position])
    start = time.perf_counter()
    function(*_with_scalars(job, passed))
    link.device.sync()
    seconds = time.perf_counter() - start
    for tensor, each in () if is_here else zip(tensors, arguments, strict=True):
        tensor.copyto(each.tensor)
    return seconds


def _run_sample(
    sample: Job, link: Link, arguments: list[_Argument], states: dict[int, np.ndarray], share: float
) -> dict[int, np.ndarray]:
    """Gives for each output the places that were computed, among those whose state is known."""
    masks, places = [], {}
    for position in sample["outputs"]:
        masks.append(mask := _Argument("uint8", [*arguments[position].tensor.shape]))
        mask.values[:] = 0
        # Elements that a kernel leaves as they were may be few, and are the likeliest to be wrong.
        for state, part in ((WRITTEN, 1.0), (UNTOUCHED, 0.1)):
            wanted = part * share * sample["elements"] / len(sample["outputs"])
            among = address_of(states[position]), state, mask.values.size
            library.choose_elements(*among, wanted, position, address_of(mask.values))
        places[position] = np.flatnonzero(mask.values)
    link.step(0, sample["timeout"])
    tvm.runtime.load_module(sample["path"])["main"](*(each.tensor for each in arguments + masks))
    return places


def _all_written(arguments: list[_Argument], outputs: list[int]) -> dict[int, np.ndarray]:
    return {each: np.full(arguments[each].values.size, WRITTEN, "uint8") for each in outputs}


def _record_sample(job: Job, link: Link, signed: bool, tied: bool) -> Job:
    arguments, outputs = _arguments(job, signed, tied), job["sample"]["outputs"]
    states = _all_written(arguments, outputs)
    places = _run_sample(job["sample"], link, arguments, states, _RECORDED_SHARE)
    checksums = [None if n in outputs else each.checksum() for n, each in enumerate(arguments)]
    is_finite = all(np.isfinite(arguments[n].values[at]).all() for n, at in places.items())
    return {"seconds": 0.0, "checksums": checksums, "is_finite": is_finite}


def _record_round(job: Job, link: Link, signed: bool, tied: bool) -> Job:
    """An argument that stays as it was needs only its checksum. The others go to files."""
    if job["sample"]:
        return _record_sample(job, link, signed, tied)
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


class _Round:
    """One run of a kernel, and its `error`. `compared` is the share of its results that counted."""

    def __init__(self, job: Job, link: Link, checksums: list[int | None], tied: bool) -> None:
        self._job, self._link, self._tied = job, link, tied
        self._arguments = _arguments(job, job["signed"], tied)
        self._states: dict[int, np.ndarray] = {}
        self.report: Job = {}
        self._share = _MASKED_SHARE if job.get("is_masked") else 1.0
        outputs = [position for position, each in enumerate(checksums) if each is None]
        if job["interpreted"]:
            self._interpret()
        elif job.get("is_masked"):
            self._states = _all_written(self._arguments, outputs)
            own = job["sample"] | {"path": job["path"]}
            _run_sample(own, link, self._arguments, self._states, self._share)
        else:
            _run(job, link, self._arguments)
        pairs = self._sampled_pairs(outputs) if job["sample"] else self._pairs(outputs)
        self.error, count = 0.0, 0
        for actual, expected in pairs:
            self.error = max(self.error, relative_error(actual, expected))
            count += actual.size
        total = sum(self._arguments[position].values.size for position in outputs)
        self.compared = count / total if total else 1.0
        for each, checksum in zip(self._arguments, checksums, strict=True):
            if checksum is not None and each.checksum() != checksum:
                self.error = math.inf

    def _interpret(self) -> None:
        job, arguments = self._job, self._arguments
        self._link.step(0, job["timeout"])
        loaded = InterpretedLibrary(job["path"], job["shared_bytes"])
        self._states = {n: np.empty(each.values.size, "uint8") for n, each in enumerate(arguments)}
        tensors = [each.tensor for each in arguments]
        if job["packed"]:
            position, (dtype, shape) = job["packed"]
            pair = tensors[position], tvm.runtime.empty(shape, dtype)
            loaded.call(loaded.module[packing_symbol(job["symbol"])], pair, WHOLE)
            tensors[position] = pair[1]
            self._states[position] = np.empty(math.prod(shape), "uint8")
        passed = _with_scalars(job, tensors)
        states = [*self._states.values()]
        self.report = loaded.call(
            loaded.module["main"], passed, SAMPLING, states, counts_banks=True
        )

    def _pairs(self, outputs: list[int]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for position in outputs:
            with _stored(self._job, position, self._tied).open("rb") as file:
                for number, part in enumerate(_chunks(self._arguments[position].values)):
                    expected = np.fromfile(file, part.dtype, part.size)
                    if not self._states:
                        yield part, expected
                        continue
                    is_known = self._states[position][number * _CHUNK :][:_CHUNK] != NOT_RUN
                    yield part[is_known], expected[is_known]

    def _sampled_pairs(self, outputs: list[int]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        fresh = [*self._arguments]
        for position in outputs:
            fresh[position] = _drawn(self._job, position, self._job["signed"], self._tied)
            if position not in self._states:
                is_changed = fresh[position].values != self._arguments[position].values
                self._states[position] = UNTOUCHED + is_changed.view("uint8")
        places = _run_sample(self._job["sample"], self._link, fresh, self._states, self._share)
        for position, at in places.items():
            yield self._arguments[position].values[at], fresh[position].values[at]


def compare(job: Job, link: Link) -> Job:
    """The largest relative "error" over all arguments, inputs included.

    Also the share of the results that were "compared", and the interpreter's "report".
    """
    results: list[Job] = []
    for number, checksums in enumerate(job["checksums"]):
        run = _Round(job, link, checksums, tied=number > 0)
        results.append({"error": run.error, "compared": run.compared, "report": run.report})
    return max(results, key=lambda each: each["error"])


def known_results(
    job: Job, link: Link, number: int
) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
    """Of one round's outputs: the position, places in it, and their values after and before."""
    tied, sample = number > 0, job["sample"]
    outputs = [position for position, each in enumerate(job["checksums"][number]) if each is None]
    if sample:
        arguments = _arguments(job, job["signed"], tied)
        share = min(job["elements"] * len(outputs) / sample["elements"], 1.0)
        places = _run_sample(sample, link, arguments, _all_written(arguments, outputs), share)
    for position in outputs:
        drawn = _drawn(job, position, job["signed"], tied).values
        if sample:
            at = places[position]
            yield position, at, arguments[position].values[at], drawn[at]
        else:
            values = np.fromfile(_stored(job, position, tied), drawn.dtype)
            yield position, np.arange(values.size), values, drawn
