"""Reads a MetaSchedule JSON database, of any version from 0.9 on."""

import functools
import json
from pathlib import Path
from typing import Any

from loopcast.base.errors import DataError, data_errors, gist
from loopcast.base.lines import read_lines
from loopcast.database.old_modules import load_module
from loopcast.database.traces import changed_decision, upgraded
from loopcast.importing.logs import Dropped, Record, valid_times
from loopcast.lowering.schedules import packed_nest, replay
from loopcast.workloads.workload import Workload, load_workload, name_of


def replayed_nest(workload: Workload, trace: str) -> bytes:
    try:
        with data_errors():
            schedule = replay(workload.serialized, trace)
            nest = packed_nest(schedule)
    except DataError as error:
        raise Dropped("TVM cannot replay it", gist(error)) from error
    if change := changed_decision(schedule, json.loads(trace)):
        raise Dropped("a decision changes in replay", change)
    return nest


def _load(line: str) -> tuple[Workload, str] | str:
    """The workload and TVM's version, or what is wrong with it."""
    try:
        with data_errors():
            stored, version = load_module(line)
            module = load_workload(stored).module
            return Workload(name_of(module), module), version
    except DataError as error:
        return gist(error)


class Database:
    def __init__(self, workloads: Path) -> None:
        self._lines = [line for _, line in read_lines(workloads)]
        self._loaded: dict[int, tuple[Workload, str] | str] = {}

    def parse(self, line: Any) -> Record:
        number, (steps, times, target, *_) = line
        samples = valid_times(times)
        if not 0 <= number < len(self._lines):
            raise Dropped("its workload is missing", f"there is no workload {number}")
        if number not in self._loaded:
            self._loaded[number] = _load(self._lines[number])
        loaded = self._loaded[number]
        if isinstance(loaded, str):
            raise Dropped("its workload cannot be rebuilt", loaded)
        if not target:
            raise Dropped("it names no target")
        workload, version = loaded
        trace = json.dumps(upgraded(steps), separators=(",", ":"))
        make_nest = functools.partial(replayed_nest, workload, trace)
        return Record(workload, trace, samples, dict(target), version, make_nest)
