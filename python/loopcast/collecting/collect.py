"""Measures a sweep into a folder: one Parquet file for each batch, so that a run can resume."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from loopcast.base.files import writing_to
from loopcast.base.progress import Progress
from loopcast.collecting.bundled import collect_through
from loopcast.collecting.drawing import Draw, Drawer, stable_hash
from loopcast.collecting.sweep import Sweep
from loopcast.formats.measurements import Measurement, write_measurements
from loopcast.lowering.marks import marked
from loopcast.lowering.schedules import as_candidate, replay
from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.builder import default_build_timeout
from loopcast.measure.executor import Executor
from loopcast.measure.machine import find_machine
from loopcast.measure.timing import SURVEY, Stopwatch
from loopcast.measure.trials import build_candidates, time_batch
from loopcast.workloads.workload import Workload, load_workload

_NO_GPU_ADVICE = "Collect on a machine that has it, or reach one with"


def _stopwatch(drawer: Drawer, threads: int, executor: Executor) -> Stopwatch:
    """The fastest of the programs already measured is its reference."""
    watch = Stopwatch(threads, SURVEY, drawer.sweep.run_timeout, executor)
    timed = [row for row in drawer.rows if row.threads == threads]
    best = min(timed, key=lambda row: row.seconds or math.inf, default=None)
    if best is not None and best.seconds:
        candidate = as_candidate(replay(best.module, best.trace))
        (built,) = build_candidates([candidate], drawer.targets[threads], math.inf)
        if not built.build.failure:
            watch.set_reference(built.kernel, best.seconds)
            remove_artifact(built.build.path)
    return watch


def _measure(drawer: Drawer, draw: Draw, watches: dict[int, Stopwatch]) -> list[Measurement]:
    timeout = drawer.sweep.build_timeout or default_build_timeout(draw.target)
    batch = build_candidates(draw.candidates, draw.target, timeout)
    try:
        timed = {n: time_batch(batch, watches[n]) for n in draw.threads}
    finally:
        for each in batch:
            remove_artifact(each.build.path)
    return [
        drawer.row(draw, each, n, outcome)
        for n, outcomes in timed.items()
        for each, outcome in zip(batch, outcomes, strict=True)
    ]


def _batches(drawer: Drawer, executor: Executor, out: Path) -> Iterator[list[Measurement]]:
    drawer.recall(out)
    if drawer.is_complete:
        return
    watches = {n: _stopwatch(drawer, n, executor) for n in drawer.targets}
    for draw in drawer.draws():
        rows = _measure(drawer, draw, watches)
        name = stable_hash(drawer.groups, [row.trace for row in rows])
        write_measurements(out / f"{drawer.workload.digest}-{name:012x}.parquet", rows)
        drawer.rows += rows
        yield rows


def in_model(workload: Workload) -> Workload:
    """With approximations; and the parameters whose names end in weight or bias are constants."""
    names = (str(each.name) for each in workload.module["main"].params)
    constants = [place for place, name in enumerate(names) if name.endswith(("weight", "bias"))]
    return Workload(f"{workload.name},in_model", marked(workload.module, True, constants))


def collect(
    sweep: Sweep, sources: Sequence[str], out: Path, progress: Progress, bundle: Path | None = None
) -> dict[str, Any]:
    """Measures what `out` still lacks, here or through a bundle, and counts what was added."""
    workloads = [load_workload(source) for source in sources]
    workloads = [*map(in_model, workloads)] if sweep.in_model else workloads
    if bundle:
        return collect_through(bundle, sweep, workloads, out, progress)
    machine = find_machine(sweep.target, sweep.device, [*sweep.threads], sweep.rpc, sweep.rpc_key)
    executor = machine.require_executor(_NO_GPU_ADVICE)
    added = {"workloads": len(workloads), "measurements": 0, "failures": 0}
    with writing_to(out):
        for number, workload in enumerate(workloads, 1):
            progress.stage("Collecting", number - 1, len(workloads))
            for rows in _batches(Drawer(workload, sweep, machine, progress), executor, out):
                failures = sum(row.failure is not None for row in rows)
                added["measurements"] += len(rows)
                added["failures"] += failures
                progress.line(
                    f"[{number}/{len(workloads)}] {workload.name}: {len(rows)} {rows[0].origin} "
                    f"measurements, {failures} failed"
                )
    return added
