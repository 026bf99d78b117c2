"""Tuned kernels against OpenBLAS, onnxruntime and stock MetaSchedule; and the ablation.

Finished tunings are kept in runs/tensorization, so it resumes.
`--tune I/N` only makes a share of the one-thread tunings, which can run pinned side by side.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import tensor_suite as suite
import tvm
from common import RESULTS, ROOT, publish, table
from online_runs import Run
from tensor_suite import Tuning

from loopcast.lowering.schedules import replay
from loopcast.targets.hardware import cpu_target, describe_local
from loopcast.workloads.program import Program
from loopcast.workloads.workload import load_workload

STOCK_TRIALS = 256
FLOATS = [*suite.PRODUCTS, *suite.CONVOLUTIONS]


def plan(seeds: int) -> list[Tuning]:
    others = [arm for arm in suite.ARMS if arm != suite.OURS]
    return [
        *(Tuning(each, seed=seed) for seed in range(seeds) for each in FLOATS),
        *(Tuning(each) for each in [*suite.INTEGER_PRODUCTS, *suite.OTHERS]),
        *(Tuning(each, arm=arm) for arm in others for each in suite.SUBSET),
        *(Tuning(each, threads=2) for each in FLOATS),
    ]


def stock_library(workload: str, folder: Path) -> str:
    """Stock ran on one core, whatever this process may use."""
    run = Run("stock", workload, STOCK_TRIALS, 0)
    path = RESULTS / "stock" / f"{describe_local()['mcpu']}-1-core" / run.path.name
    if not path.exists():
        command = ["taskset", "-c", "0", sys.executable, ROOT / "benchmarks" / "stock.py", "stock"]
        subprocess.run(
            [*command, workload, str(STOCK_TRIALS), "0", path], check=True, capture_output=True
        )
    trace = json.loads(path.read_text())["points"][-1]["trace"]
    library = str(folder / f"{path.stem}.so")
    module = replay(load_workload(workload).serialized, trace).mod
    tvm.tirx.build(module, cpu_target(threads=1)).export_library(library)
    return library


def ratio(slower: list[float], faster: list[float]) -> float:
    return statistics.median(a / b for a, b in zip(slower, faster, strict=True))


class Race:
    """One workload's tunings at one thread count, with its peers."""

    def __init__(self, tunings: list[Tuning], times: dict, has_stock: bool) -> None:
        self.workload, self.vendor, self.peak = tunings[0].workload, times["vendor"], times["peak"]
        self.stock = times["ours"][-1] if has_stock else None
        self.times = dict(zip(tunings, times["ours"], strict=False))
        self.ours = [each for each in tunings if each.arm == suite.OURS and each.trials]
        self.operations = sum(
            Program(load_workload(self.workload).module).counts().operations.values()
        )

    def against(self, peer: list[float]) -> list[float]:
        return [ratio(peer, self.times[each]) for each in self.ours]

    def rate(self) -> float:
        return statistics.fmean(
            self.operations / statistics.median(self.times[each]) for each in self.ours
        )

    def share_of_peak(self) -> float:
        return statistics.fmean(self.against([self.operations / rate for rate in self.peak]))

    def mapping(self) -> str:
        summary = self.ours[0].summary
        if not summary["tensorized"]:
            return "TVM's space"
        mapping = summary["mapping"]
        way = f"lanes {'*'.join(mapping['lanes'])}" if mapping["lanes"] else summary["variant"]
        return "{}x{}, {}".format(*mapping["tile"], way)


def hold_races(
    tunings: list[Tuning], threads: int, folder: Path, with_stock: list[str]
) -> dict[str, Race]:
    entrants: dict[str, list[Tuning]] = {}
    for each in tunings:
        if each.threads == threads:
            entrants.setdefault(each.workload, []).append(each)
    lines = [
        json.dumps(
            [
                name,
                [str(each.folder / "module.so") for each in own]
                + [stock_library(each, folder) for each in with_stock if each == name],
            ]
        )
        for name, own in entrants.items()
    ]
    command = [sys.executable, ROOT / "benchmarks" / "peers.py", str(threads)]
    answers = subprocess.run(
        command, input="\n".join(lines), stdout=subprocess.PIPE, text=True, check=True
    )
    return {
        name: Race(own, json.loads(line), name in with_stock)
        for (name, own), line in zip(entrants.items(), answers.stdout.splitlines(), strict=True)
    }


def cell(ratios: list[float]) -> str:
    mean = f"{statistics.geometric_mean(ratios):.2f}"
    return mean if len(ratios) == 1 else f"{mean} ({min(ratios):.2f} to {max(ratios):.2f})"


def against_vendor(names: list[str], races: list[dict[str, Race]]) -> str:
    header = ["Workload", "Seed 0's tile"]
    for threads in ("One thread", "Two threads")[: len(races)]:
        header += [threads, "GFLOP/s", "Of peak"]
    rows = [[name, races[0][name].mapping()] for name in names] + [["**Geometric mean**", ""]]
    for own in races:
        ratios = [own[name].against(own[name].vendor) for name in names]
        for row, name, each in zip(rows, names, ratios, strict=False):
            row += [cell(each), f"{own[name].rate() / 1e9:.0f}", f"{own[name].share_of_peak():.0%}"]
        rows[-1] += [cell([*map(statistics.geometric_mean, zip(*ratios, strict=True))]), "", ""]
    return table(header, rows)


def against_stock(names: list[str], races: dict[str, Race]) -> str:
    ratios = {name: races[name].against(races[name].stock) for name in names if races[name].stock}
    rows = [
        [
            name.replace(f",{suite.INT8}", ""),
            races[name].mapping(),
            f"{races[name].rate() / 1e9:.0f}",
            cell(ratios[name]) if name in ratios else "",
        ]
        for name in names
    ]
    mean = cell([*map(statistics.geometric_mean, zip(*ratios.values(), strict=True))])
    return table(
        ["Workload", "Seed 0's tile", "GOP/s", "Against stock"],
        [*rows, ["**Geometric mean**", "", "", mean]],
    )


def ablation(races: dict[str, Race]) -> str:
    ratios = [
        [ratio(races[name].vendor, races[name].times[Tuning(name, arm=arm)]) for arm in suite.ARMS]
        for name in suite.SUBSET
    ]
    rows = [
        [name, *(f"{each:.2f}" for each in own)]
        for name, own in zip(suite.SUBSET, ratios, strict=True)
    ]
    means = [f"{statistics.geometric_mean(each):.2f}" for each in zip(*ratios, strict=True)]
    walls = [
        f"{sum(Tuning(name, arm=arm).summary['wall_seconds'] for name in suite.SUBSET):.0f}"
        for arm in suite.ARMS
    ]
    return table(
        ["Workload", *suite.ARMS],
        [*rows, ["**Geometric mean**", *means], ["Seconds of tuning", *walls]],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="of the float kernels on one thread")
    parser.add_argument("--tune", metavar="I/N")
    options = parser.parse_args()
    tunings = plan(options.seeds)
    share, shares = map(int, (options.tune or "1/1").split("/"))
    for each in [each for each in tunings if each.threads == 1 or not options.tune][
        share - 1 :: shares
    ]:
        each.make()
    if options.tune:
        return
    with tempfile.TemporaryDirectory() as folder:
        with_stock = {1: [*suite.SUBSET, *suite.INTEGER_SUBSET], 2: []}
        races = [hold_races(tunings, n, Path(folder), own) for n, own in with_stock.items()]
    peaks = (
        statistics.median(rate for race in own.values() for rate in race.peak) / 1e9
        for own in races
    )
    publish(
        "tensorization",
        "Tensorized kernels against vendors' libraries",
        f"Speed over the peer's, after {suite.TRIALS} trials. Float kernels on one thread "
        f"have {options.seeds} seeds, whose range is in brackets; all else has one. "
        "The peak was {:.0f} GFLOP/s on one thread and {:.0f} on two.".format(*peaks),
        "## Matrix products, against OpenBLAS",
        against_vendor(suite.PRODUCTS, races),
        "## Convolutions, against onnxruntime",
        against_vendor([*suite.CONVOLUTIONS], races),
        "## Other operators, against whichever of the two has them",
        against_vendor(suite.OTHERS, races[:1]),
        f"## float32 against stock's {STOCK_TRIALS} trials, on one thread",
        against_stock(suite.SUBSET, races[0]),
        "## uint8 x int8 against the same",
        "Every result equals NumPy's, with rows of 255 and columns of -128 among the inputs.",
        against_stock(suite.INTEGER_PRODUCTS, races[0]),
        "## Ablation, against the vendor's library on one thread",
        ablation(races[0]),
    )


if __name__ == "__main__":
    main()
