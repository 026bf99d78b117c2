"""A whole model's time by layer, by kernel and by cause. src/explain/layers.h computes it."""

import contextlib

from loopcast.base.progress import Progress
from loopcast.engine.building import scratch_in
from loopcast.explaining.contest import absence_of
from loopcast.explaining.explainer import Explainer
from loopcast.explaining.models import Entry, Model
from loopcast.measure.array_files import write_arrays
from loopcast.measure.executor import ORIGINAL_TIMEOUT

_PROFILING_SECONDS = 2.0
# A layer is named for a node whose operator has one of these in its name, if it has such a node.
_PRODUCTS = ("conv", "matmul", "gemm", "einsum", "attention", "lstm", "gru", "rnn")


def _principal(nodes: list[Entry]) -> Entry | None:
    products = (each for each in nodes if any(w in each["operator"].lower() for w in _PRODUCTS))
    return next(products, nodes[0] if nodes else None)


def _sites_of(model: Model) -> list[Entry]:
    """Where the nodes are not known, each task stands for all its calls."""
    if model.sites is not None:
        return model.sites
    unknown = {"weight_bytes": 0, "weight_bits": 0, "nodes": []}
    return [
        {"task": place, "calls": each["calls"], **unknown}
        for place, each in enumerate(model.tasks)
        if each["status"] != "skipped"
    ]


def _group(sites: list[Entry], tasks: list[Entry]) -> tuple[list[Entry], list[int]]:
    """The layers, and each site's. Sites with the same principal node are one layer."""
    layers: list[Entry] = []
    known: dict[object, int] = {}
    places = []
    for site in sites:
        node, kernel = _principal(site["nodes"]), tasks[site["task"]]["name"]
        places.append(known.setdefault(node["position"] if node else kernel, len(layers)))
        if places[-1] == len(layers):
            name, operator = (node["name"], node["operator"]) if node else (kernel, None)
            layers.append({"name": name, "operator": operator, "nodes": [], "kernels": []})
        layer = layers[places[-1]]
        layer["nodes"] += [each for each in site["nodes"] if each not in layer["nodes"]]
        layer["nodes"].sort(key=lambda each: each["position"])
        layer["kernels"] += [kernel] * (kernel not in layer["kernels"])
    return layers, places


def _profile(model: Model, explainer: Explainer, progress: Progress) -> tuple[Entry, str | None]:
    """What the job gives; or nothing, and why."""
    executor = explainer.machine.executor
    if executor is None:
        return {}, absence_of(explainer.machine)
    if executor.tracker:
        return {}, "a running model's kernels cannot be timed through RPC"
    if model.sites is None:
        return {}, model.untraced_reason
    sites = [[each["symbol"], each["step"], each["calls"], each["within"]] for each in model.sites]
    job = {"kind": "model_profile", "threads": explainer.threads, "timed": True, "sites": sites}
    with contextlib.ExitStack() as stack:
        write_arrays(inputs := scratch_in(stack) / "inputs.npz", model.inputs().values())
        job |= {"path": str(model.library()), "inputs": str(inputs), "seconds": _PROFILING_SECONDS}
        progress.stage("Profiling the model")
        (reply,) = executor.run([job], ORIGINAL_TIMEOUT)
    if "failure" in reply:
        return {}, f"the model does not run ({reply['detail']}). It may need --inputs FILE.npz"
    return reply["value"], None


def explain_layers(model: Model, explainer: Explainer, measure: bool, progress: Progress) -> Entry:
    """docs/formats.md describes the result."""
    sites = _sites_of(model)
    layers, places = _group(sites, model.tasks)
    profile, reason = _profile(model, explainer, progress) if measure else ({}, None)
    times = profile.get("sites", [(0.0, each["calls"]) for each in sites])
    called = [*dict.fromkeys(each["task"] for each in sites)]
    rows = [
        (layer, called.index(s["task"]), calls, s["weight_bytes"], s["weight_bits"], seconds)
        for s, layer, (seconds, calls) in zip(sites, places, times, strict=True)
    ]
    kernels = [model.kernels[place] for place in called]
    measured = profile.get("seconds"), profile.get("clock_hz")
    account = explainer.model_account(kernels, rows, len(layers), measured)
    named = [{key: model.tasks[place][key] for key in ("name", "status")} for place in called]
    for key, entries in (("layers", layers), ("kernels", named)):
        account[key] = [own | sums for own, sums in zip(entries, account[key], strict=True)]
    reasons = {"unmeasured_reason": reason, "untraced_reason": model.untraced_reason}
    return {"name": model.name, "clock_hz": measured[1], **account, **reasons}
