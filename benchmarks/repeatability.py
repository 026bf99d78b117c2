"""How well two independent timings of the same 100 schedules agree."""

import statistics
from functools import partial
from pathlib import Path

from common import publish, table
from scipy.stats import kendalltau
from tvm.s_tir import meta_schedule as ms

import loopcast
from loopcast.measure.artifacts import remove_artifact
from loopcast.search.space import random_candidates
from loopcast.targets.hardware import cpu_target
from loopcast.workloads.workload import load_workload

WORKLOADS = ["bmm", "conv2d", "depthwise"]
SCHEDULES = 100
BATCH = 20


def time_all(inputs: list[ms.runner.RunnerInput], threads: int, order: list[int]) -> list[float]:
    """Times them with a new runner, which picks a reference kernel of its own."""
    runner, seconds = loopcast.Runner(threads=threads), {}
    for start in range(0, len(order), BATCH):
        batch = order[start : start + BATCH]
        for number, future in zip(batch, runner.run([inputs[i] for i in batch]), strict=True):
            seconds[number] = float(future.result().run_secs[0])
    return [seconds[number] for number in range(len(inputs))]


def main() -> None:
    target = cpu_target(threads=2)
    taus: dict[str, list[float]] = {}
    for name in WORKLOADS:
        candidates = random_candidates(load_workload(name).module, target, SCHEDULES, 0)
        built = loopcast.Builder().build(
            [ms.builder.BuilderInput(c.sch.mod, target) for c in candidates]
        )
        inputs = [
            ms.runner.RunnerInput(result.artifact_path, "cpu", candidate.args_info)
            for candidate, result in zip(candidates, built, strict=True)
        ]
        # The second timing makes up its batches differently.
        orders = [list(range(SCHEDULES)), sorted(range(SCHEDULES), key=lambda i: i % 5)]
        taus[f"`{name}`"] = [
            kendalltau(*map(partial(time_all, inputs, threads), orders)).statistic
            for threads in (1, 2)
        ]
        for result in built:
            remove_artifact(Path(result.artifact_path))
    taus["**Mean**"] = [statistics.mean(column) for column in zip(*taus.values(), strict=True)]
    lines = [[name, *(f"{tau:.3f}" for tau in pair)] for name, pair in taus.items()]
    publish(
        "repeatability",
        "Repeatability of timings",
        table(["Workload", "Kendall tau, 1 thread", "2 threads"], lines),
    )


if __name__ == "__main__":
    main()
