"""Relax passes, for a module of your own. docs/models.md shows how they are used."""

import contextlib
import os
from pathlib import Path
from typing import Any

import tvm
from tvm.ir.transform import Pass

from loopcast.base.errors import InputError
from loopcast.base.files import writing_to
from loopcast.base.progress import Progress
from loopcast.base.settings import require_at_least
from loopcast.database.storage import read_database, take_over, write_database
from loopcast.engine.budget import Budget
from loopcast.engine.entries import describe_tasks
from loopcast.engine.linking import demands_of
from loopcast.engine.loop import Engine
from loopcast.engine.records import file_choices
from loopcast.engine.run import Run
from loopcast.graph.apply import apply_database
from loopcast.graph.prepare import prepare
from loopcast.graph.tasks import extract_kernels
from loopcast.lowering.algorithms.programs import Algorithms
from loopcast.measure.machine import find_machine
from loopcast.model.hooks import CostModel
from loopcast.search.scheduler import TaskScheduler
from loopcast.search.strategy import Search
from loopcast.targets.hardware import cpu_target, target_settings
from loopcast.wording.summaries import coverage_table

__all__ = ["ApplyDatabase", "Prepare", "Tune", "pipeline"]

Folder = str | os.PathLike[str]


def _given(target: Any) -> Any:
    return target or tvm.target.Target.current(allow_none=True)


def _target(target: Any) -> tvm.target.Target:
    """As `Tune` completes it."""
    if target_settings(_given(target) or "llvm")["kind"] == "llvm":
        return cpu_target(_given(target))
    return find_machine(_given(target), None, [None], None, None).targets[0]


def _pass(name: str, transform: Any) -> Pass:
    return tvm.transform.module_pass(
        lambda module, _context: transform(module), opt_level=0, name=f"loopcast.{name}"
    )


def _require_tasks(module: tvm.IRModule) -> None:
    if not extract_kernels(module, False):
        raise InputError("The module calls no TIR function. Run loopcast.passes.Prepare first.")


def Prepare(target: Any = None, *, algorithms: bool = True) -> Pass:
    """Folds batch norms and constants, chooses layouts, lowers and fuses.

    With `algorithms`, it also merges the kernels that one of ours computes together.
    """
    allowed = Algorithms(are_allowed=algorithms)
    return _pass("Prepare", lambda module: prepare(module, _target(target), None, allowed))


def Tune(
    work_dir: Folder,
    target: Any = None,
    *,
    trials: int | None = None,
    time: float | None = None,
    cost_model: Any = None,
    search: Any = None,
    scheduler: Any = None,
    seed: int = 0,
    libm: bool = False,
    reuse: Folder | None = None,
    rpc: str | None = None,
    rpc_key: str | None = None,
    quiet: bool = False,
) -> Pass:
    """Tunes and verifies a prepared module's kernels into `work_dir`, and leaves it unchanged."""
    require_at_least(0, trials=trials or 0, time=time or 0)
    parts = [(cost_model, CostModel), (search, Search), (scheduler, TaskScheduler)]
    for given, kind in parts:
        if given is not None and not isinstance(given, kind):
            raise InputError(f"Expected a loopcast.{kind.__name__}, not {type(given).__name__}.")
    search, scheduler = search or Search(), scheduler or TaskScheduler()

    def transform(module: tvm.IRModule) -> tvm.IRModule:
        budget = Budget(trials, time)
        _require_tasks(module)
        machine = find_machine(
            _given(target), search._device_under(cost_model), [None], rpc, rpc_key
        )
        settings = search._settings(machine.targets[0], cost_model, machine.device)
        with Progress(quiet) as progress, contextlib.ExitStack() as stack:
            options = seed, libm, progress, scheduler._policy
            run = Run(Path(work_dir), machine, settings, budget, *options)
            stack.enter_context(writing_to(run.folder))
            kernels = extract_kernels(module, run.approximates)
            engine = Engine(demands_of(kernels), run, stack, Path(reuse) if reuse else None)
            engine.tune()
            database = take_over(run.folder, progress)
            file_choices(database, engine.tasks, run.target, for_stock=True)
            write_database(run.folder, database)
            for line in [] if quiet else coverage_table(describe_tasks(engine.tasks)):
                progress.line(line)
        return module

    return _pass("Tune", transform)


def ApplyDatabase(
    work_dir: Folder, target: Any = None, *, libm: bool = False, quiet: bool = False
) -> Pass:
    """Schedules a prepared module's kernels, and packs their constants. No hit is an error."""

    def transform(module: tvm.IRModule) -> tvm.IRModule:
        _require_tasks(module)
        database = read_database(Path(work_dir))
        for fault in database.faults:
            Progress(quiet).line(f"Left out {fault}.")
        applied = apply_database(module, database, _target(target), not libm)
        if not applied.hits:
            raise InputError(
                f"{work_dir} has a schedule for none of the module's {applied.kernels} kernels. "
                "Check the folder, and that the target, its num-cores and the passes before this "
                "one are those that it was tuned with."
            )
        Progress(quiet).line(
            f"{work_dir} had schedules for {applied.hits} of {applied.kernels} kernels."
        )
        return applied.module

    return _pass("ApplyDatabase", transform)


def pipeline(
    work_dir: Folder, target: Any = None, *, libm: bool = False, quiet: bool = False, **options: Any
) -> Pass:
    """The three in turn, ready for `tvm.compile`. `options` are those of `Tune`."""
    tune = Tune(work_dir, target, libm=libm, quiet=quiet, **options)
    apply = ApplyDatabase(work_dir, target, libm=libm, quiet=quiet)
    first = Prepare(target, algorithms=(options.get("search") or Search())._tensorize)
    return tvm.transform.Sequential([first, tune, apply], name="loopcast.pipeline")
