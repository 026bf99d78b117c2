"""Compiles candidates into shared libraries."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import tvm
from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule as ms

from loopcast.base.settings import require_at_least
from loopcast.formats.outcome import Outcome
from loopcast.measure.artifacts import new_artifact, remove_artifact
from loopcast.measure.worker import shared_worker
from loopcast.targets.hardware import target_threads, usable_cores


def default_build_timeout(target: tvm.target.Target) -> float:
    """Unrolled CUDA source can be a megabyte long."""
    return 60.0 if target.kind.name == "cuda" else 10.0


@dataclasses.dataclass(frozen=True)
class Build:
    """A library and the CPU time that it took to make, or else a failure.

    A CUDA library has its source beside it, with the suffix .cu.
    """

    path: Path
    seconds: float | None
    failure: Outcome | None


def build_all(
    inputs: Sequence[tuple[tvm.IRModule, tvm.target.Target]],
    timeout: float,
    prepacked: bool = False,
    workers: int | None = None,
    symbol: str = "main",
    unchecked: bool = False,
    is_draft: bool = False,
) -> list[Build]:
    """`prepacked` leaves out the repacking of `layout_free_buffers`, which changes their shapes.

    A kernel keeps its object (.o), in which it is named `symbol`, to be linked into a model.
    An `unchecked` kernel trusts its arguments. A CUDA kernel that `is_draft` stays source, for
    a bundle's runner to compile.
    """
    paths = [new_artifact(target_threads(target)) for _, target in inputs]
    builds: list[Build] = []
    try:
        jobs = [
            {
                "kind": "build",
                "module": tvm.ir.save_json(module),
                "target": str(target),
                "prepacked": prepacked,
                "path": str(path),
                "symbol": symbol,
                "unchecked": unchecked,
                "is_draft": is_draft,
            }
            for (module, target), path in zip(inputs, paths, strict=True)
        ]
        replies = shared_worker().run(jobs, timeout, workers or usable_cores())
        for path, reply in zip(paths, replies, strict=True):
            if "value" in reply:
                builds.append(Build(path, reply["value"], None))
            else:
                failure = Outcome(failure=f"build_{reply['failure']}", detail=reply["detail"])
                builds.append(Build(path, None, failure))
    finally:
        for path in set(paths) - {build.path for build in builds if not build.failure}:
            remove_artifact(path)
    return builds


@derived_object
class Builder(ms.builder.PyBuilder):
    """Builds each candidate in a process forked from a warm one, `max_workers` at a time."""

    def __init__(self, *, timeout_sec: float = 30.0, max_workers: int | None = None) -> None:
        super().__init__()
        require_at_least(0, timeout_sec=timeout_sec, max_workers=max_workers or 0)
        self.timeout_sec = timeout_sec
        self.max_workers = max_workers
        shared_worker().start()

    def build(self, build_inputs: list[ms.builder.BuilderInput]) -> list[ms.builder.BuilderResult]:
        # TVM describes a candidate's arguments to the runner in their repacked shapes.
        inputs = [(each.mod, each.target) for each in build_inputs]
        return [
            ms.builder.BuilderResult(None, build.failure.message)
            if build.failure
            else ms.builder.BuilderResult(str(build.path), None)
            for build in build_all(inputs, self.timeout_sec, True, self.max_workers)
        ]
