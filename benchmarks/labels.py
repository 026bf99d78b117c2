"""How well two timings of near-best programs agree, when each is made as `collect` makes it."""

import itertools
import math
import statistics

import numpy as np
from accuracy import NEAR, tau
from common import ROOT, publish, table

from loopcast.base.settings import read_yaml
from loopcast.collecting.collect import in_model
from loopcast.formats.measurements import read_measurements
from loopcast.lowering.schedules import as_candidate, replay
from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.executor import LOCAL_CPU
from loopcast.measure.timing import SURVEY, Stopwatch
from loopcast.measure.trials import build_candidates, time_batch
from loopcast.targets.hardware import cpu_target
from loopcast.workloads.workload import load_workload

SWEEP = read_yaml(ROOT / "configs" / "collect-layers-test.yaml")
APART = 1.03


def timed_twice(rows: list) -> list[np.ndarray]:
    candidates = [as_candidate(replay(each.module, each.trace)) for each in rows]
    built = build_candidates(candidates, cpu_target(threads=1), math.inf)
    watches = (Stopwatch(1, SURVEY, SWEEP["run_timeout"], LOCAL_CPU) for _ in range(2))
    times = [np.array([each.seconds for each in time_batch(built, watch)]) for watch in watches]
    for each in built:
        remove_artifact(each.build.path)
    return times


def agreement(first: np.ndarray, second: np.ndarray) -> list[float]:
    gaps = np.log(first / second)
    pairs = itertools.permutations(range(len(first)), 2)
    kept = [second[a] < second[b] for a, b in pairs if APART * first[a] <= first[b]]
    return [np.median(abs(gaps - np.median(gaps))), tau(first, second), np.mean(kept)]


def main() -> None:
    stored, found = read_measurements([ROOT / "data" / "cpu-test.parquet"]), {}
    for name in SWEEP["workloads"]:
        digest = in_model(load_workload(name)).digest
        rows = [each for each in stored if each.workload_digest == digest and each.seconds]
        best = min(each.seconds for each in rows)
        near = [each for each in rows if each.seconds <= NEAR * best]
        found[f"`{name}`"] = [len(near), *agreement(*timed_twice(near))]
    found["**Mean**"] = [*map(statistics.fmean, zip(*found.values(), strict=True))]
    styles = ".0f", ".1%", ".2f", ".0%"
    header = [
        "Workload",
        "Programs",
        "Median difference",
        "Tau",
        "Pairs 3% apart, in the same order",
    ]
    publish(
        "labels",
        "Agreement of near-best programs' times",
        f"The test data's programs within {NEAR}x of their workload's best, on one thread. A "
        "difference leaves out what all programs of a workload have in common.",
        table(header, [[name, *map(format, own, styles)] for name, own in found.items()]),
    )


if __name__ == "__main__":
    main()
