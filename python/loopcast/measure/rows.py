"""A measurement as a row of the Parquet table."""

import contextlib
import json
from typing import Any

import tvm
from tvm.s_tir import Schedule

from loopcast.base.versions import PINNED, VERSION
from loopcast.formats.measurements import Measurement
from loopcast.formats.outcome import Outcome
from loopcast.lowering.schedules import packed_nest, trace_text
from loopcast.workloads.workload import Workload


def make_row(
    workload: Workload,
    schedule: Schedule | None,
    origin: str,
    outcome: Outcome,
    target: tvm.target.Target,
    threads: int,
    hardware: dict[str, Any],
    build_seconds: float | None = None,
    mapping: dict[str, Any] | None = None,
) -> Measurement:
    """With no schedule, the row only tells its group."""
    nest = None
    with contextlib.suppress(ValueError):  # A program past the limits of the analysis.
        nest = schedule and packed_nest(schedule)
    llvm = int(tvm.target.codegen.llvm_version_major())
    return Measurement(
        workload=workload.name,
        workload_digest=workload.digest,
        module=workload.serialized,
        trace=trace_text(schedule) if schedule else "",
        origin=origin,
        seconds=outcome.seconds,
        samples=list(outcome.samples),
        failure=outcome.failure,
        failure_detail=outcome.detail,
        build_seconds=build_seconds,
        threads=threads,
        target=str(target),
        hardware=json.dumps(hardware),
        versions=json.dumps({"loopcast": VERSION, **PINNED, "llvm": llvm}),
        nest=nest,
        mapping=json.dumps(mapping) if mapping else None,
    )
