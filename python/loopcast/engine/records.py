"""The tasks' results as records of a MetaSchedule database."""

import contextlib
from collections.abc import Sequence

from tvm.target import Target

from loopcast.base.errors import TvmError, tvm_errors
from loopcast.database.contents import UNMEASURED_SECONDS, Database, Record, Stored
from loopcast.engine.task import Task
from loopcast.engine.verify import Untunable
from loopcast.lowering.marks import unmarked
from loopcast.lowering.schedules import trace_text
from loopcast.lowering.stock_rules import default_schedule


def file_choices(
    database: Database, tasks: Sequence[Task], target: Target, for_stock: bool = False
) -> None:
    """One record for each of a model's tasks that has a schedule, in place of its earlier ones.

    Stock TVM cannot use an algorithm's plan, so `for_stock` each gets a schedule beside it.
    """
    # Tasks that differ only in which arguments are constant are one workload to the database.
    earlier = set(database.records)
    for task in tasks:
        entries = []
        if task.choice:
            seconds = task.verdict.seconds if task.verdict and task.is_measured else None
            arguments = task.original.describe_arguments()
            entries = [(task.choice.trace, arguments, seconds or UNMEASURED_SECONDS)]
            if for_stock and (plain := task.plain_choice()):
                entries.append((plain.trace, arguments, UNMEASURED_SECONDS))
        module = unmarked(task.variant.workload.module)
        if task.demand.obstacle:  # An explanation looks it up.
            database.admit(Stored(module))
        else:
            database.file(module, target, entries, lambda record: record not in earlier)


def _trial_times(task: Task, target: Target) -> dict[str, float | None]:
    """The final's times take the place of the search's, scaled so that the winner is first."""
    if not (verdict := task.verdict) or not task.is_measured:
        return {task.choice.trace: UNMEASURED_SECONDS} if task.choice else {}
    variant = task.variant
    times = {trace: row.seconds for trace, row in variant.rows.items()}
    scale = min(filter(None, times.values()), default=verdict.seconds) / verdict.seconds
    if verdict.winner is None:
        scale = min(scale, 1.0)
        with contextlib.suppress(TvmError), tvm_errors():  # No trace gives what TVM cannot bind.
            unchanged = trace_text(default_schedule(unmarked(variant.workload.module), target))
            times = {unchanged: scale * verdict.seconds} | times
    for trial, seconds in verdict.finalists:
        if trial.workload is variant.workload:
            times[trial.trace] = scale * max(seconds, verdict.seconds)
    return times


def file_trials(database: Database, task: Task, target: Target) -> None:
    """All of a lone kernel's trials, with today's ranking. Other tuners' measured records stay."""
    entries = []
    with contextlib.suppress(Untunable):
        arguments = task.original.describe_arguments()
        entries = [(trace, arguments, time) for trace, time in _trial_times(task, target).items()]

    def keeps(record: Record) -> bool:
        # One instruction is the original's record.
        is_chosen = record.seconds == UNMEASURED_SECONDS or len(record.steps[0]) == 1
        return not (entries and is_chosen)

    database.file(unmarked(task.variant.workload.module), target, entries, keeps)
