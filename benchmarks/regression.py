"""This version's libraries against another's: regression.py PYTHON COMMIT

PYTHON is an interpreter in which the other version, of that commit, is installed.
"""

import json
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from common import ROOT, SUITE, our_runs, publish, spread, table, with_empty_cache
from models import quartiles, ratios, script
from networks import NETWORKS, network_file, shape_options
from online import EVEN
from tvm.s_tir import meta_schedule as ms

from loopcast.measure.timing import Kernel, race, signature_of
from loopcast.targets.hardware import describe_local
from loopcast.workloads.workload import load_workload

SEEDS = (0, 1)


class Version:
    def __init__(self, python: str, runs: Path) -> None:
        self._python, self._runs = python, runs

    def tune(self, name: str, *arguments: object) -> tuple[Path, float]:
        """Its library and its wall time. A run that has finished is not made again."""
        folder = self._runs / name
        if not (folder / "wall").exists():
            shutil.rmtree(folder, ignore_errors=True)
            command = [self._python, "-m", "loopcast", "tune", *arguments, "--out", folder]
            start, environment = time.monotonic(), with_empty_cache()
            subprocess.run([*map(str, command)], check=True, capture_output=True, env=environment)
            (folder / "wall").write_text(str(time.monotonic() - start))
        return folder / "module.so", float((folder / "wall").read_text())

    def model(self, name: str, threads: int) -> Path:
        options = [*shape_options(name), "--trials=0", f"--threads={threads}"]
        return self.tune(f"{name}-{threads}", network_file(name), *options)[0]


def model_rows(other: Version, ours: Version, threads: int) -> list[list[object]]:
    rows, medians = [], []
    for name in NETWORKS:
        libraries = other.model(name, threads), ours.model(name, threads)
        times = json.loads(script("model_race.py", threads, network_file(name), *libraries))[
            "times"
        ]
        leads = [ratios(times[1], times[2]), ratios(times[0], times[2])]
        medians.append([*map(statistics.median, leads)])
        rows.append([name, threads, f"{1e3 * statistics.median(times[2]):.1f}"])
        rows[-1] += map(quartiles, leads)
    means = [f"**{statistics.geometric_mean(each):.2f}**" for each in zip(*medians, strict=True)]
    return [*rows, ["**Geometric mean**", threads, "", *means]]


def kernel_rows(other: Version, ours: Version) -> list[list[object]]:
    rows, leads, totals = [], [], [0.0, 0.0]
    for number, workload in enumerate(SUITE):
        runs = [
            each.tune(f"kernel-{number}-{seed}", workload, "--threads=1", f"--seed={seed}")
            for seed in SEEDS
            for each in (other, ours)
        ]
        arguments = ms.arg_info.ArgInfo.from_entry_func(load_workload(workload).module)
        kernels = [Kernel(library, signature_of(arguments)) for library, _ in runs]
        samples = [list(each.samples) for each in race(kernels, 1, EVEN, 60)]
        own = [*map(statistics.median, map(ratios, samples[::2], samples[1::2]))]
        walls = [statistics.fmean(wall for _, wall in runs[first::2]) for first in (0, 1)]
        leads, totals = leads + own, [*map(sum, zip(totals, walls, strict=True))]
        rows.append([f"`{workload}`", spread(own), *(f"{each:.1f}" for each in walls)])
    mean = f"**{statistics.geometric_mean(leads):.2f}**"
    return [*rows, ["**Geometric mean; total**", mean, *(f"{each:.0f}" for each in totals)]]


def main(python: str, commit: str) -> None:
    other = Version(python, ROOT / "runs" / "regression" / commit / describe_local()["mcpu"])
    ours = Version(sys.executable, our_runs("regression"))
    leads = [f"Speed against {commit}", "Against onnxruntime"]
    models = model_rows(other, ours, 1) + model_rows(other, ours, 2)
    walls = [f"Wall time at {commit}, s", "Now, s"]
    publish(
        "regression",
        f"Against commit {commit}",
        "Models with no trials. A speed is the median of the rounds' ratios, with their quartiles.",
        table(["Model", "Threads", "Ours, ms", *leads], models),
        f"Kernels after 32 trials on one thread, with the range over {len(SEEDS)} seeds.",
        table(["Workload", leads[0], *walls], kernel_rows(other, ours)),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
