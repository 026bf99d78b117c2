"""The results of `loopcast db` as text."""

from typing import Any

from loopcast.base.progress import duration
from loopcast.base.terminal import printable, table

Report = dict[str, Any]

_MOST_FAULTS = 20


def _faults(title: str, faults: list[Report]) -> list[str]:
    lines = [f"  {each['place']}: {each['reason']}." for each in faults[:_MOST_FAULTS]]
    more = ["  --json lists them all."] if faults[_MOST_FAULTS:] else []
    return [f"{title}: {len(faults)}.", *lines, *more] if faults else []


def _findings(report: Report) -> list[str]:
    lines = [f"Sound records: {report['records']}. Workloads: {report['workloads']}."]
    if report["old_workloads"]:
        lines.append(f"Workloads from an older TVM: {report['old_workloads']}.")
    return lines + _faults("Misfiled", report["misfiled"]) + _faults("Bad lines", report["faults"])


def listing(report: Report) -> str:
    rows = [["Workload", "Digest", "Target", "Records", "Failed", "Best"]]
    for task in report["tasks"]:
        names = [str(task[key]) for key in ("workload", "digest", "target", "records", "failed")]
        rows.append([*names, duration(task["best_seconds"]) if task["best_seconds"] else ""])
    return printable(table(rows, {3, 4, 5}) + _faults("Bad lines", report["faults"]))


def verdict(report: Report) -> str:
    mend = "upgrade" if report["old_workloads"] else "repair"
    advice = (
        "It is sound." if report["sound"] else f"Mend it with: loopcast db {mend} DIR --out NEW"
    )
    return printable([*_findings(report), advice])


def writing(report: Report) -> str:
    written = [f"Wrote {count} records to {folder}." for folder, count in report["written"].items()]
    return printable(_findings(report) + written)
