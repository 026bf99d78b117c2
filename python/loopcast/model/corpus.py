"""Measurements as the graphs that the C trainer takes."""

import collections
import json
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tvm.target import Target

from loopcast.data.records import replay
from loopcast.data.table import Measurement
from loopcast.errors import InputError, gist
from loopcast.native import library


def by_workload(rows: Iterable[Measurement]) -> dict[str, list[Measurement]]:
    """The rows that tell of run time: those with a time, and those that ran out of it."""
    workloads = collections.defaultdict(list)
    for row in rows:
        if row.seconds or row.failure == "run_timeout":
            workloads[row.workload_digest].append(row)
    return dict(workloads)


def replay_all(rows: Iterable[Measurement]) -> dict[str, Any]:
    """The module of each trace of one workload."""
    modules = {}
    for row in rows:
        if row.trace not in modules:
            try:
                modules[row.trace] = replay(row.module, row.trace).mod
            except (RuntimeError, TypeError, ValueError, LookupError) as error:
                raise InputError(f"Cannot replay a row of {row.workload}: {gist(error)}") from error
    return modules


class Corpus:
    def __init__(self) -> None:
        self.handle = library.create_corpus()
        self.size = 0
        self._groups: dict[object, int] = {}
        weakref.finalize(self, library.destroy_corpus, self.handle)

    def add(self, rows: Iterable[Measurement], modules: Mapping[str, Any]) -> None:
        groups = collections.defaultdict(list)
        for row in sorted(rows, key=lambda row: row.seconds is None):  # Failures rank behind times.
            groups[row.group].append(row)
        for key, members in groups.items():
            first = members[0]
            # A program may have been timed on another number of threads than it was scheduled for.
            target = Target({**json.loads(first.target), "num-cores": first.threads})
            library.add_group(
                self.handle,
                self._groups.setdefault(key, len(self._groups)),
                target,
                json.loads(first.hardware),
                [modules[row.trace] for row in members],
                [row.seconds for row in members],
            )
            self.size += len(members)

    def evaluate(self, weights: Path) -> dict[str, float]:
        """See `lc_metrics` in include/loopcast/train.h."""
        metrics = library.evaluate(self.handle, str(weights))
        return dict(sorted((str(name), value) for name, value in metrics.items()))
