"""`loopcast tune`: from a workload to a folder with a verified library."""

import collections
import contextlib
import json
import math
import os
import shutil
import tempfile
from pathlib import Path
from time import monotonic
from typing import Any

import tvm
from tvm.s_tir import meta_schedule as ms

from loopcast.config import require_at_least
from loopcast.errors import InputError, gist
from loopcast.files import make_folder, replacing
from loopcast.hardware import cpu_target, describe_local, target_threads
from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.builder import build_all
from loopcast.measure.timing import Kernel, signature_of
from loopcast.measure.trial_log import TrialLog
from loopcast.measure.trials import require_toolchain
from loopcast.measure.worker import shared_worker
from loopcast.model.devices import Device
from loopcast.model.program import Counts, Program
from loopcast.progress import Progress
from loopcast.tuning.database import Record, commit
from loopcast.tuning.finals import Verdict, hold_final
from loopcast.tuning.proposer import Proposer
from loopcast.tuning.session import Session
from loopcast.tuning.verify import Untunable, Verifier
from loopcast.workloads.workload import Workload, load_workload

SUMMARY_FORMAT = 1
_DEFAULT_TRIALS = 32


def _build_original(workload: Workload, target: tvm.target.Target) -> Path:
    (build,) = build_all([(workload.module, target)], math.inf)
    if build.failure:
        require_toolchain(target)
        raise InputError(f"TVM cannot build {workload.name} as it is: {build.failure.detail}")
    return build.path


def _describe_arguments(workload: Workload, counts: Counts) -> Any:
    types = [parameter.ty for parameter in workload.module["main"].params]
    if not all(isinstance(each, tvm.tirx.BufferType) for each in types):
        raise Untunable("it has a scalar parameter, whose value is unknown")
    if not all(isinstance(extent, tvm.tirx.IntImm) for each in types for extent in each.shape):
        raise Untunable("it has a symbolic size, whose value is unknown")
    if counts.exact and not counts.stored_bytes:
        raise Untunable("it does no work")
    return ms.arg_info.ArgInfo.from_entry_func(workload.module)


def _records(session: Session, verdict: Verdict, args_info: Any) -> list[Record]:
    """The final's times take the place of the search's, scaled so that the winner ranks first."""
    logged = [trial.outcome.seconds for trial in session.trials]
    scale = min(filter(None, logged), default=verdict.seconds) / verdict.seconds
    retimed = {id(trial): seconds for trial, seconds in verdict.finalists}
    records: list[Record] = []
    if verdict.winner is None:
        scale = min(scale, 1.0)
        unchanged = tvm.s_tir.Schedule(session.workload.module)
        unchanged.get_sblock("root")  # Stock lookup skips a record with no instruction.
        records.append((unchanged.trace, args_info, scale * verdict.seconds))
    for trial, seconds in zip(session.trials, logged, strict=True):
        if id(trial) in retimed:
            seconds = scale * max(retimed[id(trial)], verdict.seconds)
        records.append((trial.built.candidate.sch.trace, args_info, seconds))
    return records


def _commit(out: Path, session: Session, records: list[Record]) -> None:
    try:
        database = ms.database.JSONDatabase(work_dir=str(out))
    except (RuntimeError, ValueError) as error:
        raise InputError(f"Cannot add to the database in {out}: {gist(error)}") from error
    commit(database, session.workload.module, session.target, records)


def _results(verdict: Verdict, verifier: Verifier, operations: float) -> dict[str, Any]:
    winner = verdict.winner
    lost = (
        "no schedule was clearly faster" if verdict.finalists else "no schedule passed its checks"
    )
    return {
        "status": "tuned" if winner else "original",
        "reason": None if winner else lost,
        "seconds": verdict.seconds,
        "gflops": operations / verdict.seconds / 1e9,
        "original_seconds": verdict.original_seconds,
        "speedup": verdict.original_seconds / verdict.seconds,
        "error": winner.error if winner else 0.0,
        "tolerance": verifier.tolerance,
    }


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
    weights: str | os.PathLike[str] | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Tunes an operator's spelling, a .py file, an IRModule or a PrimFunc into the folder `out`.

    Gives what it writes to summary.json. docs/tuning.md describes the arguments.
    """
    start = monotonic()
    shared_worker().start()
    budget = _DEFAULT_TRIALS if trials is None and time is None else trials
    require_at_least(1, trials=1 if budget is None else budget)
    require_at_least(0, time=time or 0)
    task, target, folder = load_workload(workload), cpu_target(target, threads), Path(out)
    threads = target_threads(target)
    counts = Program(task.module).counts()
    operations = sum(counts.operations.values())
    proposer = Proposer(task, target, seed, set(), device, weights)
    make_folder(folder)
    session = Session(task, target, proposer, folder / "measurements.parquet")
    _commit(folder, session, [])  # A damaged database shows now, and not after the search.
    with contextlib.ExitStack() as stack:
        progress = stack.enter_context(Progress(quiet))
        stack.callback(session.close)
        progress.stage("Running the original", 0, budget)
        library = _build_original(task, target)
        stack.callback(remove_artifact, library)
        try:
            args_info = _describe_arguments(task, counts)
            original = Kernel(library, signature_of(args_info), counts.index_bound)
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="loopcast-")))
            verifier = Verifier(original, counts, threads, scratch)
            timeout = 1 + 3 * verifier.original_seconds
            session.search(
                budget,
                start + (math.inf if time is None else time),
                timeout,
                TrialLog(operations),
                progress,
            )
            progress.stage("Verifying", len(session.trials), budget)
            verdict = hold_final(session.trials, original, verifier, threads, timeout)
            results = _results(verdict, verifier, operations)
            _commit(folder, session, _records(session, verdict, args_info))
            library = verdict.winner.built.build.path if verdict.winner else library
        except Untunable as reason:
            results = {"status": "original", "reason": str(reason)}
        session.save()
        with replacing(folder / "module.so") as partial:
            shutil.copy(library, partial)
    summary = {
        "format": SUMMARY_FORMAT,
        "workload": task.name,
        **dict.fromkeys(["status", "reason", "seconds", "gflops", "original_seconds", "speedup"]),
        **dict.fromkeys(["error", "tolerance"]),
        **results,
        "trials": len(session.trials),
        "failures": collections.Counter(filter(None, (t.outcome.failure for t in session.trials))),
        "wall_seconds": monotonic() - start,
        "threads": threads,
        "environment": {"TVM_NUM_THREADS": str(threads)},
        "seed": seed,
        "target": json.loads(str(target)),
        "hardware": describe_local(),
    }
    text = json.dumps(summary, indent=2)
    with replacing(folder / "summary.json") as partial:
        partial.write_text(text + "\n")
    return json.loads(text)
