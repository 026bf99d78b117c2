"""A sweep through a bundle: takes its results in, and writes into it what the sweep still lacks."""

import contextlib
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from loopcast.base.files import writing_to
from loopcast.base.progress import Progress
from loopcast.bundles.batches import Entry, Expectation, add_batch
from loopcast.bundles.folder import Bundle, open_bundle
from loopcast.bundles.results import Results, pending_rows
from loopcast.collecting.drawing import Draw, Drawer
from loopcast.collecting.sweep import Sweep
from loopcast.engine.expectation import expectation_of, reference_of
from loopcast.engine.original import Original
from loopcast.engine.parallel import map_in_threads
from loopcast.engine.verify import Untunable
from loopcast.formats.measurements import Measurement, write_measurements
from loopcast.formats.outcome import Outcome
from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.builder import default_build_timeout
from loopcast.measure.machine import Machine, find_distant_machine
from loopcast.measure.timing import SURVEY
from loopcast.measure.trials import build_candidates
from loopcast.workloads.workload import Workload

# Of each output. A sweep has hundreds of workloads, and its bundle must stay small.
_CHECKED_ELEMENTS = 4096
# Enough for that many sums of 4,096 products.
_REFERENCE_OPERATIONS = 1e8


def _take_in(results: Results, out: Path) -> list[Measurement]:
    """Each batch has a file named after it. Gives the rows that are new."""
    added = []
    for batch, own in results.measured.items():
        rows = [each.row for each in own]
        path = out / f"{rows[0].workload_digest}-{Path(batch.name).stem}.parquet"
        if not path.exists():
            write_measurements(path, rows)
            added += rows
    results.require_whole()
    return added


def _expectation(drawer: Drawer) -> Expectation:
    """A sweep measures a definition as it stands, however far off its own narrow sums are."""
    with contextlib.ExitStack() as stack:
        original = Original(drawer.workload, drawer.machine.targets[0], stack, is_timed=False)
        original.reference_operations = _REFERENCE_OPERATIONS
        verifier = reference_of(original)
        verifier.tolerance = max(verifier.tolerance, min(2 * original.error, 1.0))
        return expectation_of(verifier, _CHECKED_ELEMENTS)


def _write_draw(bundle: Bundle, drawer: Drawer, draw: Draw, expectation: Expectation) -> None:
    sweep = drawer.sweep
    timeout = sweep.build_timeout or default_build_timeout(draw.target)
    batch = build_candidates(draw.candidates, draw.target, timeout, is_draft=True)
    try:
        for threads in draw.threads:
            rows = [drawer.row(draw, b, threads, b.build.failure or Outcome()) for b in batch]
            entries = [
                Entry(row, built.kernel, sweep.run_timeout)
                for row, built in zip(rows, batch, strict=True)
            ]
            add_batch(bundle, entries, expectation, draw.target, SURVEY, timeout)
            drawer.rows += rows
    finally:
        for each in batch:
            remove_artifact(each.build.path)
    bundle.save()


def _write_workload(bundle: Bundle, out: Path, drawer: Drawer) -> None:
    name, digest = drawer.workload.name, drawer.workload.digest
    drawer.recall(out)
    known = {(row.threads, row.trace) for row in drawer.rows}
    for batch in [*bundle.batches]:
        if bundle.facts(batch)["workload_digest"] == digest:
            rows = pending_rows(bundle, batch)
            drawer.rows += [row for row in rows if (row.threads, row.trace) not in known]
    expectation = functools.cache(lambda: _expectation(drawer))
    try:
        for draw in drawer.draws():
            _write_draw(bundle, drawer, draw, expectation())
            drawer.progress.line(f"{name}: {len(draw.candidates)} {draw.origin} programs bundled")
    except Untunable as reason:
        drawer.progress.line(f"{name} is left out, as its kernels cannot be checked: {reason}.")


def _purpose(sweep: Sweep, workloads: Sequence[Workload], machine: Machine) -> dict[str, Any]:
    """Counts may be raised. A definition may change too, as each row holds its own."""
    return {
        "command": "collect",
        "workloads": sorted(each.name for each in workloads),
        "target": [*map(str, machine.targets)],
        "seed": sweep.seed,
    }


def collect_through(
    path: Path,
    sweep: Sweep,
    workloads: Sequence[Workload],
    out: Path,
    progress: Progress,
    writes: bool = True,
) -> dict[str, Any]:
    """Unless it `writes`, it only takes results in."""
    machine = find_distant_machine(sweep.target, sweep.device, [*sweep.threads], sweep.rpc)
    purpose = _purpose(sweep, workloads, machine)
    with open_bundle(path, out, purpose, machine.targets[0]) as bundle, writing_to(out):
        results = Results(bundle)
        added = _take_in(results, out)
        if writes:
            machine = machine.measured_on(results.hardware)
            drawers = [Drawer(each, sweep, machine, progress) for each in workloads]
            write = functools.partial(_write_workload, bundle, out)
            map_in_threads(write, drawers, progress, "Writing the bundle")
            bundle.save()
    failures = sum(row.failure is not None for row in added)
    counts = {"workloads": len(workloads), "measurements": len(added), "failures": failures}
    return counts | {"bundle": results.state()}
