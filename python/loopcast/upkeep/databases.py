"""`loopcast db`. Nothing here writes to a database that it reads."""

import collections
import hashlib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from loopcast.base.errors import InputError
from loopcast.base.files import writing_to
from loopcast.base.lines import find_file, plain_name
from loopcast.base.progress import Progress
from loopcast.base.settings import require_at_least
from loopcast.database.contents import UNMEASURED_SECONDS, Database, Record, target_key
from loopcast.database.storage import (
    INTRINSIC_FOLDER,
    RECORDS,
    database_files,
    read_database,
    write_database,
)
from loopcast.upkeep.record_checks import checked
from loopcast.workloads.workload import Workload, name_of

Report = dict[str, Any]

_LONGEST_NAME = 200


def _folder_of(source: Path) -> Path:
    folder = source.parent if source.is_file() and plain_name(source) == RECORDS else source
    if not find_file(folder, RECORDS):
        parts = " or ".join(str(each) for each in sorted(folder.glob("target-*")))
        advice = f" Name {parts}." if parts else ""
        raise InputError(f"{source} is no MetaSchedule database: it has no {RECORDS}.{advice}")
    return folder


def _by_task(records: Iterable[Record]) -> list[list[Record]]:
    """Groups the records by workload and target, the fastest first within each group."""
    tasks = collections.defaultdict(list)
    for record in records:
        tasks[record.task].append(record)
    return [sorted(own, key=lambda each: each.seconds) for own in tasks.values()]


def _distinct(ranked: Iterable[Record]) -> list[Record]:
    first: dict[str, Record] = {}
    for record in ranked:
        first.setdefault(record.schedule_text, record)
    return [*first.values()]


def _describe_task(records: list[Record]) -> Report:
    best, module = records[0], records[0].workload.module
    return {
        "workload": name_of(module),
        "digest": Workload("", module).digest,
        "target": target_key(best.target),
        "records": len(records),
        "failed": sum(each.has_failed for each in records),
        "best_seconds": best.seconds if best.seconds < UNMEASURED_SECONDS else None,
    }


def _report(database: Database) -> Report:
    return {
        "workloads": len(database.workloads),
        "records": len(database.records),
        "old_workloads": database.old_lines,
        "faults": [each._asdict() for each in database.faults],
    }


def list_tasks(source: Path) -> Report:
    database = read_database(_folder_of(source))
    return _report(database) | {"tasks": [*map(_describe_task, _by_task(database.records))]}


def _sound(sources: Sequence[Path], progress: Progress) -> tuple[list[Record], Report]:
    whole, misfiled = Database(), []
    for folder in [*map(_folder_of, sources)]:
        database, moved = checked(read_database(folder), progress)
        whole.workloads |= database.workloads
        whole.records += database.records
        whole.faults += database.faults
        whole.old_lines += database.old_lines
        misfiled += moved
    return whole.records, _report(whole) | {"misfiled": [each._asdict() for each in misfiled]}


def check(source: Path, progress: Progress) -> Report:
    report = _sound([source], progress)[1]
    return report | {"sound": not any(map(report.get, ("faults", "misfiled", "old_workloads")))}


def _require_unused(out: Path) -> None:
    if any(map(database_files, [out, *out.glob("target-*")])):
        raise InputError(f"{out} holds a database, and none is ever changed. Name a new folder.")
    if out.resolve().name == INTRINSIC_FOLDER:
        raise InputError(f"{out} would be read as part of a database beside it. Name it otherwise.")


def _write(out: Path, parts: dict[Path, list[Record]], report: Report) -> Report:
    if report["faults"] and not report["records"]:
        first = report["faults"][0]
        raise InputError(f"No record can be saved. The first: {first['place']}: {first['reason']}.")
    with writing_to(out):
        _require_unused(out)
        for folder, records in parts.items():
            write_database(folder, Database.of(records))
    return report | {"written": {str(folder): len(own) for folder, own in parts.items()}}


def repair(source: Path, out: Path, progress: Progress) -> Report:
    """Copies the sound records. Reading upgrades old ones, so `db upgrade` is this too."""
    _require_unused(out)
    records, report = _sound([source], progress)
    return _write(out, {out: records}, report)


def prune(source: Path, out: Path, keep: int, progress: Progress) -> Report:
    require_at_least(1, keep=keep)
    _require_unused(out)
    records, report = _sound([source], progress)
    # Stock TVM sees only those without our intrinsics, and must still find its best.
    tasks = [
        own
        for part in (False, True)
        for own in _by_task(r for r in records if not r.has_failed and r.needs_loopcast == part)
    ]
    return _write(out, {out: [each for own in tasks for each in _distinct(own)[:keep]]}, report)


def _folder_name(target: dict[str, Any] | None) -> str:
    name = re.sub(r"[^\w.+]+", "-", target_key(target) or "none")
    if len(name) > _LONGEST_NAME:
        name = f"{name[:_LONGEST_NAME]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return f"target-{name}"


def merge(sources: Sequence[Path], out: Path, progress: Progress) -> Report:
    """Stock lookup ignores the target, so each of several gets a database of its own."""
    _require_unused(out)
    records, report = _sound(sources, progress)
    targets: dict[Path, list[Record]] = collections.defaultdict(list)
    for own in _by_task(records):
        targets[out / _folder_name(own[0].target)] += _distinct(own)
    whole = [each for own in targets.values() for each in own]
    return _write(out, targets if len(targets) > 1 else {out: whole}, report)
