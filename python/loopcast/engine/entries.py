"""What a summary says of tasks. docs/formats.md describes the keys."""

import collections
from collections.abc import Sequence
from typing import Any

from loopcast.database.contents import schedule_digest
from loopcast.engine.loop import total_seconds
from loopcast.engine.task import Task
from loopcast.formats.modules import identity_digest
from loopcast.lowering.marks import constant_places, unmarked
from loopcast.measure.evidence import explain_absence
from loopcast.workloads.workload import Workload

Entries = dict[str, Any]

_CUT_SHORT = "the run was interrupted before a schedule beat it"


def status_of(task: Task) -> str:
    return "original" if not task.choice else "tuned" if task.is_measured else "predicted"


def describe_task(task: Task) -> Entries:
    """The keys that a lone kernel's summary shares with an entry of a model's `tasks`."""
    choice, verdict, status = task.choice, task.verdict, status_of(task)
    mapping = choice.mapping if choice else None
    lack = choice.missing_tile if choice and mapping else explain_absence(task.search, status)
    return {
        "digest": Workload("", unmarked(task.variant.workload.module)).digest,
        "identity": identity_digest(unmarked(task.variant.workload.module)),
        "constants": constant_places(task.variant.workload.module["main"]),
        "variant": task.variant_name,
        "status": status,
        "reason": None if choice else task.reason or _CUT_SHORT,
        "seconds": verdict.seconds if verdict and task.is_measured else None,
        "original_seconds": verdict.original_seconds if verdict else None,
        "predicted_seconds": choice.predicted_seconds if choice and status == "predicted" else None,
        "tensorized": lack is None,
        "untensorized_reason": lack,
        "mapping": mapping,
        "cached": task.cached is not None,
        **count_trials([task]),
    }


def count_trials(tasks: Sequence[Task]) -> Entries:
    failures = (row.failure for each in tasks for row in each.rows)
    return {
        "trials": sum(each.spent for each in tasks),
        "earlier_trials": sum(each.earlier_trials for each in tasks),
        "failures": collections.Counter(filter(None, failures)),
    }


def describe_tasks(tasks: Sequence[Task]) -> list[Entries]:
    """Of a model, where an original is "kept" or "skipped"."""
    total, described = total_seconds(tasks) or 1, []
    for task in tasks:
        entry = {"name": task.name, "calls": task.demand.calls, **describe_task(task)}
        entry["verified"] = task.is_verified
        entry["share"] = task.demand.calls * task.expected_seconds / total
        if task.choice:
            entry["predicted_seconds"] = task.choice.predicted_seconds
            entry["schedule_digest"] = schedule_digest(task.choice.steps)
        else:
            entry["status"] = "skipped" if task.demand.obstacle else "kept"
        described.append(entry)
    return described


def describe_whole(tasks: Sequence[Task]) -> Entries:
    """Of a result that is linked from tasks."""
    described = describe_tasks(tasks)
    statuses = [each["status"] for each in described]
    status = next((each for each in ("tuned", "predicted") if each in statuses), "original")
    return {
        "status": status,
        "reason": "none of its tasks got a schedule" if status == "original" else None,
        "predicted_seconds": total_seconds(tasks),
        "reference_reason": None,
        **count_trials(tasks),
        "hits": sum(each.choice is not None for each in tasks),
        "kernels": len(tasks),
        "tasks": described,
    }
