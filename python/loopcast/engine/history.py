"""The folder's table of measurements: what earlier runs found on this device, and this one."""

import collections
import dataclasses
import json
import threading
from collections.abc import Sequence
from pathlib import Path

import tvm

from loopcast.base.errors import InputError
from loopcast.engine.run import Run
from loopcast.formats.measurements import (
    Measurement,
    append_measurements,
    read_file,
    write_measurements,
)
from loopcast.formats.modules import identity_of
from loopcast.formats.outcome import Outcome
from loopcast.measure.rows import make_row
from loopcast.model.corpus import Corpus
from loopcast.model.network import Network
from loopcast.workloads.workload import Workload, load_workload

REUSED = "reused"


def _describe(row: Measurement) -> str:
    target = json.loads(row.target)
    return f"{json.loads(row.hardware).get('name')} ({target.get('mcpu') or target.get('arch')})"


class History:
    def __init__(self, run: Run, reuse: Path | None) -> None:
        self._run = run
        where = run.target, run.threads, run.machine.hardware
        self._here = make_row(load_workload("vecadd:n=1"), None, "", Outcome(), *where)
        own = read_file(run.table) if run.table.exists() else ()
        self._own = [row for row in own if row.device == self._here.device]
        self._others = self._read_other(reuse) if reuse else []
        self._writing = threading.Lock()
        rows = [row for row in self._own + self._others if row.threads == run.threads]
        modules = {row.module for row in rows}
        identities = {text: identity_of(tvm.ir.load_json(text)) for text in modules}
        self._by_identity: dict[object, dict[str, Measurement]] = collections.defaultdict(dict)
        for row in rows:
            self._by_identity[identities[row.module]].setdefault(row.trace, row)

    def _read_other(self, folder: Path) -> list[Measurement]:
        table = folder / self._run.table.name
        if not table.exists():
            raise InputError(f"There is nothing to reuse in {folder}: it has no {table.name}.")
        rows = list(read_file(table))
        kept = [row for row in rows if row.device == self._here.device]
        if rows and not kept:
            raise InputError(
                f"{folder} was measured on another device or target, {_describe(rows[0])}, "
                f"and this is {_describe(self._here)}. Leave --reuse out."
            )
        return kept

    def adapted(self, network: Network) -> Network:
        """The model, with this device's costs fitted to all of those measurements."""
        corpus = Corpus().add(self._own + self._others)
        groups = corpus.groups()
        return network.adapted(corpus, groups) if groups else network

    def recall(self, workload: Workload) -> list[Measurement]:
        """Its rows. Those from the other folder join this one's, so that they stay."""
        equal, own = self._by_identity[identity_of(workload.module)].values(), {*map(id, self._own)}
        copies = [
            dataclasses.replace(
                row,
                workload=workload.name,
                workload_digest=workload.digest,
                module=workload.serialized,
                origin=REUSED,
            )
            for row in equal
            if id(row) not in own
        ]
        self.add(copies)
        return [row for row in equal if id(row) in own] + copies

    def add(self, rows: Sequence[Measurement]) -> None:
        with self._writing:
            if rows:
                append_measurements(self._run.table, rows)

    def mark_failed(self, row: Measurement, outcome: Outcome) -> Measurement:
        """For a trial that had a time, and failed later: in its check, or in the final."""
        failed = row.with_outcome(outcome)
        with self._writing:
            rows = [
                failed if (each.group, each.trace) == (row.group, row.trace) else each
                for each in read_file(self._run.table)
            ]
            write_measurements(self._run.table, rows)
        return failed
