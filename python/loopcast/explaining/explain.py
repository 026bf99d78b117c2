"""`loopcast explain`: why a schedule or a model takes its time, and what would shorten it."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tvm_ffi

from loopcast.base.errors import InputError
from loopcast.base.files import write_text
from loopcast.base.progress import Progress
from loopcast.base.settings import require_at_least
from loopcast.checking.source import is_model
from loopcast.engine.verify import Untunable
from loopcast.explaining.advice import Advice, find_advice
from loopcast.explaining.applying import apply_advice
from loopcast.explaining.contest import (
    Placing,
    absence_of,
    hold_contest,
    placing_of_unbound,
    speedup,
)
from loopcast.explaining.explainer import Explainer, choose_machine
from loopcast.explaining.history import tuning_history
from loopcast.explaining.layers import explain_layers
from loopcast.explaining.models import compiled_model, is_model_folder, tuned_model
from loopcast.explaining.subjects import (
    Subject,
    choose_task,
    load_subject,
    require_model,
    require_outputs,
)
from loopcast.graph.onnx_shapes import Shapes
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
    if not (explainer.threads or subject.is_for_gpu):
        return [placing_of_unbound(), *hold_contest(baseline, edited, machine)[1:]]
    return hold_contest(baseline, [subject.module, *edited], machine)[1:]


def _explain_kernel(
    subject: Subject, explainer: Explainer, advice: int, measure: bool
) -> dict[str, Any]:
    account = explainer.explain(subject.module)
    found = find_advice(subject.module, explainer, advice)
    placings, reason = [Placing()] * (1 + len(found)), None
    try:
        if measure:
            placings = _measure(subject, found, explainer)
            reason = absence_of(explainer.machine) or None
    except Untunable as obstacle:
        reason = str(obstacle)
    result = {**explainer.describe(), "name": subject.name, **account, **vars(placings[0])}
    result["unmeasured_reason"] = reason
    result["advice"] = None if not advice else []
    for each, placing in zip(found, placings[1:], strict=True):
        result["advice"].append(
            {
                **each.edit.describe(),
                "predicted_seconds": each.predicted_seconds,
                "predicted_speedup": speedup(account["predicted_seconds"], each.predicted_seconds),
                **vars(placing),
                "measured_speedup": speedup(result["measured_seconds"], placing.measured_seconds),
            }
        )
    result["history"] = tuning_history(subject, explainer)
    return result


def explain(
    source: Any,
    *,
    target: Any = None,
    device: Device = None,
    threads: int | None = None,
    task: str | None = None,
    advice: int = 3,
    apply: int = 0,
    measure: bool = False,
    shapes: Shapes | None = None,
    inputs: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    html: str | os.PathLike[str] | None = None,
    script: str | os.PathLike[str] | None = None,
    rpc: str | None = None,
    rpc_key: str | None = None,
    weights: str | os.PathLike[str] | None = None,
    quiet: bool = True,
) -> dict[str, Any]:
    """Explains an operator, a .py or .onnx file, a tuning folder, a Schedule or a module.

    docs/explaining.md describes the arguments, and docs/formats.md the result.
    """
    require_at_least(0, advice=advice, apply=apply)
    require_outputs([html, script], [source, device, weights, inputs])
    if script and os.path.exists(script):
        raise InputError(f"{script} exists, and may hold your edits. Name a new file.")
    is_file, is_folder = is_model(source), is_model_folder(source)
    if shapes and not is_file:
        raise InputError("--shape is for a model's file. Anything else has its sizes already.")
    if inputs is not None and not (is_file or is_folder):
        raise InputError("--inputs is for whole models, and this is a kernel.")
    shared_worker().start()
    where, model = (target, device, threads, rpc, rpc_key), None
    with Progress(quiet) as progress, contextlib.ExitStack() as stack:
        if is_file:
            machine = choose_machine([], *where)
            model = compiled_model(source, shapes, inputs, machine, weights, progress, stack)
        elif is_folder and task is None:
            model = tuned_model(Path(source), inputs)
        if model:
            subject = model.kernels[choose_task(model.tasks, task, model.name)]
        else:
            subject = load_subject(source, "main", task)
            require_model(task, [subject])
        explainer = Explainer(machine if is_file else choose_machine([subject], *where), weights)
        whole = explain_layers(model, explainer, measure, progress) if model and not task else None
        progress.stage("Explaining its heaviest kernel" if whole else "Explaining the schedule")
        result = _explain_kernel(subject, explainer, 0 if apply else advice, measure)
        applied, text = apply_advice(subject, explainer, apply, progress) if apply else (None, None)
    result |= {"model": whole, "applied": applied}
    if html:
        write_explanation(Path(html), result, subject.summary)
    if script:
        write_text(Path(script), text or subject.script())
    return result
