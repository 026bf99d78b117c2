"""Builds a batch of candidates, and times those that built."""

import dataclasses
import math
from collections.abc import Sequence

import tvm
from tvm.s_tir import meta_schedule as ms

from loopcast.errors import ToolchainError
from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.builder import Build, build_all
from loopcast.measure.outcome import Outcome
from loopcast.measure.timing import Kernel, Stopwatch, signature_of
from loopcast.model.program import Program
from loopcast.workloads.workload import load_workload


@dataclasses.dataclass(frozen=True)
class Built:
    candidate: ms.MeasureCandidate
    build: Build

    @property
    def kernel(self) -> Kernel:
        index_bound = Program(self.candidate).counts().index_bound
        return Kernel(self.build.path, signature_of(self.candidate.args_info), index_bound)


def build_candidates(
    candidates: Sequence[ms.MeasureCandidate], target: tvm.target.Target, timeout: float
) -> list[Built]:
    """The caller removes the artifacts."""
    builds = build_all([(each.sch.mod, target) for each in candidates], timeout)
    if builds and all(build.failure for build in builds):
        require_toolchain(target)
    return list(map(Built, candidates, builds))


def time_batch(batch: Sequence[Built], stopwatch: Stopwatch) -> list[Outcome]:
    times = iter(stopwatch.time([each.kernel for each in batch if not each.build.failure]))
    return [each.build.failure or next(times) for each in batch]


def require_toolchain(target: tvm.target.Target) -> None:
    """Keeps a missing compiler from being taken for bad candidates."""
    (build,) = build_all([(load_workload("vecadd:n=8").module, target)], math.inf)
    remove_artifact(build.path)
    if build.failure:
        raise ToolchainError(
            f"Nothing can be built here: {build.failure.detail} "
            "Check the target, and that a C++ compiler such as g++ is on the PATH."
        )
