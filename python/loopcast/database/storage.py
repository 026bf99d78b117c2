"""Reads what can be read of a database, and writes one that stock TVM opens."""

import itertools
import json
import math
from collections.abc import Sequence
from pathlib import Path

from loopcast.base.errors import DataError, data_errors, gist
from loopcast.base.files import copy_file, write_text
from loopcast.base.lines import find_file, read_lines
from loopcast.base.progress import Progress
from loopcast.database.contents import Database, Fault, Record, Stored
from loopcast.database.old_modules import is_current, load_module
from loopcast.database.traces import upgraded
from loopcast.formats.modules import as_main, json_text

WORKLOADS, RECORDS = "database_workload.json", "database_tuning_record.json"
# Stock TVM replays every record on opening a database, and cannot replay our intrinsics alone.
INTRINSIC_FOLDER = "intrinsics"


def _why(error: DataError) -> str:
    is_bad_json = isinstance(error.__cause__, json.JSONDecodeError)
    return "it is cut off or damaged" if is_bad_json else gist(error)


def _read_workloads(path: Path | None, database: Database) -> list[Stored | None]:
    workloads: list[Stored | None] = []
    for number, line in read_lines(path) if path else ():
        try:
            with data_errors():
                module, is_old = load_module(line)[0], not is_current(line)
                stored = Stored(as_main(module, "it")) if is_old else Stored(module, line.strip())
                workloads.append(database.admit(stored))
                database.old_lines += is_old
        except DataError as error:
            workloads.append(None)
            database.faults.append(Fault(f"{path}, line {number}", f"no workload: {_why(error)}"))
    return workloads


def _parse_record(line: str, workloads: Sequence[Stored | None], place: str) -> Record:
    match json.loads(line):
        case [int(number), [[list(), list()] as steps, list() | None as times, target, arguments]]:
            pass
        case _:
            raise ValueError("it does not have a record's parts")
    if not (workload := workloads[number] if 0 <= number < len(workloads) else None):
        raise ValueError(f"its workload, number {number}, is missing")
    if not all(0 <= each < math.inf for each in times or ()):
        raise ValueError(f"its times are {times}")
    return Record(workload, upgraded(steps), times, target and dict(target), arguments, place)


def database_files(folder: Path) -> list[Path]:
    parts = itertools.product((folder, folder / INTRINSIC_FOLDER), (WORKLOADS, RECORDS))
    return [*filter(None, itertools.starmap(find_file, parts))]


def read_database(folder: Path) -> Database:
    """Reads a folder's database, with that in `intrinsics`. It is empty if there is none."""
    database = Database()
    for part in (folder, folder / INTRINSIC_FOLDER):
        workloads = _read_workloads(find_file(part, WORKLOADS), database)
        path = find_file(part, RECORDS)
        for number, line in read_lines(path) if path else ():
            place = f"{path}, line {number}"
            try:
                with data_errors():
                    database.records.append(_parse_record(line, workloads, place))
            except DataError as error:
                database.faults.append(Fault(place, f"no record: {_why(error)}"))
    return database


def _write_part(folder: Path, database: Database, records: Sequence[Record]) -> None:
    """Writes both files so that a kill never leaves a record under the wrong workload number."""
    lines = "".join(f"{each.line}\n" for each in database.workloads.values())
    path = folder / WORKLOADS
    earlier = path.read_bytes() if path.exists() else None
    if earlier != lines.encode():
        if not lines.encode().startswith(earlier or b""):
            write_text(folder / RECORDS, "")
        write_text(path, lines)
    numbers = {identity: number for number, identity in enumerate(database.workloads)}
    rows = (
        [numbers[r.workload.identity], [r.steps, r.times, r.target, r.arguments]] for r in records
    )
    write_text(folder / RECORDS, "".join(f"{json_text(row)}\n" for row in rows))


def write_database(folder: Path, database: Database) -> None:
    """Records that name an intrinsic or a plan of ours go to the second database."""
    parts: tuple[list[Record], list[Record]] = ([], [])
    for record in database.records:
        parts[record.needs_loopcast].append(record)
    if parts[1] or (folder / INTRINSIC_FOLDER).exists():
        _write_part(folder / INTRINSIC_FOLDER, database, parts[1])
    _write_part(folder, database, parts[0])


def take_over(folder: Path, progress: Progress) -> Database:
    """Reads a folder's database in order to write it again. One that will lose lines is copied."""
    database = read_database(folder)
    renamed = [path for path in database_files(folder) if path.name not in (WORKLOADS, RECORDS)]
    if database.faults or database.old_lines or renamed:
        names = (folder / f"database-as-found-{number}" for number in itertools.count(1))
        copy = next(each for each in names if not each.exists())
        for path in database_files(folder):
            copy_file(path, copy / path.relative_to(folder))
        for fault in database.faults[:5]:
            progress.line(f"Left out {fault}.")
        progress.line(f"The database was damaged, old or compressed. A copy of it is in {copy}.")
        write_database(folder, database)
        for path in renamed:
            path.unlink()
    return database
