"""Finds the single edits with the largest predicted gain."""

import collections
import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import tvm
from tvm.s_tir import meta_schedule as ms

from loopcast.errors import TVM_ERRORS
from loopcast.explaining.edits.blocks import Edit, describe_blocks
from loopcast.explaining.edits.cpu import cpu_edits
from loopcast.explaining.edits.gpu import gpu_edits
from loopcast.explaining.explainer import Explainer
from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.builder import build_all, default_build_timeout
from loopcast.measure.trials import require_toolchain
from loopcast.model.program import Program
from loopcast.search.space import make_context

# A smaller predicted gain is within the model's error.
LEAST_GAIN = 1.05
_HEAVIEST_BLOCKS = 3
# For each piece of advice, this many may turn out not to build.
_SPARES = 3


@dataclasses.dataclass(frozen=True)
class Advice:
    edit: Edit
    module: tvm.IRModule
    predicted_seconds: float


def _heavy_blocks(account: dict[str, Any]) -> list[str]:
    seconds: collections.Counter[str] = collections.Counter()
    for cause in account["causes"]:
        seconds[cause["block"]] += cause["seconds"]
    least = account["predicted_seconds"] * (1 - 1 / LEAST_GAIN)
    return [name for name, own in seconds.most_common(_HEAVIEST_BLOCKS) if own >= least]


def legal_edits(module: tvm.IRModule, explainer: Explainer) -> Iterator[Advice]:
    """All that TVM's primitives accept for the heaviest blocks, each program once."""
    program = Program(module)
    blocks, seen = describe_blocks(module), {program.fingerprint}
    for block in filter(None, map(blocks.get, _heavy_blocks(explainer.account(program)))):
        if explainer.threads:
            edits = cpu_edits(block, explainer.device["vector_bytes"], explainer.threads)
        else:
            edits = gpu_edits(block)
        for edit in edits:
            try:
                edited = edit.apply(module)
                program = Program(edited)
            except (*TVM_ERRORS, StopIteration):
                continue
            if program.fingerprint not in seen:
                seen.add(program.fingerprint)
                yield Advice(edit, edited, explainer.account(program)["predicted_seconds"])


def _fits_gpu(module: tvm.IRModule, target: tvm.target.Target) -> bool:
    postprocs = make_context(module, target).space_generator.postprocs
    (check,) = (each for each in postprocs if isinstance(each, ms.postproc.VerifyGPUCode))
    with contextlib.suppress(*TVM_ERRORS):
        return bool(check.apply(tvm.s_tir.Schedule(module, debug_mask=0)))
    return False


def _builds(module: tvm.IRModule, target: tvm.target.Target) -> bool:
    if target.kind.name == "cuda" and not _fits_gpu(module, target):
        return False
    (build,) = build_all([(module, target)], default_build_timeout(target))
    remove_artifact(build.path)
    return not build.failure


def find_advice(module: tvm.IRModule, explainer: Explainer, count: int) -> list[Advice]:
    """The best of each kind for each block, best first. Each has been built."""
    if not count:
        return []
    most_seconds = explainer.seconds(module) / LEAST_GAIN
    gains = [a for a in legal_edits(module, explainer) if a.predicted_seconds <= most_seconds]
    chosen: dict[tuple[str, str], Advice] = {}
    failures: collections.Counter[tuple[str, str]] = collections.Counter()
    for advice in sorted(gains, key=lambda each: each.predicted_seconds):
        key = advice.edit.block, advice.edit.kind
        if len(chosen) < count and key not in chosen and failures[key] < _SPARES:
            if _builds(advice.module, explainer.target):
                chosen[key] = advice
            else:
                failures[key] += 1
    if failures and not chosen:
        require_toolchain(explainer.target)
    return list(chosen.values())
