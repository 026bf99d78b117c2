"""Jobs that make what a bundle holds in TVM's place: plans of launches, and expected results."""

from typing import Any

import numpy as np
import tvm

from loopcast.base.errors import TvmError, gist, tvm_errors
from loopcast.base.native import library
from loopcast.lowering.module import packing_symbol
from loopcast.measure import outputs
from loopcast.measure.arguments import Signature, address_of
from loopcast.measure.interpreter import use_host_memory
from loopcast.measure.link import Link
from loopcast.measure.worker import Job

# As in src/bundle/check.c.
_UNTOUCHED_BYTES = 16
# Narrow floats are now and then equal by chance.
_MOST_EQUAL_SHARE = 0.01


def _plan(kernel: Job, signature: Signature) -> str:
    """A packed constant is one more buffer, which the first launches fill."""
    module, position = tvm.runtime.load_module(kernel["path"]), kernel["packed"]
    tensors = [tvm.runtime.empty(shape, dtype) for dtype, shape in signature]
    if position is None:
        return f"{library.plan_text(kernel['path'], module['main'], tensors)} packing 0"
    dtype, shape = kernel["signature"][position]
    pack, packed = module[packing_symbol(kernel["symbol"])], tvm.runtime.empty(shape, dtype)

    def both(*given: Any) -> None:
        pack(given[position], given[-1])
        module["main"](*given[:position], given[-1], *given[position + 1 : -1])

    first = str(library.plan_text(kernel["path"], pack, [tensors[position], packed]))
    whole = library.plan_text(kernel["path"], both, [*tensors, packed])
    return f"{whole} packing {len(first.splitlines()) - 1}"


def _plans(job: Job, link: Link) -> list[tuple[str, str | None]]:
    """For each of its CUDA kernels the plan, or why it has none."""
    use_host_memory()
    plans: list[tuple[str, str | None]] = []
    for kernel in job["kernels"]:
        try:
            with tvm_errors():
                plans.append((_plan(kernel, job["signature"]), None))
        except TvmError as error:
            plans.append(("", gist(error)))
    return plans


def _is_overwritten(values: np.ndarray, drawn: np.ndarray) -> bool:
    is_equal = values.view("uint8") == drawn.view("uint8")
    stretches = is_equal[: is_equal.size - is_equal.size % _UNTOUCHED_BYTES]
    equal_count = is_equal.reshape(values.size, values.itemsize).all(axis=1).sum()
    has_gap = stretches.reshape(-1, _UNTOUCHED_BYTES).all(axis=1).any()
    return bool(not has_gap and equal_count <= _MOST_EQUAL_SHARE * values.size)


def _thinned(count: int, wanted: int, seed: int) -> np.ndarray:
    classes, chosen = np.zeros((2, count), "uint8")
    library.choose_elements(address_of(classes), 0, count, wanted, seed, address_of(chosen))
    return np.flatnonzero(chosen)


def _expect(job: Job, link: Link) -> list[list[Any]]:
    """For each round and output: its position, and its sample's size, overwriting and file."""
    rounds = []
    for number in range(len(job["checksums"])):
        samples = []
        for position, places, values, drawn in outputs.known_results(job, link, number):
            chosen = _thinned(len(places), job["elements"], position)
            path = f"{job['folder']}/sample-{number}-{position}"
            with open(path, "wb") as file:
                file.write(places[chosen].astype("<i8").tobytes() + values[chosen].tobytes())
            samples.append([position, len(chosen), _is_overwritten(values, drawn), path])
        rounds.append(samples)
    return rounds


BUNDLE_JOBS = {"plans": _plans, "expect": _expect}
