"""Streams a log into a Parquet file, and keeps count of what it leaves out."""

import collections
import hashlib
import itertools
import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from loopcast.base.errors import DataError, InputError, data_errors, gist
from loopcast.base.files import refuse_overwriting
from loopcast.base.lines import find_file, plain_name, read_lines
from loopcast.base.progress import Progress
from loopcast.base.versions import PINNED, VERSION
from loopcast.formats.measurements import (
    UNKNOWN_HARDWARE,
    Measurement,
    read_file,
    write_measurements,
)
from loopcast.importing import ansor, metaschedule
from loopcast.importing.logs import FAILED, Dropped, Record
from loopcast.targets.devices import Device, describe_device
from loopcast.targets.hardware import usable_cores

Parser = Callable[[Any], Record]

# Records that are replayed at a time, which bounds the memory.
_BATCH = 256
_REPEATED = "it repeats an earlier schedule"


def _find_logs(source: Path, workloads: Path | None) -> tuple[str, Parser, list[Path]]:
    """The log's kind, its parser and its files."""
    if not source.exists():
        raise InputError(f"There is no {source}.")
    folder = source if source.is_dir() else source.parent
    files = sorted(source.iterdir()) if source.is_dir() else [source]
    has_table = workloads is not None and not plain_name(workloads).endswith(".json")
    logs = [path for path in files if "tuning_record" in plain_name(path) and not has_table]
    if logs or (workloads and not has_table):
        if len(logs) > 1:
            raise InputError(f"{source} holds {', '.join(log.name for log in logs)}. Name one.")
        (log,) = logs or [source]
        name = plain_name(log).replace("tuning_record", "workload")
        if not (partner := workloads or find_file(folder, name)):
            raise InputError(f"{folder} must hold one {name}, plain or compressed; it has none.")
        return "metaschedule", metaschedule.Database(partner).parse, [log]
    if source.is_dir():
        files = [path for path in files if plain_name(path).endswith((".json", ".log"))]
    if not files or not (workloads or (folder / "workloads.tsv").exists()):
        raise InputError(
            f"{source} is no MetaSchedule database, which has a database_tuning_record.json. "
            "For an Ansor log, give its table of workloads with --workloads."
        )
    return "ansor", ansor.Log(workloads or folder / "workloads.tsv").parse, files


class _Import:
    def __init__(self, origin: str, parse: Parser, hardware: dict[str, Any] | None) -> None:
        self.kept: collections.Counter[str] = collections.Counter()
        self.dropped: dict[str, dict[str, Any]] = {}
        self._origin, self._parse, self._device = origin, parse, hardware
        self._hardware = json.dumps(hardware) if hardware else UNKNOWN_HARDWARE
        self._seen: set[bytes] = set()

    def is_new(self, row: Measurement) -> bool:
        key = hashlib.blake2b(f"{row.group}{row.trace}".encode(), digest_size=12).digest()
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _drop(self, place: str, cause: Dropped) -> None:
        first = f"{place}: {cause.detail}" if cause.detail else place
        self.dropped.setdefault(cause.reason, {"records": 0, "first": first})["records"] += 1

    def _row(self, record: Record) -> Measurement:
        is_gpu = record.target["kind"] not in ("llvm", "c")
        if self._device and is_gpu != (self._device.get("kind") == "gpu"):
            raise Dropped("its target does not fit the device", record.target["kind"])
        maker = {"cuda": "sm_", "rocm": "gfx"}.get(record.target["kind"], "")
        if self._device and is_gpu and not self._device["arch"].startswith(maker):
            raise Dropped("its target does not fit the device", record.target["kind"])
        return Measurement(
            workload=record.workload.name,
            workload_digest=record.workload.digest,
            module=record.workload.serialized,
            trace=record.trace,
            origin=self._origin,
            seconds=record.seconds,
            samples=record.samples,
            failure=None,
            failure_detail=None,
            build_seconds=None,
            threads=0 if is_gpu else max(int(record.target.get("num-cores", 1)), 1),
            target=json.dumps(record.target),
            hardware=self._hardware,
            versions=json.dumps({"loopcast": VERSION, **PINNED, "measured_with": record.version}),
        )

    def _parsed(self, path: Path) -> Iterator[tuple[str, Record, Measurement]]:
        for number, line in read_lines(path):
            place = f"{path.name}, line {number}"
            try:
                with data_errors():
                    if not line:
                        raise Dropped("the rest of the file is cut off or damaged")
                    record = self._parse(json.loads(line))
                    row = self._row(record)
                    if not self.is_new(row):
                        raise Dropped(_REPEATED)
            except Dropped as cause:
                self._drop(place, cause)
            except DataError as error:
                self._drop(place, Dropped(f"it is no {self._origin} record", gist(error)))
            else:
                yield place, record, row

    def rows(self, path: Path, progress: Progress) -> Iterator[Measurement]:
        parsed = self._parsed(path)
        with ThreadPoolExecutor(usable_cores()) as pool:  # TVM replays without the GIL.
            while batch := list(itertools.islice(parsed, _BATCH)):
                nests = [pool.submit(record.make_nest) for _, record, _ in batch]
                for (place, _, row), nest in zip(batch, nests, strict=True):
                    try:
                        yield Measurement(**{**vars(row), "nest": nest.result()})
                        self.kept[row.workload_digest] += 1
                    except Dropped as cause:
                        self._drop(place, cause)
                progress.stage(f"Importing {path.name}", self.kept.total(), None)


def import_log(
    source: Path, out: Path, device: Device, workloads: Path | None, progress: Progress
) -> dict[str, Any]:
    """`out` keeps whatever it already held."""
    if out.is_dir():
        raise InputError(f"{out} is a folder. Name the Parquet file to write.")
    hardware = describe_device(device)
    origin, parse, files = _find_logs(source, workloads)
    refuse_overwriting([out], [*files, workloads, device])
    run = _Import(origin, parse, hardware)

    def rows() -> Iterator[Measurement]:
        has_earlier = False
        for earlier in read_file(out) if out.exists() else ():
            has_earlier = run.is_new(earlier) or has_earlier
            yield earlier
        for path in files:
            yield from run.rows(path, progress)
        is_known = has_earlier and _REPEATED in run.dropped
        if not (run.kept or is_known or FAILED in run.dropped):
            causes = [f"{reason} ({each['first']})" for reason, each in run.dropped.items()]
            raise InputError(
                f"No record of {source} can be imported: {'; '.join(causes) or 'it has none'}."
            )

    write_measurements(out, rows())
    return {
        "format": origin,
        "device": hardware and hardware["name"],
        "kept": run.kept.total(),
        "workloads": len(run.kept),
        "dropped": run.dropped,
    }
