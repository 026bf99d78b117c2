"""Checks each record against its workload, by replaying it."""

import dataclasses
import functools
import importlib
import json
import sys
from typing import Any

import tvm
from tvm.s_tir import meta_schedule as ms

from loopcast.base.errors import DataError, data_errors, gist
from loopcast.base.progress import Progress
from loopcast.database.contents import Database, Fault, Record, Stored
from loopcast.database.traces import changed_decision
from loopcast.formats.modules import json_text
from loopcast.lowering.schedules import apply_steps
from loopcast.workloads.workload import name_of

# Importing them takes a minute.
_STOCK_INTRINSICS = "tvm.s_tir.tensor_intrin"


def _is_accepted(settings: dict[str, Any]) -> bool:
    try:
        with data_errors():
            # With no `arch`, TVM would start CUDA to find one.
            tvm.target.Target(
                {"arch": "sm_80"} | settings if settings["kind"] == "cuda" else settings
            )
    except DataError:
        return False
    return True


@functools.cache
def _current_target(text: str) -> dict[str, Any] | None:
    """The target without settings that TVM has since dropped; None if it dropped the kind."""
    settings = json.loads(text)
    if isinstance(settings.get("host"), dict):
        settings["host"] = _current_target(json.dumps(settings["host"]))
    if _is_accepted(settings):
        return settings
    kind = {"kind": settings.get("kind")}
    kept = {key: value for key, value in settings.items() if _is_accepted(kind | {key: value})}
    return kept if kept and _is_accepted(kept) else None


def _arguments(module: tvm.IRModule, is_packed: bool) -> Any:
    described = ms.arg_info.ArgInfo.from_entry_func(module, is_packed)
    return json.loads(json_text([each.as_json() for each in described]))


def _mismatch(record: Record, workload: Stored) -> str | None:
    """Why the record cannot belong to this workload, or None if it can."""
    try:
        with data_errors():
            is_plain = not record.arguments or record.arguments == _arguments(
                workload.module, False
            )
            if not is_plain and "layout_free_buffers" not in _attributes(workload.module):
                return "its arguments are not its workload's"
            schedule = apply_steps(workload.module, record.steps)
            if change := changed_decision(schedule, record.steps):
                return f"a decision does not fit its workload ({change})"
            if not is_plain and record.arguments != _arguments(schedule.mod, True):
                return "its arguments are not its workload's"
    except DataError as error:
        if "is not registered" in str(error) and _STOCK_INTRINSICS not in sys.modules:
            importlib.import_module(_STOCK_INTRINSICS)
            return _mismatch(record, workload)
        return f"TVM cannot replay it ({gist(error)[-160:]})"
    return None


def _attributes(module: tvm.IRModule) -> list[str]:
    return [key for function in module.functions.values() for key in function.attrs.keys()]  # noqa: SIM118


def checked(database: Database, progress: Progress) -> tuple[Database, list[Fault]]:
    """Returns the database with bad records moved to its faults, and the misfiled records.

    Joining files, or two writers, leaves records under the wrong number. Such a record moves if
    just one other workload fits it.
    """
    sound = dataclasses.replace(database, records=[], faults=[*database.faults])
    moved = []
    for done, record in enumerate(database.records):
        progress.stage("Replaying records", done, len(database.records))
        target = record.target and _current_target(json.dumps(record.target))
        if record.target and not target:
            sound.faults.append(Fault(record.place, f"TVM has no target like {record.target}"))
            continue
        workload = record.workload
        if reason := _mismatch(record, workload):
            others = [each for each in database.workloads.values() if each is not workload]
            fitting = [each for each in others if not _mismatch(record, each)]
            if len(fitting) != 1:
                sound.faults.append(Fault(record.place, reason))
                continue
            workload = fitting[0]
            moved.append(Fault(record.place, f"{reason}; it belongs to {name_of(workload.module)}"))
        sound.records.append(dataclasses.replace(record, workload=workload, target=target))
    return sound, moved
