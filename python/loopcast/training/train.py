"""Trains weights from Parquet measurements."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from loopcast.base.cleanup import scratch_folder
from loopcast.base.errors import InputError
from loopcast.base.files import refuse_overwriting, replacing
from loopcast.base.progress import Progress
from loopcast.formats.measurements import input_files, refuse_simulated
from loopcast.model.corpus import Corpus, Group, load_corpus
from loopcast.model.metrics import compare, mean_of
from loopcast.model.network import SHIPPED_WEIGHTS, Network
from loopcast.targets.hardware import usable_cores
from loopcast.training.checkpoint import Checkpoint, checkpoint_path
from loopcast.training.recipe import Recipe


def fit(
    corpus: Corpus,
    groups: Sequence[Group],
    recipe: Recipe,
    progress: Progress,
    stage: str,
    checkpoint: Checkpoint | None = None,
) -> tuple[Network, float]:
    """Trains a network by the recipe, and returns it with its last loss."""
    if recipe.start_from:
        shipped = SHIPPED_WEIGHTS["gpu" if corpus.is_gpu else "cpu"]
        network = Network.load(shipped if recipe.start_from == "shipped" else recipe.start_from)
    else:
        network = Network.create(corpus.is_gpu, recipe.encoder_name, recipe.seed)
    if recipe.ansor_weight == 0 and all(group.origin == "ansor" for group in groups):
        raise InputError("All of the data is Ansor's, so 'ansor_weight' must be above 0.")
    losses = []

    def report(done: int, loss: float, state: bytes) -> None:
        losses.append(loss)
        if checkpoint and done < recipe.steps:
            checkpoint.offer(bytes(state))
        progress.stage(stage, done, recipe.steps)

    options = {**recipe.options(), "threads": usable_cores()}
    if state := checkpoint.read() if checkpoint else b"":
        progress.line("Resuming from the checkpoint.")
    network.train(corpus, groups, {"ansor": recipe.ansor_weight}, options, state, report)
    return network, losses[-1]


def _mean_metrics(network: Network, corpus: Corpus, groups: Sequence[Group]) -> Any:
    timed = [each for group in groups if len(set((each := group.timed()).seconds)) > 1]
    scores = [compare(group.seconds, network.predict(corpus, group)) for group in timed]
    return {"groups": len(scores), **mean_of(scores, scores[0])} if scores else None


def train(recipe: Recipe, progress: Progress, config: Path | None = None) -> dict[str, Any]:
    """`config` is the file that the recipe came from."""
    out = Path(recipe.out)
    if not recipe.out or out.is_dir():
        raise InputError("Name the weights file to write, with 'out' or --out.")
    outputs = [out, checkpoint_path(out)]
    starts = SHIPPED_WEIGHTS.values() if recipe.start_from == "shipped" else [recipe.start_from]
    refuse_overwriting(outputs, [config, *starts, *input_files(map(Path, recipe.data))])
    corpus = load_corpus(recipe.data, progress)
    groups = [group for group in corpus.groups() if group.split_hash >= recipe.test]
    refuse_simulated((group.device for group in groups), out)
    training = [group for group in groups if group.split_hash >= recipe.test + recipe.validation]
    validation = [group for group in groups if group.split_hash < recipe.test + recipe.validation]
    if not training:
        raise InputError("All workloads fall among those held out. Lower 'validation' or 'test'.")
    checkpoint = Checkpoint(out, recipe, training)
    with replacing(out) as partial:  # It refuses a second writer, or a bad path, before the work.
        network, loss = fit(corpus, training, recipe, progress, "Training", checkpoint)
        network.save(scratch_folder() / "weights")
        shutil.copyfile(scratch_folder() / "weights", partial)
    checkpoint.remove()
    return {
        "weights": str(out),
        "workloads": len({group.workload for group in training}),
        "measurements": sum(len(group.numbers) for group in training),
        "loss": loss,
        "training": _mean_metrics(network, corpus, training),
        "validation": _mean_metrics(network, corpus, validation),
    }
