"""Other ways to train the CPU weights, and training on one kind of CPU alone.

Each is scored on a quarter of data/cpu-train.parquet's workloads, which it has not seen. The
shipped settings were chosen on the same quarter. It measures nothing, and trains on each core.
"""

import dataclasses
import functools
import multiprocessing
import os
import statistics

from accuracy import NEAR, tau
from common import ROOT, publish, table

from loopcast.base.progress import Progress
from loopcast.base.settings import read_yaml, settings_from
from loopcast.model.corpus import Corpus, Group, load_corpus
from loopcast.training.recipe import Recipe
from loopcast.training.train import fit

SHIPPED = settings_from(Recipe, read_yaml(ROOT / "configs" / "cpu.yaml"))
HELD_OUT, SEEDS, LEAST_ROWS = 0.25, 2, 16
CPUS = {"Zen 3": "AMD", "Ice Lake": "Intel"}
# Each with its changes to the recipe, and the start of the names of the CPUs that it trains on.
TRIALS = {
    "The R-GAT": ({"encoder": "r-gat"}, ""),
    "As shipped": ({}, ""),
    "No hard negatives": ({"hard_negatives": 0.0}, ""),
    "Twice as many": ({"hard_negatives": 2 * SHIPPED.hard_negatives}, ""),
    "No network": ({"encoder": "terms"}, ""),
    **{f"The {name} alone": ({}, start) for name, start in CPUS.items()},
}


@functools.cache
def corpus_and_groups() -> tuple[Corpus, list[Group]]:
    corpus = load_corpus([str(ROOT / each) for each in SHIPPED.data], Progress(quiet=True))
    return corpus, corpus.groups()


def scores(title: str, seed: int) -> list[float]:
    """For each CPU, tau among all of a group's programs, and among its near-best."""
    (changes, start), (corpus, groups) = TRIALS[title], corpus_and_groups()
    seen = [
        each for each in groups if each.split_hash >= HELD_OUT and each.device.startswith(start)
    ]
    recipe = dataclasses.replace(SHIPPED, seed=seed, **changes)
    network, _ = fit(corpus, seen, recipe, Progress(quiet=True), "")
    unseen = [each.timed() for each in groups if each.split_hash < HELD_OUT]
    means = []
    for cpu in CPUS.values():
        taus = []
        for group in unseen:
            if group.device.startswith(cpu) and len(group.seconds) >= LEAST_ROWS:
                times, predicted = group.seconds, network.predict(corpus, group)
                near = times <= NEAR * times.min()
                taus.append((tau(times, predicted), tau(times[near], predicted[near])))
        columns = zip(*taus, strict=True)
        means += [statistics.mean(t for t in each if t is not None) for each in columns]
    return means


def take_a_core(cores: multiprocessing.Queue) -> None:
    os.sched_setaffinity(0, [cores.get()])


def main() -> None:
    context, cores = multiprocessing.get_context("spawn"), os.sched_getaffinity(0)
    free = context.Queue()
    for each in cores:
        free.put(each)
    runs = [(title, seed) for title in TRIALS for seed in range(SEEDS)]
    with context.Pool(len(cores), take_a_core, [free]) as pool:
        found = dict(zip(runs, pool.starmap(scores, runs, 1), strict=True))
    rows = []
    for title in TRIALS:
        columns = zip(*(found[title, seed] for seed in range(SEEDS)), strict=True)
        rows.append([title, *(", ".join(f"{t:.3f}" for t in each) for each in columns)])
    header = [f"{cpu}, {which}" for cpu in CPUS for which in ("all", f"within {NEAR}x")]
    publish(
        "recipes",
        "Ways to train the CPU weights",
        "Kendall tau on held-out workloads, for each seed. The Ice Lake has no calibration.",
        table(["Trained with", *header], rows),
    )


if __name__ == "__main__":
    main()
