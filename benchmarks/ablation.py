"""What each part of the GPU model is worth, on validation workloads. The test set plays no part."""

import dataclasses
from pathlib import Path

from common import GPU_RECIPE, estimate, publish, table

from loopcast.base.progress import Progress
from loopcast.evaluation.evaluate import Plan, evaluate
from loopcast.formats.measurements import stream_measurements
from loopcast.model.corpus import Corpus
from loopcast.targets.devices import describe_device

RECORDS = 512  # Of each workload.
VALIDATION = 0.2
BASE = dataclasses.replace(
    GPU_RECIPE, encoder="node-mlp", steps=5000, test=GPU_RECIPE.test + VALIDATION
)
VARIANTS = {
    "Terms alone, at their nominal costs": {"encoder": "terms", "steps": 1, "learning_rate": 0},
    "Terms alone, with fitted unit costs": {"encoder": "terms", "learning_rate": 0.02},
    "Node-MLP": {},
    "R-GAT": {"encoder": "r-gat"},
    "Node-MLP without hard negatives": {"hard_negatives": 0},
}


def line(name: str, corpus: Corpus, changes: dict) -> list[str]:
    cells = [name]
    for split in ("workload", "device"):
        plan = Plan(dataclasses.replace(BASE, **changes), split, limit=RECORDS)
        summary = evaluate(plan, Progress(quiet=True), corpus, GPU_RECIPE.test)["summary"]
        ours = {each["set"]: each for each in summary if each["ranker"] == "loopcast"}
        cells += [
            estimate(ours["nvidia/nvidia-a100, metaschedule"], "kendall_tau"),
            estimate(ours["overall"], "kendall_tau"),
            f"{ours['overall']['top5']['mean']:.3f}",
        ]
    print(cells, flush=True)
    return cells


def load(device: dict | None) -> Corpus:
    return Corpus(device).add(stream_measurements(map(Path, GPU_RECIPE.data)))


def main() -> None:
    corpus = load(None)
    lines = [line(name, corpus, changes) for name, changes in VARIANTS.items()]
    del corpus
    lines.append(line("Node-MLP without device features", load(describe_device("v100")), {}))
    columns = ["A100 MetaSchedule tau", "mean tau", "mean top-5"]
    header = [f"Unseen {part}: {column}" for part in ("workloads", "GPU") for column in columns]
    publish(
        "ablation",
        "Ablation of the GPU model",
        f"{BASE.steps:,} steps on at most {RECORDS} records of each training workload, one seed. "
        "Means are over the four GPUs, with standard errors over workloads.",
        table(["Model", *header], lines),
    )


if __name__ == "__main__":
    main()
