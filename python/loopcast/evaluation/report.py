"""The results of `eval` as a table, as files and as a plot. It imports no TVM."""

import importlib.util
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from loopcast.base.errors import DataError, InputError, data_errors
from loopcast.base.files import (
    make_folder,
    read_text,
    refuse_overwriting,
    replacing,
    require_writable,
    write_text,
)

Report = dict[str, Any]

FORMAT = 1
_FILES = ("eval.json", "eval.md", "eval.png")


def _cell(estimate: dict[str, Any] | None) -> str:
    if estimate is None:
        return ""
    error = "" if estimate["error"] is None else f" ± {estimate['error']:.3f}"
    return f"{estimate['mean']:.3f}{error}"


def _literal(name: str) -> str:
    """Escapes a user's text for a Markdown table."""
    return "".join(f"\\{c}" if c in "\\|<>[]*`" else c for c in " ".join(name.split()))


def table(report: Report) -> str:
    """Markdown that also reads well in a terminal. Errors are standard errors over workloads."""
    rows = [["set", "ranker", "workloads", *report["metrics"]]]
    for line in report["summary"]:
        cells = (_cell(line.get(name)) for name in report["metrics"])
        rows.append(
            [_literal(line["set"]), _literal(line["ranker"]), str(line["workloads"]), *cells]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def _read(path: Path) -> Report:
    text = read_text(path)
    try:
        with data_errors():
            report = json.loads(text)
            if report["format"] == FORMAT:
                table(report)  # It reads every part of the summary.
                report["workloads"] = [{"ranker": x["ranker"], **x} for x in report["workloads"]]
    except DataError as error:
        raise InputError(f"{path} is not a result of `loopcast eval`.") from error
    if report["format"] != FORMAT:
        raise InputError(f"{path} has format {report['format']}. Upgrade loopcast.")
    return report


def join(runs: Sequence[Path]) -> Report:
    """Earlier runs side by side. Each ranker's name gains its run's."""
    joined: Report = {"format": FORMAT, "metrics": [], "summary": [], "workloads": []}
    for run in runs:
        report = _read(run / "eval.json" if run.is_dir() else run)
        joined["metrics"] = [*dict.fromkeys([*joined["metrics"], *report["metrics"]])]
        for part in ("summary", "workloads"):
            joined[part] += [{**x, "ranker": f"{run}: {x['ranker']}"} for x in report[part]]
    joined["summary"].sort(key=lambda line: (line["set"] == "overall", line["set"]))
    return joined


def plot(report: Report, path: Path) -> None:
    from matplotlib.figure import Figure

    sets = [*dict.fromkeys(line["set"] for line in report["summary"])]
    rankers = [*dict.fromkeys(line["ranker"] for line in report["summary"])]
    shown = ["kendall_tau", [name for name in report["metrics"] if name.startswith("top")][-1]]
    figure = Figure((11, 1.2 + len(sets) * (0.2 + 0.14 * len(rankers))), layout="constrained")
    panels = figure.subplots(1, len(shown), sharey=True)
    height = 0.8 / len(rankers)
    for panel, metric in zip(panels, shown, strict=True):
        bars = []
        for number, ranker in enumerate(rankers):
            lines = [x for x in report["summary"] if x["ranker"] == ranker and x.get(metric)]
            places = [sets.index(x["set"]) - 0.4 + (number + 0.5) * height for x in lines]
            means = [line[metric]["mean"] for line in lines]
            errors = [line[metric]["error"] or 0 for line in lines]
            bars.append(panel.barh(places, means, height, xerr=errors))
        panel.set(title=metric, axisbelow=True)
        panel.set_xlim(right=1)
        panel.grid(axis="x", alpha=0.3)
    panels[0].set_yticks(range(len(sets)), sets, parse_math=False)
    panels[0].invert_yaxis()
    legend = figure.legend(bars, rankers, loc="outside lower center", ncols=min(len(rankers), 4))
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.savefig(path, format="png", dpi=110)


def prepare_folder(out: Path | None, inputs: Iterable[object]) -> None:
    """Makes the folder. Only the files of an earlier evaluation may be replaced there."""
    if out is None:
        return
    make_folder(out)
    paths = [out / name for name in _FILES]
    for path in paths:
        require_writable(path)
    refuse_overwriting(paths, inputs)
    if found := [path for path in paths if os.path.lexists(path)]:
        try:
            _read(out / "eval.json")  # It is written first.
        except InputError:
            raise InputError(
                f"{found[0]} is not from `loopcast eval`, and would be replaced. "
                "Move it, or name another folder."
            ) from None


def write(report: Report, out: Path) -> bool:
    """Writes the files, and returns whether the plot was drawn, which needs matplotlib."""
    for name, text in (("eval.json", json.dumps(report, indent=1)), ("eval.md", table(report))):
        write_text(out / name, text + "\n")
    if not importlib.util.find_spec("matplotlib"):
        return False
    with replacing(out / "eval.png") as partial:
        plot(report, partial)
    return True
