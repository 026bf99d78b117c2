"""`loopcast tune`: from a workload to a folder with a verified library."""

import collections
import contextlib
import json
import os
import shutil
from pathlib import Path
from time import monotonic
from typing import Any

from loopcast.config import require_at_least
from loopcast.files import make_folder, replacing
from loopcast.hardware import target_threads
from loopcast.measure.machine import find_machine
from loopcast.measure.site import Site
from loopcast.measure.timing import CAREFUL, Stopwatch
from loopcast.measure.trial_log import TrialLog
from loopcast.measure.worker import shared_worker
from loopcast.model.devices import Device
from loopcast.model.network import Network
from loopcast.progress import Progress
from loopcast.search.searcher import Settings
from loopcast.search.sketches import Breadth
from loopcast.search.space import default_schedule
from loopcast.tensorize.evidence import describe_winner, explain_absence
from loopcast.tuning.budget import Budget
from loopcast.tuning.database import Record, file_records
from loopcast.tuning.finals import Verdict, hold_final
from loopcast.tuning.original import Original
from loopcast.tuning.prediction import predict
from loopcast.tuning.result import Result
from loopcast.tuning.session import Session
from loopcast.tuning.verify import Untunable
from loopcast.workloads.workload import load_workload

SUMMARY_FORMAT = 1
_DEFAULT_TRIALS = 32
_NO_GPU_ADVICE = (
    "Take the model's choice unmeasured with --trials 0, or measure on another machine with"
)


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


def tune(
    workload: Any,
    *,
    out: str | os.PathLike[str],
    trials: int | None = None,
    time: float | None = None,
    threads: int | None = None,
    seed: int = 0,
    target: Any = None,
    device: Device = None,
    rpc: str | None = None,
    rpc_key: str | None = None,
    weights: str | os.PathLike[str] | None = None,
    tensorize: bool = True,
    quiet: bool = False,
) -> dict[str, Any]:
    """Tunes an operator's spelling, a .py file, an IRModule or a PrimFunc into the folder `out`.

    Gives what it writes to summary.json. docs/tuning.md describes the arguments.
    """
    require_at_least(0, trials=trials or 0, time=time or 0)
    budget = Budget(_DEFAULT_TRIALS if trials is None and time is None else trials, time)
    shared_worker().start()
    task, folder = load_workload(workload), Path(out)
    machine = find_machine(target, device, [threads], rpc, rpc_key)
    site = None if trials == 0 else machine.require_site(_NO_GPU_ADVICE)
    (target,) = machine.targets
    threads = target_threads(target)
    mappings = Breadth.PRUNED if tensorize else None
    settings = Settings(Network.for_target(target, weights), machine.device, mappings=mappings)
    make_folder(folder)
    session = Session(task, machine, seed, settings, folder / "measurements.parquet")
    file_records(folder, task.module, target, [])  # A damaged one shows now, not after the search.
    with contextlib.ExitStack() as stack:
        progress = stack.enter_context(Progress(quiet))
        stack.callback(session.close)
        if machine.absence:
            progress.line(machine.absence)
        progress.stage("Running the original" if site else "Searching", 0, budget.trials)
        original = Original(task, target, stack)
        try:
            if site:
                result = _measure(session, original, site, budget, progress)
            else:
                result = predict(session, original, machine.site, stack)
        except Untunable as reason:
            result = Result(original.library, {"status": "original", "reason": str(reason)}, [])
        file_records(folder, task.module, target, result.records)
        _copy_library(result.library, folder)
    search = session.report()
    summary = {
        "format": SUMMARY_FORMAT,
        "workload": task.name,
        **dict.fromkeys(["status", "reason", "seconds", "gflops", "original_seconds", "speedup"]),
        **{"predicted_seconds": None, "verified": False, "error": None, "tolerance": None},
        **explain_absence(search, result.summary["status"]),
        **result.summary,
        "trials": len(session.trials),
        "failures": collections.Counter(filter(None, (t.outcome.failure for t in session.trials))),
        "wall_seconds": monotonic() - budget.start,
        "search": search,
        "threads": threads,
        "environment": {"TVM_NUM_THREADS": str(threads)} if threads else {},
        "seed": seed,
        "target": json.loads(str(target)),
        "hardware": machine.hardware,
    }
    text = json.dumps(summary, indent=2)
    with replacing(folder / "summary.json") as partial:
        partial.write_text(text + "\n")
    return json.loads(text)
