"""What earlier runs on this device have measured: in the run's own folder, and in another."""

import collections
import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path

import tvm

from loopcast.base.errors import InputError
from loopcast.engine.run import Run
from loopcast.formats.measurements import Measurement, append_measurements, read_file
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

    def recall(self, workloads: Sequence[Workload]) -> list[list[Measurement]]:
        """Each one's rows. Those from the other folder join this one's, so that they stay."""
        rows = [row for row in self._own + self._others if row.threads == self._run.threads]
        identities = {
            text: identity_of(tvm.ir.load_json(text)) for text in {r.module for r in rows}
        }
        found: dict[object, dict[str, Measurement]] = collections.defaultdict(dict)
        for row in rows:
            found[identities[row.module]].setdefault(row.trace, row)
        own, recalled, borrowed = set(map(id, self._own)), [], []
        for workload in workloads:
            names = {"workload": workload.name, "module": workload.serialized, "origin": REUSED}
            equal = found[identity_of(workload.module)].values()
            copies = [
                dataclasses.replace(row, workload_digest=workload.digest, **names)  # type: ignore[arg-type]
                for row in equal
                if id(row) not in own
            ]
            recalled.append([row for row in equal if id(row) in own] + copies)
            borrowed += copies
        append_measurements(self._run.table, borrowed)
        return recalled
