"""Between schedules, their traces as text, and their nests."""

import functools
import json
from typing import Any

import tvm
from tvm.s_tir import Schedule
from tvm.s_tir import meta_schedule as ms
from tvm.s_tir.schedule import Trace

from loopcast.base.native import library
from loopcast.formats.modules import PLAN, json_text, parse_plan, plan_text, plan_text_in
from loopcast.lowering.algorithms.programs import Plan, written
from loopcast.tensorize.intrinsics import register_named


def trace_text(schedule: Schedule) -> str:
    """The whole trace, post-processing included, so that replaying it needs no search space."""
    return json_text(schedule.trace.as_json())


_load_module = functools.lru_cache(maxsize=8)(tvm.ir.load_json)


def planned(module: tvm.IRModule, plan: Plan) -> Schedule:
    """Its module is the algorithm's program, and its trace only names the plan."""
    schedule = Schedule(tvm.IRModule({"main": written(module["main"], plan)}), debug_mask=0)
    schedule.annotate(schedule.get_sblock("root", "main"), PLAN, plan_text(plan))
    return schedule


def apply_steps(module: tvm.IRModule, steps: Any, checks: bool = True) -> Schedule:
    """`steps` is a trace in JSON form. TVM's checks that each is legal take most of the time."""
    if text := plan_text_in(steps[0]):
        return planned(module, parse_plan(text))
    schedule = Schedule(module, debug_mask=0, enable_check=checks)
    register_named(steps[0])
    Trace.apply_json_to_schedule(steps, schedule)
    return schedule


def replay(module: str, trace: str) -> Schedule:
    return apply_steps(_load_module(module), json.loads(trace), checks=False)


def packed_nest(schedule: Schedule) -> bytes:
    return bytes(library.pack_nest(schedule))


def as_candidate(schedule: Schedule) -> ms.MeasureCandidate:
    return ms.MeasureCandidate(schedule, ms.arg_info.ArgInfo.from_entry_func(schedule.mod, True))
