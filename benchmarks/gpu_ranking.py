"""How well GPU schedules are ranked on test workloads, of known GPUs and of ones left out."""

import statistics
import time

from common import GPU_RECIPE, publish

from loopcast.base.progress import Progress
from loopcast.evaluation import report, splits
from loopcast.evaluation.evaluate import Plan, evaluate
from loopcast.model.corpus import Corpus, load_corpus
from loopcast.model.network import SHIPPED_WEIGHTS, Network

QUIET = Progress(quiet=True)


def scores(plan: Plan, corpus: Corpus) -> str:
    result = evaluate(plan, QUIET, corpus)
    result["summary"] = [
        line
        for line in result["summary"]
        if line["ranker"] != "random order" or line["set"] == "overall"
    ]
    return report.table(result)


def adaptation_time(corpus: Corpus, count: int) -> str:
    network, groups, times = Network.load(SHIPPED_WEIGHTS["gpu"]), corpus.groups(), []
    for seed in range(15):
        sample = splits.adaptation_sample(groups, count, seed)
        start = time.perf_counter()
        network.adapted(corpus, sample)
        times.append(1e3 * (time.perf_counter() - start))
    return f"{statistics.median(times):.1f} ms on {count}"


def main() -> None:
    corpus = load_corpus(GPU_RECIPE.data, QUIET)
    shipped = Plan(GPU_RECIPE, "workload", str(SHIPPED_WEIGHTS["gpu"]))
    publish(
        "gpu_ranking",
        "Ranking GPU schedules",
        "Means over workloads, with standard errors. `overall` is the mean over the GPUs.",
        "## Unseen workloads: the shipped weights",
        scores(shipped, corpus),
        "## Unseen workloads on an unseen GPU: trained on the other three",
        scores(Plan(GPU_RECIPE, "device", adapt=32), corpus),
        f"Adapting takes {adaptation_time(corpus, 8)} measurements, "
        f"and {adaptation_time(corpus, 64)}.",
    )


if __name__ == "__main__":
    main()
