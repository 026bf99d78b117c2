"""Records for MetaSchedule's databases."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tvm
from tvm.s_tir import meta_schedule as ms
from tvm.s_tir.schedule import Trace

from loopcast.errors import InputError, gist
from loopcast.files import make_folder
from loopcast.tensorize.intrinsics import named_in, register_intrinsics

# Stock TVM replays every record on opening a database, and cannot replay our intrinsics alone.
INTRINSIC_FOLDER = "intrinsics"
# What stock TVM stores for a failure, and never returns from a lookup.
_FAILED_SECONDS = 1e10
# The time of a choice that was not measured. Stock lookup returns it, behind any real time.
UNMEASURED_SECONDS = 1e9

# A trace, its arguments' description, and its time or None.
Record = tuple[Trace, Any, float | None]


def commit(
    database: ms.Database,
    module: tvm.IRModule,
    target: tvm.target.Target,
    records: Iterable[Record],
) -> None:
    workload = database.commit_workload(module)
    for trace, args_info, seconds in records:
        times = [seconds or _FAILED_SECONDS]
        database.commit_tuning_record(
            ms.database.TuningRecord(trace, workload, times, target, args_info)
        )


def _open(folder: Path) -> ms.Database:
    try:
        return ms.database.JSONDatabase(work_dir=str(folder))
    except (RuntimeError, ValueError) as error:
        raise InputError(f"Cannot add to the database in {folder}: {gist(error)}") from error


def file_records(
    out: Path, module: tvm.IRModule, target: tvm.target.Target, records: Iterable[Record]
) -> None:
    """Each goes to the folder's own database, or if it names an intrinsic of ours to the second."""
    kinds: tuple[list[Record], list[Record]] = ([], [])
    for record in records:
        kinds[bool(named_in(record[0].as_json()[0]))].append(record)
    commit(_open(out), module, target, kinds[False])
    second = out / INTRINSIC_FOLDER
    if second.exists():
        register_intrinsics()
    if kinds[True] or second.exists():
        make_folder(second)
        commit(_open(second), module, target, kinds[True])
