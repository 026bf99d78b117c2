"""Whole models against onnxruntime and stock MetaSchedule. Only missing runs are made."""

import json
import statistics
import subprocess
import sys
from pathlib import Path

from common import ROOT, publish, spread, table
from memory import peak_bytes
from networks import SHAPES, network_file

NETWORKS = ["resnet18", "mobilenet_v2", "minilm"]
SECONDS = 200
RUNS = ROOT / "runs" / "models"


def script(name: str, *arguments: object) -> str:
    command = [sys.executable, str(ROOT / "benchmarks" / name), *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def ours(name: str, threads: int, budget: str, amount: int) -> Path:
    folder = RUNS / f"{budget}-{name}-{threads}"
    if not (folder / "peak").exists():
        shapes = SHAPES.get(name, {}).items()
        options = [f"--shape={key}={'x'.join(map(str, shape))}" for key, shape in shapes]
        options += [f"--{budget}={amount}", f"--threads={threads}", f"--out={folder}"]
        peak = peak_bytes(str(network_file(name, RUNS)), *options, interval=1)
        (folder / "peak").write_text(str(peak))
    return folder


def stock(name: str, threads: int) -> Path:
    folder = RUNS / f"stock-{name}-{threads}"
    if not (folder / "summary.json").exists():
        script("stock_model.py", name, threads, SECONDS, folder)
    return folder


def ratios(slower: list[float], faster: list[float]) -> list[float]:
    return [a / b for a, b in zip(slower, faster, strict=True)]


def quartiles(values: list[float]) -> str:
    return spread(statistics.quantiles(values, n=4))


def rows_for(threads: int) -> tuple[list[list[object]], list[list[object]]]:
    speeds, costs, medians = [], [], []
    for name in NETWORKS:
        folders = [ours(name, threads, "time", SECONDS), ours(name, threads, "trials", 0)]
        folders.append(stock(name, threads))
        libraries = (folder / "module.so" for folder in folders)
        race = json.loads(script("model_race.py", threads, network_file(name, RUNS), *libraries))
        vendor, tuned, predicted, by_stock = race["times"]
        leads = [ratios(vendor, tuned), ratios(vendor, predicted), ratios(by_stock, tuned)]
        medians.append([statistics.median(each) for each in leads])
        times = [f"{1e3 * statistics.median(each):.1f}" for each in (vendor, tuned)]
        speeds.append([name, threads, *times, *map(quartiles, leads)])
        timed, untimed, theirs = (json.loads((f / "summary.json").read_text()) for f in folders)
        peak = max(int((folder / "peak").read_text()) for folder in folders[:2])
        walls = [f"{each['wall_seconds']:.0f}" for each in (timed, untimed)]
        trials = [len(timed["tasks"]), timed["trials"], theirs["trials"]]
        error = f"{max(race['errors'][:2]):.1e}"
        costs.append([name, threads, *trials, *walls, error, f"{peak / 1e9:.2f}"])
    means = [f"**{statistics.geometric_mean(each):.2f}**" for each in zip(*medians, strict=True)]
    return [*speeds, ["**Geometric mean**", threads, "", "", *means]], costs


def main() -> None:
    (speeds, costs), (more_speeds, more_costs) = rows_for(1), rows_for(2)
    start = ["Model", "Threads"]
    leads = ["Against onnxruntime", "The same with no trials", "Against stock"]
    efforts = ["Tasks", "Trials", "Stock's trials", "Seconds", "With no trials"]
    publish(
        "models",
        "Whole models",
        f"Both tuners had {SECONDS} s, and one seed. A speed is the "
        "median of the rounds' ratios, with their quartiles.",
        table([*start, "onnxruntime, ms", "Ours, ms", *leads], speeds + more_speeds),
        "The difference is the largest from onnxruntime's outputs, over the largest of those.",
        table([*start, *efforts, "Difference", "Peak memory, GB"], costs + more_costs),
        for_each_cpu=True,
    )


if __name__ == "__main__":
    main()
