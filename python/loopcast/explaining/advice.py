"""Finds the single edits with the largest predicted gain."""

import collections
import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import tvm
from tvm.s_tir import meta_schedule as ms

from loopcast.base.errors import InputError, TvmError, tvm_errors
from loopcast.explaining.edits.blocks import describe_blocks
from loopcast.explaining.edits.cpu import cpu_edits
from loopcast.explaining.edits.gpu import gpu_edits
from loopcast.explaining.edits.steps import Edit
from loopcast.explaining.explainer import Explainer
from loopcast.lowering.stock_rules import make_context
from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.builder import build_all, default_build_timeout
from loopcast.measure.trials import require_toolchain
from loopcast.workloads.program import Program

# A smaller predicted gain is within the model's error.
LEAST_GAIN = 1.05
_HEAVIEST_BLOCKS = 3
# After this many edits of one kind and block fail to build, no more of them are tried.
_MOST_FAILED_BUILDS = 3
_LIBM = "math_calls"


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
    """Every edit of the heaviest blocks that TVM accepts, without duplicate programs."""
    program = Program(module)
    blocks, seen = describe_blocks(module), {program.fingerprint}
    for block in filter(None, map(blocks.get, _heavy_blocks(explainer.account(program)))):
        if explainer.threads:
            edits = cpu_edits(block, explainer.device["vector_bytes"], explainer.threads)
        else:
            edits = gpu_edits(block)
        for edit in edits:
            try:
                with tvm_errors():
                    edited = edit.apply(module)
                    program = Program(edited)
            except (TvmError, InputError):
                continue
            if program.fingerprint not in seen:
                seen.add(program.fingerprint)
                yield Advice(edit, edited, explainer.account(program)["predicted_seconds"])


def _libm_price(program: Program, account: dict[str, Any], explainer: Explainer) -> float:
    """Seconds for each call of the math library; 0 if there is none."""
    seconds = sum(each["seconds"] for each in account["causes"] if each["term"] == _LIBM)
    if not seconds:
        return 0
    graph = program.graph(explainer.target, explainer.device)
    return seconds / float(graph.work[:, graph.terms.index(_LIBM)].sum())


def _credible_seconds(advice: Advice, least_price: float, explainer: Explainer) -> float:
    """The edit's predicted time, with no libm call cheaper than `least_price`.

    The model prices a libm call by the loops around it, but no edit really makes the call quicker.
    """
    if not least_price:
        return advice.predicted_seconds
    program = Program(advice.module)
    account = explainer.account(program)
    price = _libm_price(program, account, explainer)
    if not 0 < price < least_price:
        return advice.predicted_seconds
    callers = {each["block"] for each in account["causes"] if each["term"] == _LIBM}
    discounted = sum(
        each["seconds"]
        for each in account["causes"]
        if each["block"] in callers and each["term"] in (_LIBM, "idle_cores")
    )
    return advice.predicted_seconds + discounted * (least_price / price - 1)


def _gains(module: tvm.IRModule, explainer: Explainer) -> list[Advice]:
    """The edits that are worth showing, best first."""
    program = Program(module)
    account = explainer.account(program)
    most_seconds = account["predicted_seconds"] / LEAST_GAIN
    price = _libm_price(program, account, explainer)
    rated = [
        (_credible_seconds(advice, price, explainer), advice)
        for advice in legal_edits(module, explainer)
        if advice.predicted_seconds <= most_seconds
    ]
    rated.sort(key=lambda pair: pair[0])
    return [advice for seconds, advice in rated if seconds <= most_seconds]


def _fits_gpu(module: tvm.IRModule, target: tvm.target.Target) -> bool:
    postprocs = make_context(module, target).space_generator.postprocs
    (check,) = (each for each in postprocs if isinstance(each, ms.postproc.VerifyGPUCode))
    with contextlib.suppress(TvmError), tvm_errors():
        return bool(check.apply(tvm.s_tir.Schedule(module, debug_mask=0)))
    return False


def _builds(module: tvm.IRModule, target: tvm.target.Target) -> bool:
    if target.kind.name == "cuda" and not _fits_gpu(module, target):
        return False
    (build,) = build_all([(module, target)], default_build_timeout(target))
    remove_artifact(build.path)
    return not build.failure


def find_advice(module: tvm.IRModule, explainer: Explainer, count: int) -> list[Advice]:
    """Up to `count` edits that build, best first, and at most one of each kind for a block."""
    if not count:
        return []
    chosen: dict[tuple[str, str], Advice] = {}
    failures: collections.Counter[tuple[str, str]] = collections.Counter()
    for advice in _gains(module, explainer):
        key = advice.edit.block, advice.edit.kind
        if len(chosen) < count and key not in chosen and failures[key] < _MOST_FAILED_BUILDS:
            if _builds(advice.module, explainer.target):
                chosen[key] = advice
            else:
                failures[key] += 1
    if failures and not chosen:
        require_toolchain(explainer.target)
    return list(chosen.values())
