"""`loopcast explain`: why a schedule takes its time, and what would shorten it."""

import os
from pathlib import Path
from typing import Any

import tvm_ffi

from loopcast.base.errors import InputError
from loopcast.base.files import write_text
from loopcast.base.settings import require_at_least
from loopcast.engine.verify import Untunable
from loopcast.explaining.advice import Advice, find_advice
from loopcast.explaining.contest import Placing, absence_of, hold_contest, speedup
from loopcast.explaining.explainer import Explainer, choose_machine
from loopcast.explaining.history import tuning_history
from loopcast.explaining.subjects import Subject, load_subject, require_model, require_outputs
from loopcast.measure.worker import shared_worker
from loopcast.report.pages import write_explanation
from loopcast.targets.devices import Device
from loopcast.workloads.workload import Workload


def _measure(subject: Subject, advice: list[Advice], explainer: Explainer) -> list[Placing]:
    """Checks and times the subject and then each edit, and returns their results in that order."""
    machine, edited = explainer.machine, [each.module for each in advice]
    baseline = Workload(subject.name, subject.plain or subject.module)
    # An unscheduled subject is its own baseline, except on a GPU, where that gets bound to threads.
    if explainer.threads and tvm_ffi.structural_equal(baseline.module, subject.module):
        return hold_contest(baseline, edited, machine)
    return hold_contest(baseline, [subject.module, *edited], machine)[1:]


def explain(
    source: Any,
    *,
    target: Any = None,
    device: Device = None,
    threads: int | None = None,
    task: str | None = None,
    advice: int = 3,
    measure: bool = False,
    html: str | os.PathLike[str] | None = None,
    script: str | os.PathLike[str] | None = None,
    rpc: str | None = None,
    rpc_key: str | None = None,
    weights: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Explains an operator's spelling, a .py file, a tuning folder, a Schedule or a function.

    docs/explaining.md describes the arguments and the result.
    """
    require_at_least(0, advice=advice)
    require_outputs([html, script], [source, device, weights])
    if script and os.path.exists(script):
        raise InputError(f"{script} exists, and may hold your edits. Name a new file.")
    shared_worker().start()
    subject = load_subject(source, "main", task)
    require_model(task, [subject])
    machine = choose_machine([subject], target, device, threads, rpc, rpc_key)
    explainer = Explainer(machine, weights)
    account = explainer.explain(subject.module)
    found = find_advice(subject.module, explainer, advice)
    placings, reason = [Placing()] * (1 + len(found)), None
    try:
        if measure:
            placings, reason = _measure(subject, found, explainer), absence_of(machine) or None
    except Untunable as obstacle:
        reason = str(obstacle)
    result = {"name": subject.name, **explainer.describe(), **account, **vars(placings[0])}
    result["unmeasured_reason"] = reason
    result["advice"] = None if not advice else []
    for each, placing in zip(found, placings[1:], strict=True):
        result["advice"].append(
            {
                **vars(each.edit),
                "predicted_seconds": each.predicted_seconds,
                "predicted_speedup": speedup(account["predicted_seconds"], each.predicted_seconds),
                **vars(placing),
                "measured_speedup": speedup(result["measured_seconds"], placing.measured_seconds),
            }
        )
    result["history"] = tuning_history(subject, explainer)
    if html:
        write_explanation(Path(html), result, subject.summary)
    if script:
        write_text(Path(script), subject.script())
    return result
