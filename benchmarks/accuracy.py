"""How well times, intervals and the order of near-best programs are predicted on this kind of CPU.

It reads the calibrated rows of data/cpu-test.parquet, and measures nothing.
"""

import json
import math
import statistics
import sys
from pathlib import Path

import numpy as np
from common import ROOT, publish, table

from loopcast.formats.measurements import read_measurements
from loopcast.model.corpus import Corpus, Group
from loopcast.model.metrics import compare
from loopcast.model.network import SHIPPED_WEIGHTS, Network

NEAR = 1.5
# A normal distribution has 80% within so many deviations.
EIGHTY_PERCENT = 1.2816
HEADER = [
    "Programs",
    "Groups",
    "Rows",
    "Median time error",
    "In the 80% interval",
    "Tau",
    f"Tau within {NEAR}x of the best",
    "First choice, over the best",
]


def tau(measured: np.ndarray, predicted: np.ndarray) -> float | None:
    return compare(measured, predicted)["kendall_tau"] if len({*measured}) > 3 else None


def mean_with_error(values: list[float | None]) -> str:
    known = [each for each in values if each is not None]
    if len(known) < 2:
        return ""
    return f"{statistics.mean(known):.2f} ± {statistics.stdev(known) / math.sqrt(len(known)):.2f}"


def row_for(title: str, network: Network, corpus: Corpus, groups: list[Group]) -> list[object]:
    errors, inside, taus, near_taus, firsts = [], [], [], [], []
    for group in (each.timed() for each in groups):
        predicted, deviations = network.predict_with_deviations(corpus, group)
        gaps = abs(np.log(predicted / group.seconds))
        errors += [*np.expm1(gaps)]
        inside += [*(gaps <= EIGHTY_PERCENT * deviations)]
        near = group.seconds <= NEAR * group.seconds.min()
        taus.append(tau(group.seconds, predicted))
        near_taus.append(tau(group.seconds[near], predicted[near]))
        firsts.append(group.seconds[predicted.argmin()] / group.seconds.min())
    shares = [f"{each:.0%}" for each in (statistics.median(errors), np.mean(inside))]
    orders = map(mean_with_error, (taus, near_taus))
    return [title, len(groups), len(errors), *shares, *orders, f"{statistics.mean(firsts):.3f}"]


def main(earlier_weights: str | None = None) -> None:
    rows = read_measurements([ROOT / "data" / "cpu-test.parquet"])
    rows = [row for row in rows if "calibration" in json.loads(row.hardware)]
    kinds = {
        "Random, of TVM's space": ["random"],
        "A model's kernels: tensorized, and the search's favourites": [
            "mapped",
            "model",
            "neighbour",
        ],
        "A model's kernels: plans of algorithms": ["planned"],
    }
    weights = {"The shipped weights": SHIPPED_WEIGHTS["cpu"]}
    weights |= {"Weights from before calibration": Path(earlier_weights)} if earlier_weights else {}
    parts = []
    for title, path in weights.items():
        lines = []
        for kind, origins in kinds.items():
            corpus = Corpus().add(row for row in rows if row.origin in origins)
            lines.append(row_for(kind, Network.load(path), corpus, corpus.groups()))
        parts += [f"## {title}", table(HEADER, lines)]
    publish("accuracy", "Predictions for unseen workloads", *parts)


if __name__ == "__main__":
    main(*sys.argv[1:])
