"""Builds a batch of candidates, and times those that built."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import tvm
from tvm.s_tir import meta_schedule as ms

from loopcast.base.errors import ToolchainError
from loopcast.formats.outcome import Outcome
from loopcast.lowering.marks import constant_places
from loopcast.lowering.prepacking import split_packing
from loopcast.lowering.stock_rules import default_schedule
from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.builder import Build, build_all
from loopcast.measure.executor import Executor
from loopcast.measure.timing import SURVEY, Kernel, Stopwatch, race, signature_of
from loopcast.targets.hardware import target_threads
from loopcast.workloads.program import Program
from loopcast.workloads.workload import load_workload


@dataclasses.dataclass(frozen=True)
class Built:
    candidate: ms.MeasureCandidate
    build: Build
    symbol: str = "main"

    @functools.cached_property
    def kernel(self) -> Kernel:
        arguments, packed = self.candidate.args_info, None
        if packing := split_packing(self.candidate.sch.mod["main"]):
            arguments = ms.arg_info.ArgInfo.from_prim_func(packing.kernel)
            packed = packing.position
        bound = Program(self.candidate).counts().index_bound
        signature = signature_of(arguments)
        # Other integers may be indices, which need values of their own.
        constants = [
            place
            for place in constant_places(self.candidate.sch.mod["main"])
            if place == packed or "float" in signature[place][0]
        ]
        facts: dict[str, Any] = {"packed": packed, "constants": constants, "symbol": self.symbol}
        return Kernel(self.build.path, signature, bound, **facts)


def build_candidates(
    candidates: Sequence[ms.MeasureCandidate],
    target: tvm.target.Target,
    timeout: float,
    symbol: str = "main",
    is_draft: bool = False,
) -> list[Built]:
    """As `build_all` does. The caller removes the artifacts."""
    inputs = [(each.sch.mod, target) for each in candidates]
    builds = build_all(inputs, timeout, symbol=symbol, is_draft=is_draft)
    if builds and all(build.failure for build in builds):
        require_toolchain(target)
    return [Built(*pair, symbol) for pair in zip(candidates, builds, strict=True)]


def time_batch(batch: Sequence[Built], stopwatch: Stopwatch) -> list[Outcome]:
    times = iter(stopwatch.time([each.kernel for each in batch if not each.build.failure]))
    return [each.build.failure or next(times) for each in batch]


def require_toolchain(target: tvm.target.Target, executor: Executor | None = None) -> None:
    """Keeps a missing compiler, or a dead executor, from being taken for bad kernels."""
    module = default_schedule(load_workload("vecadd:n=8").module, target).mod
    (build,) = build_all([(module, target)], math.inf)
    if build.failure:
        raise ToolchainError(
            f"Nothing can be built here: {build.failure.detail} "
            "Check the target, and that g++ or another C++ compiler is on the PATH."
        )
    try:
        if executor:
            kernel = Kernel(build.path, signature_of(ms.arg_info.ArgInfo.from_entry_func(module)))
            (outcome,) = race([kernel], target_threads(target), SURVEY, 10, executor=executor)
            if outcome.failure:
                raise executor.unusable(outcome.detail)
    finally:
        remove_artifact(build.path)
