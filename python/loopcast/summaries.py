"""The commands' results in words."""

import shlex
from pathlib import Path
from typing import Any

from loopcast.progress import duration


def _verification(summary: dict[str, Any]) -> str:
    if not summary["verified"]:
        return "The kernel is unverified: it has never run."
    return (
        f"Verified against the original: relative error {summary['error']:.2g}, "
        f"tolerance {summary['tolerance']:.2g}."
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
    if not summary["tensorized"]:
        return f"tensorized: no, because {summary['untensorized_reason']}."
    mapping = summary["mapping"]
    groups = [
        f"{side} {'*'.join(mapping[side])}" for side in ("rows", "lanes", "depth") if mapping[side]
    ]
    tile = "x".join(map(str, mapping["tile"]))
    return (
        f"tensorized: yes, on {mapping['intrinsic']} in tiles of {tile}, with {', '.join(groups)}."
    )


def tuning(summary: dict[str, Any], out: Path) -> str:
    library = shlex.quote(str(out / "module.so"))
    effort = f"{summary['trials']} trials in {summary['wall_seconds']:.0f} s"
    if summary["status"] == "tuned":
        lines = [
            f"{summary['workload']}: {duration(summary['seconds'])}, "
            f"{summary['gflops']:.1f} GFLOP/s, "
            f"{summary['speedup']:.1f}x the original's speed, after {effort}.",
            _verification(summary),
        ]
    elif summary["status"] == "predicted":
        lines = [
            f"{summary['workload']}: {duration(summary['predicted_seconds'])} predicted on "
            f"{summary['hardware']['name']}, and not measured; {effort}.",
            _verification(summary),
        ]
    else:
        lines = [
            f"{summary['workload']}: kept the original, because {summary['reason']}; {effort}."
        ]
    lines.append(_tensorization(summary))
    lines += _search(summary["search"]) if summary["search"] else []
    lines += [f"Failed trials, {cause}: {count}." for cause, count in summary["failures"].items()]
    if summary["threads"]:
        use = f", and set TVM_NUM_THREADS={summary['threads']}"
    else:
        use = f"; its CUDA source is {shlex.quote(str(out / 'kernel.cu'))}"
    lines.append(f"Load {library} with tvm.runtime.load_module{use}.")
    return "\n".join(lines)


def plan(sweep: dict[str, Any]) -> str:
    total = f"{len(sweep['workloads'])} workloads, at most {sweep['measurements']} measurements."
    return "\n".join([*sweep["workloads"], total])


def collection(added: dict[str, int], out: Path) -> str:
    return f"Added {added['measurements']} measurements to {out}; {added['failures']} are failures."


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
