"""Records for MetaSchedule's databases."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import tvm
import tvm_ffi
from tvm.s_tir import meta_schedule as ms
from tvm.s_tir.schedule import Trace

from loopcast.errors import TVM_ERRORS, InputError, gist
from loopcast.files import make_folder, read_text, replacing
from loopcast.lowering.marks import unmarked
from loopcast.tensorize.intrinsics import named_in, register_intrinsics

# Stock TVM replays every record on opening a database, and cannot replay our intrinsics alone.
INTRINSIC_FOLDER = "intrinsics"
_FILES = ("database_workload.json", "database_tuning_record.json")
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
        raise InputError(f"Cannot open the database in {folder}: {gist(error)}") from error


def file_records(
    out: Path, module: tvm.IRModule, target: tvm.target.Target, records: Iterable[Record]
) -> None:
    """Each goes to the folder's own database, or if it names an intrinsic of ours to the second."""
    module = unmarked(module)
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


def read_records(out: Path) -> list[ms.database.TuningRecord]:
    """Of both databases. Unlike stock TVM, it does not make one where there is none."""
    records = []
    for folder in (out, out / INTRINSIC_FOLDER):
        if (folder / _FILES[0]).exists():
            if folder != out:
                register_intrinsics()
            records += _open(folder).get_all_tuning_records()
    return records


def read_workloads(out: Path) -> list[tvm.IRModule]:
    """Those with no record too."""
    paths = [folder / _FILES[0] for folder in (out, out / INTRINSIC_FOLDER)]
    lines = [line for path in paths if path.exists() for line in read_text(path).splitlines()]
    try:
        return [ms.database.Workload.from_json(json.loads(line)).mod for line in lines if line]
    except TVM_ERRORS as error:
        raise InputError(f"Cannot open the database in {out}: {gist(error)}") from error


def suits(record: ms.database.TuningRecord, target: tvm.target.Target) -> bool:
    """Whether it ran, or was chosen, for this kind of device and number of threads."""
    keys = ("kind", "mcpu", "mattr", "arch", "num-cores")
    own, wanted = (json.loads(str(each or "{}")) for each in (record.target, target))
    has_run = any(float(seconds) < _FAILED_SECONDS for seconds in record.run_secs or ())
    return has_run and all(own.get(key) == wanted.get(key) for key in keys)


def record_seconds(record: ms.database.TuningRecord) -> float:
    return sum(map(float, record.run_secs)) / len(record.run_secs)


def fastest_record(
    out: Path, module: tvm.IRModule, target: tvm.target.Target
) -> ms.database.TuningRecord | None:
    suitable = (each for each in read_records(out) if suits(each, target))
    own = [each for each in suitable if tvm_ffi.structural_equal(each.workload.mod, module)]
    return min(own, key=record_seconds, default=None)


def _rewrite(folder: Path, records: Sequence[ms.database.TuningRecord]) -> None:
    with tempfile.TemporaryDirectory(prefix="loopcast-") as scratch:
        database = _open(Path(scratch))
        for each in records:
            workload = database.commit_workload(each.workload.mod)
            parts = each.trace, workload, each.run_secs, each.target, each.args_info
            database.commit_tuning_record(ms.database.TuningRecord(*parts))
        with replacing(folder / _FILES[0]) as first, replacing(folder / _FILES[1]) as second:
            shutil.copy(Path(scratch, _FILES[0]), first)
            shutil.copy(Path(scratch, _FILES[1]), second)


def replace_records(
    out: Path,
    target: tvm.target.Target,
    kept: Sequence[ms.database.TuningRecord],
    choices: Sequence[tuple[tvm.IRModule, Record | None]],
) -> None:
    """Each module gets just its one record for the target. The rest of `kept` is written back."""
    modules = {tvm_ffi.StructuralKey(unmarked(module)) for module, _ in choices}
    records = [
        each
        for each in kept
        if not (suits(each, target) and tvm_ffi.StructuralKey(each.workload.mod) in modules)
    ]
    for module, record in choices:
        if record:
            trace, args_info, seconds = record
            workload = ms.database.Workload(unmarked(module))
            records.append(ms.database.TuningRecord(trace, workload, [seconds], target, args_info))
    are_ours = [bool(named_in(each.trace.as_json()[0])) for each in records]
    for folder, takes_ours in ((out, False), (out / INTRINSIC_FOLDER, True)):
        own = [each for each, ours in zip(records, are_ours, strict=True) if ours == takes_ours]
        if own or folder.exists():
            _rewrite(folder, own)
