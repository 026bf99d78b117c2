"""Tunes one kernel into a folder."""

import collections
import contextlib
import shutil
from pathlib import Path
from typing import Any

from loopcast.data.table import append_measurements
from loopcast.files import replacing
from loopcast.hardware import target_threads
from loopcast.lowering.marks import marked, unmarked
from loopcast.measure.site import Site
from loopcast.measure.timing import CAREFUL, Stopwatch
from loopcast.measure.trial_log import TrialLog
from loopcast.progress import Progress
from loopcast.search.space import default_schedule
from loopcast.tensorize.evidence import describe_winner, explain_absence
from loopcast.tuning.budget import Budget
from loopcast.tuning.database import Record, file_records
from loopcast.tuning.finals import Verdict, hold_final
from loopcast.tuning.original import Original
from loopcast.tuning.prediction import predict
from loopcast.tuning.result import Result
from loopcast.tuning.run import Run
from loopcast.tuning.session import Session
from loopcast.tuning.verify import Untunable
from loopcast.workloads.workload import Workload


def _records(session: Session, verdict: Verdict, args_info: Any) -> list[Record]:
    """The final's times take the place of the search's, scaled so that the winner ranks first."""
    logged = [trial.outcome.seconds for trial in session.trials]
    scale = min(filter(None, logged), default=verdict.seconds) / verdict.seconds
    retimed = {id(trial): seconds for trial, seconds in verdict.finalists}
    records: list[Record] = []
    if verdict.winner is None:
        scale = min(scale, 1.0)
        unchanged = default_schedule(session.workload.module, session.target)
        records.append((unchanged.trace, args_info, scale * verdict.seconds))
    for trial, seconds in zip(session.trials, logged, strict=True):
        if id(trial) in retimed:
            seconds = scale * max(retimed[id(trial)], verdict.seconds)
        records.append((trial.built.candidate.sch.trace, args_info, seconds))
    return records


def _measure(
    session: Session,
    original: Original,
    site: Site,
    budget: Budget,
    progress: Progress,
) -> Result:
    verifier = original.run(site)
    threads, operations = target_threads(session.target), sum(original.counts.operations.values())
    stopwatch = Stopwatch(threads, CAREFUL, original.call_timeout, site)
    session.search(budget, stopwatch, TrialLog(operations), progress)
    progress.stage("Verifying", len(session.trials), budget.trials)
    verdict = hold_final(session.trials, original, verifier, threads, site)
    session.amend()
    winner = verdict.winner
    lost = (
        "no schedule was clearly faster" if verdict.finalists else "no schedule passed its checks"
    )
    summary = {
        "status": "tuned" if winner else "original",
        "reason": None if winner else lost,
        "seconds": verdict.seconds,
        "gflops": operations / verdict.seconds / 1e9,
        "original_seconds": verdict.original_seconds,
        "speedup": verdict.original_seconds / verdict.seconds,
        "verified": True,
        "error": winner.error if winner else original.error,
        "tolerance": verifier.tolerance,
    }
    if winner:
        module, path = winner.built.candidate.sch.mod, winner.built.build.path
        summary |= describe_winner(module, winner.mapping, path, session.target)
    library = winner.built.build.path if winner else original.library
    return Result(library, summary, _records(session, verdict, original.describe_arguments()))


def _copy_library(library: Path, folder: Path) -> None:
    for source, name in [(library, "module.so"), (library.with_suffix(".cu"), "kernel.cu")]:
        if source.exists():
            with replacing(folder / name) as partial:
                shutil.copy(source, partial)


def tune_kernel(workload: Workload, run: Run) -> dict[str, Any]:
    """Gives its entries of the summary."""
    target, budget, progress = run.target, run.budget, run.progress
    task = Workload(workload.name, marked(workload.module, run.approximates))
    session = Session(task, run.machine, run.seed, run.settings, run.table)
    append_measurements(run.table, [])  # A damaged file shows now, and not after the search.
    file_records(run.folder, task.module, target, [])
    with contextlib.ExitStack() as stack:
        stack.callback(session.close)
        progress.stage("Running the original" if run.site else "Searching", 0, budget.trials)
        original = Original(task, target, stack)
        try:
            if run.site:
                result = _measure(session, original, run.site, budget, progress)
            else:
                result = predict(session, original, run.machine.site, stack)
        except Untunable as reason:
            result = Result(original.library, {"status": "original", "reason": str(reason)}, [])
        file_records(run.folder, task.module, target, result.records)
        _copy_library(result.library, run.folder)
    search = session.report()
    return {
        "workload": task.name,
        "digest": Workload("", unmarked(task.module)).digest,
        **explain_absence(search, result.summary["status"]),
        **result.summary,
        "trials": len(session.trials),
        "failures": collections.Counter(filter(None, (t.outcome.failure for t in session.trials))),
        "search": search,
    }
