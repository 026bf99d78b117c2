"""Measurements in Parquet. Rows hold programs as TVM does, so they outlive any feature schema."""

import dataclasses
import functools
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from loopcast.base.errors import DataError, InputError, data_errors, gist
from loopcast.base.files import replacing

if TYPE_CHECKING:  # It imports TVM, which merging does without.
    from loopcast.formats.outcome import Outcome

FORMAT_VERSION = 1
_FORMAT_KEY = b"loopcast.measurements"
_ROW_GROUP = 2048
_TUNING_FILES = ("summary.json", "module.so", "kernel.cu", "database_*", "intrinsics/*")

# The hardware of a log that was imported with no device. Such rows are not trained on or scored.
UNKNOWN_HARDWARE = json.dumps({"name": "unknown"})
# In the name of a device that makes its times up, as the tests' driver does.
SIMULATED = "(simulated)"
_REHEARSAL = "LOOPCAST_REHEARSAL"


def refuse_simulated(devices: Iterable[str], path: Path) -> None:
    """Made-up times, and what is learned from them, go only into a folder that is set aside."""
    folder = os.environ.get(_REHEARSAL)
    is_aside = folder and path.resolve().is_relative_to(Path(folder).resolve())
    if not is_aside and any(SIMULATED in each for each in devices):
        raise InputError(
            f"These times are a simulated device's, and no measurements, so {path} is not "
            f"written. To rehearse, write into a scratch folder, and name that in {_REHEARSAL}."
        )


@functools.lru_cache(maxsize=256)
def _without(description: str, *keys: str) -> str:
    return json.dumps(json.loads(description) | dict.fromkeys(keys), sort_keys=True)


def comparable_target(target: dict[str, Any]) -> dict[str, Any]:
    """A limit on shared memory bounds the search, and changes no program's time."""
    key = "max_shared_memory_per_block"
    return {**target, key: 48 * 1024} if key in target else target


@functools.lru_cache
def _target_key(target: str) -> str:
    return _without(json.dumps(comparable_target(json.loads(target))), "num-cores")


@dataclasses.dataclass(frozen=True)
class Measurement:
    """One row. docs/formats.md describes the columns."""

    workload: str
    workload_digest: str
    module: str
    trace: str
    origin: str
    seconds: float | None
    samples: list[float]
    failure: str | None
    failure_detail: str | None
    build_seconds: float | None
    threads: int
    target: str
    hardware: str
    versions: str
    nest: bytes | None = None
    mapping: str | None = None

    @property
    def device(self) -> tuple[str, str]:
        # These are readings, which may differ from run to run on one machine.
        return _without(self.hardware, "clock_hz", "calibration"), _target_key(self.target)

    @property
    def group(self) -> tuple[str, str, str, int]:
        """Times compare only within a group: one workload, on one device and thread count."""
        return self.workload_digest, *self.device, self.threads

    def with_outcome(self, outcome: "Outcome") -> "Measurement":
        times: dict[str, Any] = {"seconds": outcome.seconds, "samples": [*outcome.samples]}
        return dataclasses.replace(
            self, **times, failure=outcome.failure, failure_detail=outcome.detail
        )


# Thousands of rows repeat each of these, and a module takes tens of kilobytes.
_REPEATED = ["module"]
_TYPES = {
    "module": pa.dictionary(pa.int32(), pa.string()),
    "seconds": pa.float64(),
    "samples": pa.list_(pa.float32()),
    "build_seconds": pa.float32(),
    "threads": pa.int32(),
    "nest": pa.binary(),
}
_SCHEMA = pa.schema(
    [
        (field.name, _TYPES.get(field.name, pa.string()))
        for field in dataclasses.fields(Measurement)
    ],
    metadata={_FORMAT_KEY: str(FORMAT_VERSION)},
)


def write_measurements(path: Path, rows: Iterable[Measurement]) -> None:
    """Holds one row group in memory at a time."""
    rows = iter(rows)
    with (
        replacing(path) as partial,
        pq.ParquetWriter(partial, _SCHEMA, compression="zstd", compression_level=9) as writer,
    ):
        while group := list(itertools.islice(rows, _ROW_GROUP)):
            refuse_simulated((row.hardware for row in group if row.seconds), path)
            columns = {name: [getattr(row, name) for row in group] for name in _SCHEMA.names}
            modules: dict[str, int] = {}
            indices = [modules.setdefault(text, len(modules)) for text in columns["module"]]
            columns["module"] = pa.DictionaryArray.from_arrays(
                pa.array(indices, pa.int32()), [*modules]
            )
            writer.write_table(pa.Table.from_pydict(columns, _SCHEMA))


def _to_list(column: pa.Array, texts: dict[str, str]) -> list[Any]:
    """As a list in which equal texts are one object, which saves memory."""
    if not pa.types.is_dictionary(column.type):
        return column.to_pylist()
    distinct = [texts.setdefault(text, text) for text in column.dictionary.to_pylist()]
    return [distinct[index] for index in column.indices.to_pylist()]


def read_file(path: Path) -> Iterator[Measurement]:
    try:
        with pq.ParquetFile(path, read_dictionary=_REPEATED) as file:
            version = (file.schema_arrow.metadata or {}).get(_FORMAT_KEY)
            if version is None:
                raise InputError(f"{path} is not a file of loopcast measurements.")
            if version != str(FORMAT_VERSION).encode():
                raise InputError(f"{path} has format {version.decode()}. Upgrade loopcast.")
            texts: dict[str, str] = {}
            columns = [name for name in _SCHEMA.names if name in file.schema_arrow.names]
            for batch in file.iter_batches(_ROW_GROUP, columns=columns):
                with data_errors():  # A column may be missing, or of another type.
                    values = zip(*(_to_list(batch[name], texts) for name in columns), strict=True)
                    rows = [Measurement(**dict(zip(columns, row, strict=True))) for row in values]
                yield from rows
    except (OSError, pa.ArrowException, DataError) as error:
        raise InputError(f"Cannot read {path}: {gist(error)}") from error


def input_files(sources: Iterable[Path]) -> Iterator[Path]:
    """What no output may replace: the files named, and a folder's measurements and results."""
    for source in sources:
        if not source.is_dir():
            yield source
        for pattern in ("*.parquet", *_TUNING_FILES) if source.is_dir() else ():
            yield from source.glob(pattern)


def stream_measurements(sources: Iterable[Path]) -> Iterator[Measurement]:
    """Reads files, and the Parquet files in folders."""
    for source in sources:
        for path in sorted(source.glob("*.parquet")) if source.is_dir() else [source]:
            yield from read_file(path)


def read_measurements(sources: Iterable[Path]) -> list[Measurement]:
    """Without duplicates: the first row of a schedule stays, unless it failed and a later ran."""
    rows: dict[object, Measurement] = {}
    for row in stream_measurements(sources):
        key = (row.group, row.trace)
        if key not in rows or (rows[key].failure and not row.failure):
            rows[key] = row
    return list(rows.values())


def append_measurements(path: Path, rows: Sequence[Measurement]) -> None:
    write_measurements(path, itertools.chain(read_file(path) if path.exists() else (), rows))


def merge(sources: Sequence[Path], out: Path) -> int:
    """Writes one file, which keeps whatever it already held. Gives its number of rows."""
    if out.is_dir():
        raise InputError(f"{out} is a folder. Name the Parquet file to merge into.")
    rows = read_measurements([out, *sources] if out.exists() else sources)
    if not rows:
        raise InputError(f"No measurements in {', '.join(map(str, sources))}.")
    write_measurements(out, sorted(rows, key=lambda row: (row.workload, row.threads)))
    return len(rows)
