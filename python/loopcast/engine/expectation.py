"""What a bundle's runner checks kernels against: a sample of the reference's results."""

import math
import re
from pathlib import Path
from typing import Any

from loopcast.bundles.batches import Expectation
from loopcast.engine.original import Original
from loopcast.engine.verify import Untunable, Verifier
from loopcast.measure.executor import Executor

_ELSEWHERE = Executor(gpu=True, interpreted=True, shared_bytes=48 * 1024)


def reference_of(original: Original) -> Verifier:
    """It is computed on this CPU as for the interpreter, whatever the target. It checks nothing."""
    return original.run(_ELSEWHERE)


def expectation_of(verifier: Verifier, elements: int) -> Expectation:
    """With about so many `elements` of each output."""
    settings = verifier.settings
    signature = settings["signature"]
    if tiny := [dtype for dtype, _ in signature if re.match("float[468]_", dtype)]:
        raise Untunable(f"a bundle's runner has no values of the type {tiny[0]}")
    reply = verifier.perform_on_cpu({"kind": "expect", "elements": elements})
    if "value" not in reply:
        raise Untunable(f"its reference does not run ({reply['detail']})")
    rounds: list[list[Any]] = [[None] * len(signature) for _ in reply["value"]]
    for own, samples in zip(rounds, reply["value"], strict=True):
        for position, count, is_overwritten, path in samples:
            own[position] = count, is_overwritten, Path(path).read_bytes()
    total = sum(math.prod(signature[position][1]) for position, *_ in reply["value"][0])
    compared = sum(count for _, count, *_ in reply["value"][0]) / total if total else 1.0
    values = settings["index_bound"] or 0, settings["signed"]
    return Expectation(signature, *values, rounds, compared, verifier.tolerance)
