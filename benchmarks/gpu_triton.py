"""The model's choice of tile, warps and stages, against Triton's times: gpu_triton.py FOLDER

FOLDER has a100_mm.zip and h100_mm.zip of github.com/AlnisM/autoheuristic-datasets. They have no
licence, so they serve as a test only: nothing is trained on them, and no setting is chosen by them.
"""

import collections
import csv
import io
import itertools
import random
import re
import statistics
import sys
import zipfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from common import publish, table

from loopcast.explaining.explainer import Explainer
from loopcast.measure.machine import find_machine
from loopcast.search.sketches import Breadth, Sketches, Task
from loopcast.workloads.workload import load_workload

PROBLEMS = 60  # For each GPU, drawn at random.
FRAGMENT = 16
GROUP = 8  # PyTorch's template has this order of blocks.
WITHIN = 1.15


class Config(NamedTuple):
    rows: int
    depth: int
    lanes: int
    stages: int
    warps: int


def read_times(archive: Path) -> dict[str, dict[Config, float]]:
    """By workload. Of repeated measurements, it keeps the median."""
    times: dict = collections.defaultdict(lambda: collections.defaultdict(list))
    with zipfile.ZipFile(archive) as files:
        for name in (each for each in files.namelist() if each.endswith(".txt")):
            lines = itertools.islice(io.TextIOWrapper(files.open(name)), 1, None)
            for row in csv.DictReader(lines):
                dtype = row["mat1_dtype"].removeprefix("torch.")
                if dtype.endswith("float16") and row["choice"].startswith("type=triton"):
                    layout = "".join("nt"[row[f"mat{i}_stride_1"] != "1"] for i in (1, 2))
                    sizes = ",".join(f"{side}={row[side]}" for side in "mnk")
                    workload = f"gemm:{sizes},layout={layout},dtype={dtype},out_dtype=float32"
                    config = Config(*map(int, re.findall(r"=(\d+)", row["choice"])))
                    times[workload][config].append(float(row["feedback"]))
    return {
        workload: {config: statistics.median(each) for config, each in own.items()}
        for workload, own in times.items()
    }


def predict(sketches: Sketches, explainer: Explainer, config: Config) -> float | None:
    """Of our best program with that tile, warps and stages. None if the rules leave none."""
    seconds = []
    for sketch, description in enumerate(sketches.descriptions):
        if description["kind"] != "warp_tiles" or description["mapping"]["rows"] != ["i0"]:
            continue
        knobs = description["knobs"]
        for row_warps in knobs["row_warps"]:
            lane_warps = config.warps / row_warps
            shape = {
                "row_warps": row_warps,
                "lane_warps": lane_warps,
                "row_fragments": config.rows / FRAGMENT / row_warps,
                "lane_fragments": config.lanes / FRAGMENT / lane_warps,
                "depth_fragments": config.depth / FRAGMENT,
            }
            rest = {"stages": config.stages, "splits": 1, "group": GROUP, "loads_ahead": 1}
            values = shape | rest | {"first_source": 0, "second_source": 0}
            if any(values[name] not in own for name, own in knobs.items()):
                continue
            wanted = [[i, own.index(values[name])] for i, (name, own) in enumerate(knobs.items())]
            taken, program = sketches.apply(sketch, wanted, 0)
            if not program:  # It may fit the registers without loading ahead.
                wanted[[*knobs].index("loads_ahead")][1] = 0
                taken, program = sketches.apply(sketch, wanted, 0)
            chosen = {name: knobs[name][i] for name, (_, i) in zip(knobs, taken, strict=True)}
            if program and shape.items() <= chosen.items():
                seconds.append(explainer.account(program)["predicted_seconds"])
    return min(seconds, default=None)


def line(gpu: str, ranker: str, ratios: list[float]) -> list[object]:
    deciles = statistics.quantiles(ratios, n=10)
    share = statistics.fmean(each <= WITHIN for each in ratios)
    return [gpu, ranker, len(ratios), f"{deciles[4]:.3f}", f"{deciles[8]:.3f}", f"{share:.0%}"]


def judge(gpu: str, folder: Path) -> list[list[object]]:
    measured = read_times(folder / f"{gpu}_mm.zip")
    explainer = Explainer(find_machine(None, gpu, [None], None, None))
    ours, chance, usual = [], [], []
    for workload in random.Random(0).sample(sorted(measured), PROBLEMS):
        times, task = (
            measured[workload],
            Task(load_workload(workload).module, explainer.target, [], 1),
        )
        sketches, best = Sketches(task, [], Breadth.PRUNED, gpu), min(times.values())
        scores = {each: own for each in times if (own := predict(sketches, explainer, each))}
        if scores:
            ours.append(times[min(scores, key=scores.__getitem__)] / best)
            chance.append(statistics.median(times.values()) / best)
            if (fixed := Config(128, 32, 128, 4, 4)) in times:
                usual.append(times[fixed] / best)
    rankers = {
        "loopcast": ours,
        "the median config": chance,
        "128x128x32, 4 stages, 4 warps": usual,
    }
    return [line(gpu, name, ratios) for name, ratios in rankers.items() if ratios[1:]]


def main(folder: str) -> None:
    header = ["GPU", "Choice", "Problems", "Median", "90th percentile", "Within 15%"]
    with ProcessPoolExecutor(2) as pool:
        parts = [*pool.map(judge, ("a100", "h100"), [Path(folder)] * 2)]
    publish(
        "gpu_triton",
        "Tiles, warps and stages, against Triton's times",
        f"Of {PROBLEMS} random 16-bit products for each GPU, those that have a mapping. The model "
        "scores our program for each config that Triton was timed with, and takes the fastest. The "
        "figures are Triton's time for that config, over its best. No program of ours was timed.",
        table(header, itertools.chain(*parts)),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
