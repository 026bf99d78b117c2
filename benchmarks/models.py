"""Whole models against onnxruntime, stock MetaSchedule and its random search.

Only missing runs are made.
"""

import json
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from common import ROOT, our_runs, publish, spread, table
from memory import peak_bytes
from networks import FOLDER, NETWORKS, network_file, shape_options

from loopcast.targets.hardware import describe_local

SECONDS = 200


def script(name: str, *arguments: object) -> str:
    command = [sys.executable, str(ROOT / "benchmarks" / name), *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def ours(name: str, threads: int, budget: str, amount: int) -> Path:
    folder = our_runs("models") / f"{budget}-{amount}-{name}-{threads}"
    if not (folder / "peak").exists():
        shutil.rmtree(folder, ignore_errors=True)  # Resuming would add to the budget.
        options = [f"--{budget}={amount}", f"--threads={threads}", f"--out={folder}"]
        peak = peak_bytes(str(network_file(name)), *shape_options(name), *options, interval=1)
        (folder / "peak").write_text(str(peak))
    return folder


def metaschedule(arm: str, name: str, threads: int) -> Path:
    folder = FOLDER / describe_local()["mcpu"] / f"{arm}-{SECONDS}-{name}-{threads}"
    if not (folder / "summary.json").exists():
        script("stock_model.py", arm, name, threads, SECONDS, folder)
    return folder


def ratios(slower: list[float], faster: list[float]) -> list[float]:
    return [a / b for a, b in zip(slower, faster, strict=True)]


def quartiles(values: list[float]) -> str:
    return spread(statistics.quantiles(values, n=4))


def rows_for(threads: int) -> tuple[list[list[object]], list[list[object]]]:
    speeds, costs, medians = [], [], []
    for name in NETWORKS:
        folders = [ours(name, threads, "time", SECONDS), ours(name, threads, "trials", 0)]
        folders += [metaschedule(arm, name, threads) for arm in ("stock", "random")]
        libraries = (folder / "module.so" for folder in folders)
        race = json.loads(script("model_race.py", threads, network_file(name), *libraries))
        vendor, tuned, predicted, *peers = race["times"]
        leads = [ratios(vendor, tuned), ratios(vendor, predicted)]
        leads += [ratios(each, tuned) for each in peers]
        medians.append([statistics.median(each) for each in leads])
        times = [f"{1e3 * statistics.median(each):.1f}" for each in (vendor, tuned)]
        speeds.append([name, threads, *times, *map(quartiles, leads)])
        timed, untimed, *theirs = (json.loads((f / "summary.json").read_text()) for f in folders)
        peak = max(int((folder / "peak").read_text()) for folder in folders[:2])
        walls = [f"{each['wall_seconds']:.0f}" for each in (timed, untimed)]
        trials = [
            len(timed["tasks"]),
            timed["trials"],
        ]
        trials += [f"{each['trials']} in {each['seconds']:.0f} s" for each in theirs]
        error = f"{max(race['errors'][:2]):.1e}"
        costs.append([name, threads, *trials, *walls, error, f"{peak / 1e9:.2f}"])
    means = [f"**{statistics.geometric_mean(each):.2f}**" for each in zip(*medians, strict=True)]
    return [*speeds, ["**Geometric mean**", threads, "", "", *means]], costs


def main() -> None:
    (speeds, costs), (more_speeds, more_costs) = rows_for(1), rows_for(2)
    start = ["Model", "Threads"]
    leads = [
        "Against onnxruntime",
        "The same with no trials",
        "Against stock",
        "Against random search",
    ]
    efforts = [
        "Tasks",
        "Trials",
        "Stock's trials",
        "Random search's trials",
        "Seconds",
        "With no trials",
    ]
    publish(
        "models",
        "Whole models",
        f"Each tuner had {SECONDS} s, and one seed. Stock is MetaSchedule's evolutionary search "
        "with XGBoost. Random search is MetaSchedule's, with no cost model. Both of "
        "those go on until every task has had a batch. A speed is the "
        "median of the rounds' ratios, with their quartiles.",
        table([*start, "onnxruntime, ms", "Ours, ms", *leads], speeds + more_speeds),
        "The difference is the largest from onnxruntime's outputs, over the largest of those.",
        table([*start, *efforts, "Difference", "Peak memory, GB"], costs + more_costs),
        for_each_cpu=True,
    )


if __name__ == "__main__":
    main()
