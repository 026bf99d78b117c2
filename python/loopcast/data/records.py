"""Between schedules and rows of measurements."""

import contextlib
import functools
import json
from typing import Any

import tvm
from tvm.s_tir import Schedule
from tvm.s_tir.schedule import Trace

from loopcast.data.table import Measurement
from loopcast.measure.outcome import Outcome
from loopcast.native import library
from loopcast.tensorize.intrinsics import register_named
from loopcast.versions import PINNED, VERSION
from loopcast.workloads.workload import Workload


def _plain(value: Any) -> Any:
    return value.value if isinstance(value, tvm.tirx.IntImm | tvm.tirx.FloatImm) else list(value)


def json_text(value: Any) -> str:
    """Of what TVM's `as_json` gives."""
    return json.dumps(value, default=_plain, separators=(",", ":"))


def trace_text(schedule: Schedule) -> str:
    """The whole trace, post-processing included, so that replaying it needs no search space."""
    return json_text(schedule.trace.as_json())


_load_module = functools.lru_cache(maxsize=8)(tvm.ir.load_json)


def apply_steps(module: tvm.IRModule, steps: Any, checks: bool = True) -> Schedule:
    """`steps` is a trace in JSON form. TVM's checks that each is legal take most of the time."""
    schedule = Schedule(module, debug_mask=0, enable_check=checks)
    register_named(steps[0])
    Trace.apply_json_to_schedule(steps, schedule)
    return schedule


def replay(module: str, trace: str) -> Schedule:
    return apply_steps(_load_module(module), json.loads(trace), checks=False)


def packed_nest(schedule: Schedule) -> bytes:
    return bytes(library.pack_nest(schedule))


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
