"""Closes the loop: measures what the search prefers, retrains, and does so again.

A quarter of the workloads is measured but never trained on, which gives the curve. It resumes from
its folder in runs/closing, whose last round-N.parquet is the new data/cpu-train.parquet.
"""

import collections
import dataclasses
import json
import statistics
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from common import ROOT, our_runs, publish, table

from loopcast.base.files import make_folder
from loopcast.base.progress import Progress
from loopcast.base.settings import read_yaml, settings_from
from loopcast.collecting.collect import collect
from loopcast.collecting.sweep import Sweep
from loopcast.formats.measurements import merge, read_measurements, write_measurements
from loopcast.model.corpus import Corpus, Group, split_hash_of
from loopcast.model.metrics import compare
from loopcast.model.network import Network
from loopcast.targets.hardware import describe_local
from loopcast.training.recipe import Recipe
from loopcast.training.train import train
from loopcast.workloads.workload import load_workload

FOLDER = our_runs("closing")
BATCHES = FOLDER / "batches"
HELD_OUT = 0.25
QUIET = Progress(quiet=True)


@dataclasses.dataclass(frozen=True)
class Config:
    shard: str
    rounds: int
    favourites: int
    random: int
    more_workloads: list[str]


CONFIG = settings_from(Config, read_yaml(ROOT / "configs" / "closing.yaml"))
SWEEP = settings_from(Sweep, read_yaml(ROOT / "configs" / "collect-cpu.yaml"))
RECIPE = settings_from(Recipe, read_yaml(ROOT / "configs" / "cpu.yaml"))


def data_of(number: int) -> Path:
    return FOLDER / f"round-{number}.parquet"


def weights_of(number: int) -> Path:
    path = data_of(number).with_suffix(".safetensors")
    if not path.exists():
        changes = {"data": [str(data_of(number))], "out": str(path), "validation": HELD_OUT}
        train(dataclasses.replace(RECIPE, **changes), QUIET)
    return path


def start() -> None:
    """`collect` pairs new times with the best that its folder has of the workload."""
    make_folder(BATCHES)
    by_workload = collections.defaultdict(list)
    for row in read_measurements([ROOT / "data" / "cpu-train.parquet"]):
        by_workload[row.workload_digest].append(row)
    for digest, rows in by_workload.items():
        write_measurements(BATCHES / f"{digest}-earlier.parquet", rows)
    merge([BATCHES], data_of(0))


def measure_favourites(number: int, only_held_out: bool) -> None:
    weights = str(weights_of(number))
    rows = read_measurements([data_of(number)])
    own = [row for row in rows if json.loads(row.hardware) == describe_local() and row.threads == 1]
    known = collections.Counter(row.workload for row in own if row.origin == "model")
    for name in [*SWEEP.sources(CONFIG.shard), *CONFIG.more_workloads]:
        workload = load_workload(name)
        if not only_held_out or split_hash_of(workload.serialized) < HELD_OUT:
            wanted = known[workload.name] + CONFIG.favourites
            changes = {
                "random": CONFIG.random,
                "guided": wanted,
                "threads": [1],
                "weights": weights,
            }
            collect(dataclasses.replace(SWEEP, **changes), [name], BATCHES, QUIET)
            print(f"round {number}: {name}", flush=True)
    merge([BATCHES], data_of(number + 1))


def contenders(group: Group) -> Group:
    return group.subset(np.flatnonzero(group.seconds < 2 * group.seconds.min()))


def curve(corpus: Corpus, groups: list[Group]) -> str:
    lines = []
    for number in range(CONFIG.rounds + 1):
        network = Network.load(weights_of(number))
        scores = [compare(each.seconds, network.predict(corpus, each)) for each in groups]
        near = [
            compare(each.seconds, network.predict(corpus, each)) for each in map(contenders, groups)
        ]
        columns = [(scores, "top1"), (scores, "top5"), (near, "kendall_tau")]
        cells = [
            f"{statistics.fmean(values):.3f} ± {statistics.stdev(values) / len(values) ** 0.5:.3f}"
            for values in ([score[name] for score in own] for own, name in columns)
        ]
        lines.append([number, f"{len(read_measurements([data_of(number)])):,}", *cells])
    header = ["Rounds", "Rows", "Top-1", "Top-5", "Tau among programs within 2x of the best"]
    return table(header, lines)


def curves() -> Iterator[str]:
    corpus = Corpus().add(read_measurements([data_of(CONFIG.rounds + 1)]))
    by_device = collections.defaultdict(list)
    for group in (each.timed() for each in corpus.groups()):
        if (
            group.split_hash < HELD_OUT
            and group.threads == 1
            and len(set(contenders(group).seconds)) >= 8
        ):
            by_device[group.device].append(group)
    for device, groups in sorted(by_device.items(), reverse=True):
        yield f"{device}: {len(groups)} held-out workloads, at one thread."
        yield curve(corpus, groups)


if __name__ == "__main__":
    if not data_of(0).exists():
        start()
    for each in range(CONFIG.rounds + 1):  # The last model's favourites are only for the curve.
        if not data_of(each + 1).exists():
            measure_favourites(each, each == CONFIG.rounds)
    publish("closing", "Closing the loop", *curves())
