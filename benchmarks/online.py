"""Kernel speed against trials and against wall time, for `loopcast tune` and for stock TVM.

It makes the runs that are missing, so it resumes. Then it rebuilds the kernels of each workload and
times them together.
"""

import argparse
import collections
import dataclasses
import math
import statistics
import sys
from pathlib import Path

from common import RESULTS, ROOT, publish, spread, table
from online_runs import OURS, Run, plan
from tvm.s_tir import meta_schedule as ms

from loopcast.base.progress import duration
from loopcast.lowering.schedules import replay
from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.builder import build_all
from loopcast.measure.timing import Effort, Kernel, race, signature_of
from loopcast.targets.hardware import cpu_target
from loopcast.workloads.workload import load_workload

# No kernel leaves this race early, so every round gives a pair.
EVEN = Effort(
    rounds=31, slot_seconds=2e-3, contender_seconds=1e9, loser_seconds=1e9, patience_seconds=3
)
STOCK_TRIALS_FOR_NONE = 256


@dataclasses.dataclass(frozen=True)
class Point:
    run: Run
    trials: int
    wall_seconds: float
    seconds: float
    speed: float  # Against stock's last kernel.
    search_seconds: float | None  # Only ours reports it, and not for an algorithm's plans.


def measure(runs: list[Run]) -> list[Point]:
    """The runs of one workload. A speed is the median of paired ratios."""
    workload = load_workload(runs[0].workload)
    points = [(run, each) for run in runs for each in run.points()]
    points = [(run, each) for run, each in points if each.get("trace") or each.get("library")]
    traces = [*{each["trace"] for _, each in points if "trace" in each}]
    modules = [(replay(workload.serialized, each).mod, cpu_target(threads=1)) for each in traces]
    builds = dict(zip(traces, build_all(modules, math.inf), strict=True))
    paths = [builds[p["trace"]].path if "trace" in p else Path(p["library"]) for _, p in points]
    signature = signature_of(ms.arg_info.ArgInfo.from_entry_func(workload.module))
    distinct = [*dict.fromkeys(paths)]
    outcomes = race([Kernel(path, signature) for path in distinct], 1, EVEN, 60)
    samples = [outcomes[distinct.index(path)].samples for path in paths]
    for build in builds.values():
        remove_artifact(build.path)
    stock = [own for (run, _), own in zip(points, samples, strict=True) if run.arm == "stock"][-1]
    return [
        Point(
            run,
            each["trials"],
            each["wall_seconds"],
            statistics.median(own),
            statistics.median(a / b for a, b in zip(stock, own, strict=True)),
            (each.get("summary", {}).get("search") or {}).get("seconds"),
        )
        for (run, each), own in zip(points, samples, strict=True)
    ]


def state_at(points: list[Point], arm: str, trials: int) -> list[Point]:
    """Each seed's last point within this many trials."""
    own = sorted((p for p in points if p.run.arm == arm), key=lambda p: p.trials)
    return [*{p.run.seed: p for p in own if p.trials <= trials}.values()]


def headline(results: dict[str, list[Point]]) -> list[str]:
    budget = max(p.trials for each in results.values() for p in each if p.run.arm == OURS)
    lines, speeds, blind_speeds, walls, stock_wall = [], [], [], [], 0.0
    for name, points in results.items():
        (stock,) = state_at(points, "stock", sys.maxsize)
        (early,) = state_at(points, "stock", STOCK_TRIALS_FOR_NONE)
        ours = state_at(points, OURS, budget)
        speeds.append([p.speed for p in ours])
        blind_speeds.append([p.speed / early.speed for p in state_at(points, OURS, 0)])
        walls.append([p.wall_seconds for p in ours])
        stock_wall += stock.wall_seconds
        cells = [duration(stock.seconds), spread(speeds[-1]), spread(blind_speeds[-1])]
        lines.append([f"`{name}`", *cells, f"{stock.wall_seconds:.0f}", spread(walls[-1], ".0f")])
    means = (
        f"**{spread([*map(statistics.geometric_mean, zip(*each, strict=True))])}**"
        for each in (speeds, blind_speeds)
    )
    totals = [*map(sum, zip(*walls, strict=True))]
    lines.append(
        ["**Geometric mean; total**", "", *means, f"{stock_wall:.0f}", spread(totals, ".0f")]
    )
    header = [
        "Workload",
        "Stock's last kernel",
        f"Our speed after {budget} trials, against it",
        f"After 0, against stock's after {STOCK_TRIALS_FOR_NONE}",
        "Stock's wall time, s",
        f"Ours for {budget}, s",
    ]
    ratio = spread([stock_wall / total for total in totals], ".0f")
    own = [p for points in results.values() for p in state_at(points, OURS, budget)]
    own = [p for p in own if p.search_seconds is not None]
    share = sum(p.search_seconds for p in own) / sum(p.wall_seconds for p in own)
    return [
        table(header, lines),
        f"Stock takes {ratio} times our wall time. Where no algorithm wins, {share:.1%} of ours "
        "is the search, which holds all of the model's predictions and updates.",
    ]


def curve(results: dict[str, list[Point]], arm: str) -> list[tuple[int, float, float]]:
    """Trials, mean wall time and mean speed; over the arm's workloads and median seeds."""
    own = [points for points in results.values() if any(p.run.arm == arm for p in points)]
    line = []
    for trials in sorted({p.trials for points in own for p in points if p.run.arm == arm}):
        states = [state_at(points, arm, trials) for points in own]
        if all(states):
            walls = [statistics.median(p.wall_seconds for p in each) for each in states]
            speeds = [statistics.median(p.speed for p in each) for each in states]
            line.append((trials, statistics.fmean(walls), statistics.geometric_mean(speeds)))
    return line


def trials_to_reach(results: dict[str, list[Point]], arms: list[str]) -> str:
    lines = []
    for name, points in results.items():
        curves = [curve({name: points}, arm) for arm in arms]
        best = max(speed for line in curves for _, _, speed in line)
        cells = [
            ", ".join(
                str(next((trials for trials, _, speed in line if speed >= share * best), "never"))
                for share in (0.9, 0.95)
                if line
            )
            for line in curves
        ]
        lines.append([f"`{name}`", *cells])
    return table(["Workload", *arms], lines)


def plot(results: dict[str, list[Point]], arms: list[str]) -> None:
    from matplotlib.figure import Figure

    shared = {
        name: points for name, points in results.items() if {p.run.arm for p in points} == {*arms}
    }
    rows = [results] + [shared] * (0 < len(shared) < len(results))
    figure = Figure((10, 3.4 * len(rows)), layout="constrained")
    for row, panels in zip(rows, figure.subplots(len(rows), 2, squeeze=False), strict=True):
        for number, arm in enumerate(arms):
            if all(any(p.run.arm == arm for p in points) for points in row.values()):
                *axes, speeds = zip(*curve(row, arm), strict=True)
                for panel, axis in zip(panels, axes, strict=True):
                    panel.plot(axis, speeds, "o-", color=f"C{number}", label=arm, markersize=4)
        title = f"All {len(row)} workloads" if row is results else ", ".join(row)
        panels[0].set_xscale("symlog", linthresh=1, linscale=0.4)
        panels[0].set(xlabel="trials", ylabel="speed against stock's last kernel", title=title)
        panels[1].set(xlabel="wall time for a workload, s", xscale="log")
        panels[1].legend()
        for panel in panels:
            panel.grid(alpha=0.3)
            panel.set_ylim(bottom=0)
    figure.savefig(RESULTS / "online.png", dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", nargs="?", type=Path, default=ROOT / "configs" / "online.yaml")
    parser.add_argument("--dry-run", action="store_true", help="List the runs, and stop.")
    options = parser.parse_args()
    runs = plan(options.config)
    by_workload = collections.defaultdict(list)
    for run in runs:
        is_kept = run.path.exists()
        print("kept" if is_kept else "to run", *dataclasses.astuple(run), flush=True)
        if not is_kept and not options.dry_run:
            run.make()
        by_workload[run.workload].append(run)
    if options.dry_run:
        return
    results = {name: measure(own) for name, own in by_workload.items()}
    arms = [*dict.fromkeys(run.arm for run in runs)]
    plot(results, arms)
    publish(
        "online",
        "Tuning, against stock MetaSchedule",
        "Ours are medians over seeds, with the range. Stock has one seed.",
        *headline(results),
        "Trials to reach 90% and 95% of the best speed of any arm, among the budgets run:",
        trials_to_reach(results, arms),
        "![Speed against trials and wall time](online.png)",
    )


if __name__ == "__main__":
    main()
