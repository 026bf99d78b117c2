"""How well the shipped weights rank random schedules of workloads that they have never seen."""

import json
import statistics
from typing import Any

from common import ROOT, publish, table

from loopcast.formats.measurements import read_measurements
from loopcast.model.corpus import Corpus
from loopcast.model.metrics import compare
from loopcast.model.network import SHIPPED_WEIGHTS, Network

METRICS = ["kendall_tau", "pairwise_accuracy", "top1", "top5"]


def summary(name: str, scores: list[dict[str, Any]]) -> list[str]:
    cells = [f"**{name}** ({len(scores)} groups)", ""]
    for metric in METRICS:
        values = [score[metric] for score in scores]
        error = statistics.stdev(values) / len(values) ** 0.5
        cells.append(f"**{statistics.mean(values):.3f}** ± {error:.3f}")
    return cells


def main() -> None:
    trained = read_measurements([ROOT / "data" / "cpu-train.parquet"])
    operators = {row.workload.partition(":")[0] for row in trained}
    rows = read_measurements([ROOT / "data" / "cpu-test.parquet"])
    if {row.workload_digest for row in rows} & {row.workload_digest for row in trained}:
        raise SystemExit("A test workload is in the training data.")
    # accuracy.py scores the others.
    rows = [row for row in rows if "calibration" not in json.loads(row.hardware)]
    corpus, network = Corpus().add(rows), Network.load(SHIPPED_WEIGHTS["cpu"])
    lines, seen, unseen = [], [], []
    for group in (each.timed() for each in corpus.groups()):
        if len(group.seconds) > 1:  # A space of one program has no ranking.
            score = compare(group.seconds, network.predict(corpus, group))
            is_seen = group.operator in operators
            (seen if is_seen else unseen).append(score)
            name = f"`{group.workload}`{'' if is_seen else ' (unseen operator)'}"
            lines.append([name, group.threads, *(f"{score[metric]:.2f}" for metric in METRICS)])
    means = [
        summary("All", seen + unseen),
        summary("Seen operators", seen),
        summary("Unseen operators", unseen),
    ]
    header = ["Workload", "Threads", "Kendall tau", "Pairwise accuracy", "Top-1", "Top-5"]
    publish(
        "ranking",
        "Ranking unseen workloads",
        "Means are given with their standard errors.",
        table(header, means + lines),
    )


if __name__ == "__main__":
    main()
