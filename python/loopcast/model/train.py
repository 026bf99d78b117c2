"""Trains weights from Parquet measurements."""

from pathlib import Path
from typing import Any

from loopcast.data.table import read_measurements
from loopcast.errors import InputError
from loopcast.files import make_folder
from loopcast.hardware import usable_cores
from loopcast.model.corpus import Corpus, by_workload, replay_all
from loopcast.model.recipe import Recipe
from loopcast.native import library
from loopcast.progress import Progress


def train(recipe: Recipe, progress: Progress) -> dict[str, Any]:
    out = Path(recipe.out)
    make_folder(out.parent)
    workloads = by_workload(read_measurements(map(Path, recipe.data)))
    if not workloads:
        raise InputError(f"There are no timed measurements in {', '.join(recipe.data)}.")
    # Whole workloads are held out. Their digests are in no order of size or operator.
    held_out = sorted(workloads)[: int(recipe.validation * len(workloads))]
    training, validation = Corpus(), Corpus()
    for done, (digest, rows) in enumerate(sorted(workloads.items()), 1):
        (validation if digest in held_out else training).add(rows, replay_all(rows))
        progress.stage("Replaying workloads", done, len(workloads))
    options = {**recipe.options(), "threads": usable_cores()}
    losses = []

    def report(done: int, loss: float) -> None:
        losses.append(loss)
        progress.stage("Training", done, recipe.steps)

    try:
        library.train(training.handle, options, recipe.start_from, str(out), report)
    except ValueError as error:
        raise InputError(str(error)) from None
    return {
        "weights": str(out),
        "workloads": len(workloads) - len(held_out),
        "measurements": training.size,
        "loss": losses[-1],
        "training": training.evaluate(out),
        "validation": validation.evaluate(out) if held_out else None,
    }
