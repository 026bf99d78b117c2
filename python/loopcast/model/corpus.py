"""Measurements as the graphs that the C model takes."""

import collections
import dataclasses
import functools
import hashlib
import itertools
import json
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import tvm
from tvm.target import Target

from loopcast.base.errors import DataError, InputError, data_errors, gist
from loopcast.base.native import library
from loopcast.base.progress import Progress
from loopcast.formats.measurements import UNKNOWN_HARDWARE, Measurement, stream_measurements
from loopcast.lowering.schedules import packed_nest, replay
from loopcast.targets.devices import CALIBRATION, Description
from loopcast.targets.hardware import usable_cores

# Rows that are read and encoded at a time, which bounds the memory.
_BATCH = 2048


@dataclasses.dataclass(frozen=True, eq=False)
class Group:
    """Programs whose times compare: one workload's, on one device, calibration and thread count.

    `split_hash`, from 0 to 1, decides whether the workload is held out. `numbers` are the programs'
    indices in the corpus, and `seconds` their times: NaN for a run that timed out.
    """

    workload: str
    device: str
    threads: int
    origin: str
    split_hash: float
    numbers: np.ndarray
    seconds: np.ndarray

    @property
    def operator(self) -> str:
        return self.workload.partition(":")[0]

    def subset(self, positions: np.ndarray) -> "Group":
        numbers, seconds = self.numbers[positions], self.seconds[positions]
        return dataclasses.replace(self, numbers=numbers, seconds=seconds)

    def timed(self) -> "Group":
        return self.subset(~np.isnan(self.seconds))


def split_hash_of(module: str) -> float:
    """Hashes the main block's extents to a number from 0 to 1.

    Workloads that differ only in name or epilogue so fall on the same side of a split.
    """
    loaded = tvm.ir.load_json(module)
    anchor = tvm.s_tir.analysis.find_anchor_sblock(loaded)
    if anchor:
        sizes = [axis.dom.extent for axis in anchor.iter_vars]
    else:
        parameters = [each for function in loaded.functions.values() for each in function.params]
        sizes = [size for each in parameters for size in getattr(each.ty, "shape", ())]
    key = [size.value if isinstance(size, tvm.tirx.IntImm) else 0 for size in sizes]
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:4], "big") / 2**32


def _key_of(row: Measurement) -> object:
    """Rows with another calibration are from another run, and are encoded with their own costs."""
    return row.group, _costs_in(row.hardware)


@functools.lru_cache
def _costs_in(hardware: str) -> str:
    return json.dumps(json.loads(hardware).get(CALIBRATION), sort_keys=True)


def _replayed_nest(row: Measurement) -> bytes:
    try:
        with data_errors():
            return packed_nest(replay(row.module, row.trace))
    except DataError as error:
        raise InputError(f"Cannot replay a row of {row.workload}: {gist(error)}") from error


class Corpus:
    """Measured programs, encoded as graphs in C memory and grouped for ranking.

    `device`, if given, replaces every row's own. The ablation of device features uses that.
    """

    def __init__(self, device: Description | None = None) -> None:
        self.handle = library.create_corpus()
        self.is_gpu = False
        self.unknown_rows = 0
        self._device = device
        self._first_rows: dict[object, Measurement] = {}
        # For each group, by the hash of a trace: its program's number and time.
        self._members: dict[object, dict[int, tuple[int, float]]] = collections.defaultdict(dict)
        weakref.finalize(self, library.destroy_corpus, self.handle)

    def _load(self, rows: Sequence[Measurement], nests: Sequence[bytes]) -> list[int]:
        first = rows[0]
        hardware = self._device or json.loads(first.hardware)
        is_gpu = hardware.get("kind") == "gpu"
        if self._members and is_gpu != self.is_gpu:
            raise InputError("The data has both CPU and GPU measurements. A model takes one kind.")
        self.is_gpu = is_gpu
        # A program may have been timed on another number of threads than it was scheduled for.
        target = (
            None if is_gpu else Target({**json.loads(first.target), "num-cores": first.threads})
        )
        times = [row.seconds for row in rows]
        try:
            added = library.add_programs(
                self.handle, target, hardware, nests, times, usable_cores()
            )
        except ValueError as error:
            raise InputError(f"Cannot use the rows of {first.workload}: {error}") from None
        return added.numpy()[0].tolist()

    def _add_group(
        self, key: object, rows: list[Measurement], replayed: dict[object, bytes]
    ) -> None:
        def replay_once(row: Measurement) -> bytes:
            if (row.module, row.trace) not in replayed:
                replayed[row.module, row.trace] = _replayed_nest(row)
            return replayed[row.module, row.trace]

        numbers = self._load(rows, [row.nest or replay_once(row) for row in rows])
        for row, number in zip(rows, numbers, strict=True):
            if number < 0 and row.nest:  # The cached nest is damaged, or from another version.
                (number,) = self._load([row], [replay_once(row)])
            known = self._members[key].get(hash(row.trace))
            if number >= 0 and (known is None or np.isnan(known[1])):
                self._members[key][hash(row.trace)] = (number, row.seconds or np.nan)
                self._first_rows.setdefault(key, row)

    def add(self, rows: Iterable[Measurement], progress: Progress | None = None) -> "Corpus":
        """Adds the rows that say something about run time: timed ones, and run timeouts."""
        usable = (row for row in rows if row.seconds or row.failure == "run_timeout")
        for done in itertools.count(0, _BATCH):
            groups = collections.defaultdict(list)
            for row in itertools.islice(usable, _BATCH):
                groups[_key_of(row)].append(row)
            if not groups:
                break
            replayed: dict[object, bytes] = {}
            for key, members in groups.items():
                if members[0].hardware == UNKNOWN_HARDWARE:
                    self.unknown_rows += len(members)
                else:
                    self._add_group(key, members, replayed)
            if progress:
                progress.stage("Reading measurements", done, None)
        return self

    def groups(self) -> list[Group]:
        hashes = {
            module: split_hash_of(module)
            for module in {row.module for row in self._first_rows.values()}
        }
        groups = []
        for key, row in self._first_rows.items():
            numbers, seconds = map(np.array, zip(*self._members[key].values(), strict=True))
            device = json.loads(row.hardware).get("name", "")
            split_hash = hashes[row.module]
            groups.append(
                Group(row.workload, device, row.threads, row.origin, split_hash, numbers, seconds)
            )
        return groups

    def numbered(self, rows: Iterable[Measurement]) -> Iterator[tuple[int, Measurement]]:
        """The given rows that the corpus holds, each with its program's index."""
        for row in rows:
            if found := self._members.get(_key_of(row), {}).get(hash(row.trace)):
                yield found[0], row


def load_corpus(sources: Sequence[str], progress: Progress) -> Corpus:
    corpus = Corpus().add(stream_measurements(map(Path, sources)), progress)
    advice = "Import them with --device into a new file."
    if corpus.unknown_rows:
        progress.line(f"Left out {corpus.unknown_rows} rows whose device is unknown. {advice}")
    if not corpus._first_rows:
        raise InputError(f"There are no usable measurements in {', '.join(sources)}.")
    return corpus
