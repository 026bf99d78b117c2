"""A tuning folder's trials in their order, each with the model's prediction."""

import functools
import json
from typing import Any

import tvm

from loopcast.database.contents import target_key
from loopcast.explaining.explainer import Explainer
from loopcast.explaining.subjects import Subject
from loopcast.formats.measurements import read_file
from loopcast.lowering.approximations import APPROXIMATE
from loopcast.lowering.marks import marked, unmarked
from loopcast.lowering.schedules import replay
from loopcast.workloads.workload import Workload


def tuning_history(subject: Subject, explainer: Explainer) -> list[dict[str, Any]]:
    """`best_seconds` is the best so far; for a whole model, the sum over its calls."""
    summary, folder = subject.summary, subject.folder
    if not summary or not folder or not (table := folder / "measurements.parquet").exists():
        return []
    tasks = {each["digest"]: each for each in summary.get("tasks", [summary])}
    best = {digest: each["original_seconds"] or 0.0 for digest, each in tasks.items()}

    @functools.cache
    def digest_of(text: str) -> str | None:
        """The unmarked workload's digest; None if its run differed from this one in `--libm`."""
        module = tvm.ir.load_json(text)
        own = marked(unmarked(module), summary["approximations"])
        is_alike = (APPROXIMATE in own["main"].attrs) == (APPROXIMATE in module["main"].attrs)
        return Workload("", unmarked(module)).digest if is_alike else None

    here = summary["threads"], summary["hardware"]["name"], target_key(summary["target"])

    trials = []
    for row in read_file(table):
        where = row.threads, json.loads(row.hardware)["name"], target_key(json.loads(row.target))
        if where != here or (digest := digest_of(row.module)) not in tasks:
            continue
        if row.seconds:
            best[digest] = min(best[digest] or row.seconds, row.seconds)
        predicted = explainer.seconds(row.nest or replay(row.module, row.trace))
        total = sum(tasks[each].get("calls", 1) * seconds for each, seconds in best.items())
        trials.append(
            {
                "task": row.workload,
                "measured_seconds": row.seconds,
                "predicted_seconds": predicted,
                "best_seconds": total or None,
            }
        )
    return trials
