"""The commands' results in words."""

import platform
import shlex
from pathlib import Path
from typing import Any

from loopcast.base.progress import duration
from loopcast.base.terminal import printable, table
from loopcast.formats.summary import is_kernel

_REFERENCES = {
    "onnxruntime": "onnxruntime",
    "outputs": "the given outputs",
    "unscheduled": "the unscheduled original",
    "widened": "the original computed in float64",
}


def describe_reference(reference: str, reason: str | None = None) -> str:
    """`reason` says why a model's is not onnxruntime."""
    return _REFERENCES[reference] + (f", as {reason}" if reason and reference != "outputs" else "")


def _verification(summary: dict[str, Any]) -> str:
    if not summary["verified"]:
        reason = (summary.get("unverified_reason") or "it has never run").removesuffix(".")
        return f"The {'kernel' if is_kernel(summary) else 'model'} is unverified: {reason}."
    # The first release had one reference, and did not name it.
    reference = summary.get("reference", "unscheduled"), summary.get("reference_reason")
    places = {"interpreter": " on the PTX interpreter, with no GPU,", "emulator": " under QEMU"}
    where = places.get(summary.get("verified_on", ""), "")
    share = summary.get("compared") or 1
    sample = f", on a sample of {100 * share:.2g}% of its results" if share < 1 else ""
    return (
        f"Verified{where} against {describe_reference(*reference)}{sample}: "
        f"relative error {summary['error']:.2g}, tolerance {summary['tolerance']:.2g}."
    )


def _search(search: dict[str, Any]) -> list[str]:
    looked_at = search["drafted"] + search["rejected"] + search["scored"]
    lines = [f"The search looked at {looked_at:,} candidates in {search['seconds']:.1f} s."]
    if search["mappings"]["enumerated"]:
        removed = ", ".join(
            f"{rule.replace('_', ' ')} {n:,}" for rule, n in search["pruned"].items()
        )
        lines.append(
            f"It took {len(search['mappings']['kept'])} of {search['mappings']['enumerated']} "
            f"mappings. Removed by each resource rule: {removed}."
        )
    lines += [
        f"TVM replayed each candidate of sketch {sketch}, which is slow: {reason}."
        for sketch, reason in search["replayed_sketches"].items()
    ]
    return lines


def _tensorization(summary: dict[str, Any]) -> str:
    if summary["tensorized"] is None:
        return "tensorized: not checked, as the run was interrupted."
    if not summary["tensorized"]:
        return f"tensorized: no, because {summary['untensorized_reason']}."
    mapping = summary["mapping"]
    sides = [side for side in ("rows", "lanes", "depth") if mapping[side]]
    groups = [f"{side} {'*'.join(mapping[side])}" for side in sides]
    groups += [f"the algorithm {mapping['plan']['algorithm']}"] if "plan" in mapping else []
    tile = "x".join(map(str, mapping["tile"]))
    return (
        f"tensorized: yes, on {mapping['intrinsic']} in tiles of {tile}, with {', '.join(groups)}."
    )


def _task_row(task: dict[str, Any]) -> list[str]:
    times = [duration(task[key]) if task[key] else "" for key in ("original_seconds", "seconds")]
    if task["status"] == "predicted":
        times[1] = f"~{duration(task['predicted_seconds'])}"
    outcome = task["status"] + (", tensorized" if task["tensorized"] else "")
    outcome += f": {task['reason']}" if task["reason"] else ""
    counts = [
        f"{task['calls']:.4g}" if task["calls"] % 1 else f"{task['calls']:.0f}",
        f"{task['share']:.1%}",
        str(task["trials"]),
    ]
    return [task["name"], *counts, *times, outcome]


def coverage_rows(tasks: list[dict[str, Any]]) -> list[list[str]]:
    header = ["Task", "Calls", "Share", "Trials", "Before", "After", "Outcome"]
    return [header, *map(_task_row, sorted(tasks, key=lambda task: -task["share"]))]


def coverage_table(tasks: list[dict[str, Any]]) -> list[str]:
    rows = [[n if len(n) <= 44 else n[:41] + "...", *rest] for n, *rest in coverage_rows(tasks)]
    return table(rows, {1, 2, 3, 4, 5})


def _ranges(summary: dict[str, Any]) -> list[str]:
    if not (ranges := summary.get("ranges")):
        return []
    served = " and ".join(f"{name} {low}..{high}" for name, (low, high) in ranges.items())
    timed = " and ".join(f"{name} {size}" for name, size in summary["timed_sizes"].items())
    checked = ", ".join("x".join(map(str, x.values())) for x in summary.get("checked_sizes", ()))
    lines = [f"It serves {served}. Its time is for {timed}."]
    lines += [f"It was checked at {checked}."] if checked else []
    if count := summary["general_kernels"]:
        lines.append(f"Kernels with one program for all sizes, which is not tuned: {count}.")
    return lines


def _model(summary: dict[str, Any], effort: str) -> list[str]:
    result = f"about {duration(summary['predicted_seconds'] or 0)} by its tasks, and not measured"
    if summary["seconds"]:
        result = duration(summary["seconds"])
    if summary["speedup"] and "reference" in summary:
        rival = duration(summary["original_seconds"])
        result += f", {summary['speedup']:.2f}x the speed of onnxruntime ({rival}), timed in turn"
    hits = f"{summary['hits']} of its {summary['kernels']} kernels have a schedule"
    cached = sum(each.get("cached", False) for each in summary["tasks"])
    return [
        f"{summary['workload']}: {result}; {effort}.",
        hits + (f", {cached} of them from the cache." if cached else "."),
        _verification(summary),
        *_ranges(summary),
    ]


def _kernel(summary: dict[str, Any], effort: str) -> list[str]:
    if summary["status"] == "tuned":
        gain = f"{summary['speedup']:.1f}x the original's speed, " if summary["speedup"] else ""
        lines = [
            f"{summary['workload']}: {duration(summary['seconds'])}, "
            f"{summary['gflops']:.1f} GFLOP/s, {gain}after {effort}.",
            _verification(summary),
        ]
    elif summary["status"] == "predicted":
        lines = [
            f"{summary['workload']}: {duration(summary['predicted_seconds'])} predicted on "
            f"{summary['hardware']['name']}, and not measured; {effort}.",
            _verification(summary),
        ]
    else:
        kept = "kept the original" + ("" if summary["measured"] else ", unmeasured")
        lines = [f"{summary['workload']}: {kept}, because {summary['reason']}; {effort}."]
        lines += [] if summary["threads"] else [_verification(summary)]
    if summary.get("variant") == "wide sums":
        lines.append("It sums in float32, as the kernel's own narrow sums are far off.")
    if summary["values"] and summary["status"] != "original":
        values = ", ".join(f"{name}={value}" for name, value in summary["values"].items())
        lines.append(f"That is for {values}. With other sizes or integers, it runs the original.")
    return [*lines, _tensorization(summary)]


def headline(summary: dict[str, Any]) -> list[str]:
    effort = f"{summary['trials']} trials in {summary['wall_seconds']:.0f} s"
    lines = (_model if "tasks" in summary else _kernel)(summary, effort)
    if summary["earlier_trials"]:
        lines.append(f"It took up {summary['earlier_trials']} trials of earlier runs.")
    return lines if summary["finished"] else ["This is the best of an unfinished run.", *lines]


def _bundle(state: dict[str, Any] | None) -> list[str]:
    if not state or not state["waiting"]:
        return [f"Nothing in the bundle {state['path']} is left to measure."] if state else []
    script, results = (shlex.quote(str(Path(state["path"], name))) for name in ("run", "results"))
    return [
        f"{state['waiting']} of the bundle's {state['batches']} batches have no results yet. On "
        f"the machine that it is for, run: sh {script}",
        f"Then copy {results} back to the same place here, and give this command again.",
    ]


def tuning(summary: dict[str, Any], out: Path) -> str:
    lines = [*coverage_table(summary["tasks"]), ""] if summary.get("tasks") else []
    lines += headline(summary)
    lines += _search(summary["search"]) if summary.get("search") else []
    lines += [f"Failed trials, {cause}: {count}." for cause, count in summary["failures"].items()]
    has_source = not summary["threads"] and "tasks" not in summary
    source = f"; its CUDA source is {shlex.quote(str(out / 'kernel.cu'))}" * has_source
    way = f"Call it with loopcast.load({str(out)!r})"
    architecture = (summary.get("target") or {}).get("mtriple", "").partition("-")[0]
    if summary.get("verified_on") == "emulator" or architecture not in ("", platform.machine()):
        way = f"Take it to that CPU with: loopcast export {shlex.quote(str(out))} --out FOLDER"
    elif "CPU cannot run" in (summary.get("unverified_reason") or ""):
        way = "Copy the folder to that CPU, and load or export it there"
    lines.append(f"{way}{source}.")
    return printable([*lines, *_bundle(summary.get("bundle"))])


def plan(sweep: dict[str, Any]) -> str:
    total = f"{len(sweep['workloads'])} workloads, at most {sweep['measurements']} measurements."
    return "\n".join([*sweep["workloads"], total])


def collection(added: dict[str, Any], out: Path) -> str:
    line = f"Added {added['measurements']} measurements to {out}; {added['failures']} are failures."
    return "\n".join([line, *_bundle(added.get("bundle"))])


def importing(report: dict[str, Any], out: Path) -> str:
    lines = [f"Kept {report['kept']} records of {report['workloads']} workloads, in {out}."]
    lines += [
        f"Dropped {each['records']}, as {reason}. The first: {each['first']}."
        for reason, each in report["dropped"].items()
    ]
    if report["kept"] and not report["device"]:
        lines.append("No log names its device. To train on these or score them, give --device.")
    return "\n".join(lines)


def training(report: dict[str, Any]) -> str:
    lines = [
        f"Wrote {report['weights']}, trained on {report['measurements']} measurements "
        f"of {report['workloads']} workloads."
    ]
    lines += [
        f"{split.capitalize()}: Kendall tau {metrics['kendall_tau']:.3f}, "
        f"Spearman {metrics['spearman']:.3f}, top-1 {metrics['top1']:.3f}, "
        f"top-5 {metrics['top5']:.3f}, times within {metrics['time_error']:.2f}x."
        for split in ("training", "validation")
        if (metrics := report[split])
    ]
    return "\n".join(lines)
