"""`loopcast compare`: schedules of one function, checked, timed, and told apart by cause."""

import collections
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tvm

from loopcast.base.errors import InputError
from loopcast.engine.verify import Untunable
from loopcast.explaining.contest import Placing, absence_of, hold_contest, speedup
from loopcast.explaining.explainer import Explainer, choose_machine
from loopcast.explaining.history import tuning_history
from loopcast.explaining.subjects import Subject, load_subject, require_model, require_outputs
from loopcast.lowering.marks import unmarked
from loopcast.lowering.runnable import as_runnable
from loopcast.measure.worker import shared_worker
from loopcast.report.pages import write_comparison
from loopcast.targets.devices import Device
from loopcast.workloads.workload import Workload

_ROUNDING = 1e-9


def _named(sources: tuple[Any, ...]) -> list[tuple[str, Any]]:
    given = sources[0] if len(sources) == 1 else None
    if isinstance(given, Mapping):
        named = [(str(name), source) for name, source in given.items()]
    else:
        listed = given if isinstance(given, list | tuple) else sources
        named = [(f"schedule {number}", source) for number, source in enumerate(listed, 1)]
    if not named:
        raise InputError("Name the schedules to compare.")
    return named


def _find_baseline(subjects: list[Subject]) -> Workload:
    known = next((each for each in subjects if each.origin), None)
    for subject in [known] if known else subjects:
        if plain := subject.plain:
            return Workload(f"{subject.name}, unscheduled", plain)
    return Workload(f"{subjects[0].name}, as it is", unmarked(subjects[0].module))


def _parameters(module: tvm.IRModule) -> str:
    types = [parameter.ty for parameter in module["main"].params]
    return ", ".join(
        f"{each.dtype}[{'x'.join(map(str, each.shape))}]" if hasattr(each, "shape") else "a scalar"
        for each in types
    )


def _require_same_parameters(baseline: Workload, subjects: list[Subject]) -> None:
    for subject in subjects:
        if (own := _parameters(subject.module)) != (wanted := _parameters(baseline.module)):
            raise InputError(
                f"Only schedules of one function compare. {subject.name} takes {own}; "
                f"the baseline ({baseline.name}) takes {wanted}."
            )


def differences(own: dict[str, Any], other: dict[str, Any]) -> list[dict[str, Any]]:
    """How much more time `own` spends on each work term than `other`, largest difference first.

    Terms are compared, as two schedules' blocks need not match. A difference takes its text from
    the side that spends more.
    """
    seconds: dict[str, float] = collections.defaultdict(float)
    largest: dict[tuple[str, int], dict[str, Any]] = {}
    for sign, account in ((1, own), (-1, other)):
        for cause in account["causes"]:
            seconds[cause["term"]] += sign * cause["seconds"]
            largest.setdefault((cause["term"], sign), cause)
    changes = [
        {**largest[term, 1 if change > 0 else -1], "seconds": change}
        for term, change in seconds.items()
        if abs(change) > _ROUNDING * own["predicted_seconds"]
    ]
    return sorted(changes, key=lambda change: -abs(change["seconds"]))


def _rank(baseline: dict[str, Any], entries: list[dict[str, Any]], is_measured: bool) -> str | None:
    """Adds each entry's speed-ups and differences, and returns the name of the fastest."""
    key = "measured_seconds" if is_measured else "predicted_seconds"
    runners = [each for each in entries if each[key] and not each["failure"]]
    fastest = min(runners, key=lambda each: each[key], default=None)
    for entry in entries:
        for kind in ("predicted", "measured"):
            times = baseline[f"{kind}_seconds"], entry[f"{kind}_seconds"]
            entry[f"{kind}_speedup"] = speedup(*times)
        entry["from_baseline"] = differences(entry, baseline)
        entry["from_fastest"] = differences(entry, fastest or entry)
    return fastest["name"] if fastest else None


def compare(
    *sources: Any,
    baseline: Any = None,
    target: Any = None,
    device: Device = None,
    threads: int | None = None,
    task: str | None = None,
    html: str | os.PathLike[str] | None = None,
    rpc: str | None = None,
    rpc_key: str | None = None,
    weights: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Compares Schedules, functions, .py files and tuning folders; or a list or dict of them.

    docs/explaining.md describes the arguments, and docs/formats.md the result.
    """
    named = _named(sources)
    require_outputs([html], [*(source for _, source in named), baseline, device, weights])
    shared_worker().start()
    subjects = [load_subject(source, name, task) for name, source in named]
    require_model(task, subjects)
    if baseline is None:
        reference = _find_baseline(subjects)
    else:
        given = load_subject(baseline, "baseline", task)
        reference = Workload(given.name, unmarked(given.module))
    _require_same_parameters(reference, subjects)
    explainer = Explainer(choose_machine(subjects, target, device, threads, rpc, rpc_key), weights)
    modules = [each.module for each in subjects]
    as_run = as_runnable(reference.module, explainer.target)
    accounts = [explainer.explain(each) for each in (as_run, *modules)]
    placings, reason = [Placing()] * len(accounts), None
    try:
        placings = hold_contest(reference, modules, explainer.machine)
        reason = absence_of(explainer.machine) or None
    except Untunable as obstacle:
        reason = str(obstacle)
    names = [reference.name, *(each.name for each in subjects)]
    first, *entries = (
        {"name": name, **account, **vars(placing)}
        for name, account, placing in zip(names, accounts, placings, strict=True)
    )
    for entry, subject in zip(entries, subjects, strict=True):
        entry["history"] = tuning_history(subject, explainer)
    result = {**explainer.describe(), "measured": reason is None, "unmeasured_reason": reason}
    result |= {"fastest": _rank(first, entries, reason is None)}
    result |= {"baseline": first, "schedules": entries}
    if html:
        write_comparison(Path(html), result)
    return result
