"""Scores the rankers on each fold of a split."""

import dataclasses
import functools
import importlib.util
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from loopcast.base.errors import InputError, ToolchainError, unknown_name
from loopcast.base.progress import Progress
from loopcast.base.settings import require_at_least
from loopcast.evaluation import report, splits
from loopcast.formats.measurements import stream_measurements
from loopcast.model.corpus import Corpus, Group, load_corpus
from loopcast.model.metrics import Score, compare, mean_of, metric_names, summarize
from loopcast.model.network import SHIPPED_WEIGHTS, Network
from loopcast.training.recipe import Recipe
from loopcast.training.train import fit

_DEFAULT_TEST = 0.25
# Adaptation and the random ranker depend on a seed, so their scores are means over several.
_DRAWS = 5

Predictor = Callable[[Group], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Plan:
    """The flags of `loopcast eval`. docs/training.md describes them."""

    recipe: Recipe
    split: str = ""
    weights: str = ""
    adapt: int = 0
    xgboost: bool = False
    limit: int = 0
    top_k: int = 5

    def __post_init__(self) -> None:
        require_at_least(0, adapt=self.adapt, limit=self.limit)
        require_at_least(1, top_k=self.top_k)
        if self.split and self.split not in splits.SPLITS:
            raise unknown_name("split", self.split, splits.SPLITS)
        if not self.split and (self.adapt or self.xgboost or self.limit):
            raise InputError(
                "--adapt, --xgboost and --limit need data to learn from: give --split."
            )
        if self.xgboost and not importlib.util.find_spec("xgboost"):
            raise ToolchainError("--xgboost needs XGBoost. Run: pip install 'loopcast[bench]'")


def _folds(groups: list[Group], plan: Plan) -> list[splits.Fold]:
    seed, test = plan.recipe.seed, plan.recipe.test or _DEFAULT_TEST
    folds = [splits.Fold("all", [], groups, [])]
    if plan.split:
        folds = [fold for fold in splits.make_folds(groups, plan.split, test) if fold.training]
    folds = [
        dataclasses.replace(
            fold, training=[splits.thinned(group, plan.limit, seed) for group in fold.training]
        )
        for fold in folds
        if any(splits.scored_samples(group, seed) for group in fold.scored)
    ]
    if not folds:
        parted = f"A split by {plan.split} needs more of them in the data. " if plan.split else ""
        raise InputError(
            f"There is nothing to score. {parted}"
            f"A scored workload needs {splits.FEWEST_SCORED} different times."
        )
    return folds


def _random_order(seed: int, group: Group) -> np.ndarray:
    return 1 + np.random.default_rng([seed, group.numbers[0]]).random(len(group.numbers))


def _adapted(
    network: Network, corpus: Corpus, spare: list[Group], plan: Plan
) -> Iterator[Predictor]:
    for seed in range(plan.recipe.seed, plan.recipe.seed + _DRAWS):
        if sample := splits.adaptation_sample(spare, plan.adapt, seed):
            if (found := sum(len(group.numbers) for group in sample)) < plan.adapt:
                raise InputError(f"--adapt {plan.adapt} is more than the {found} records at hand.")
            yield functools.partial(network.adapted(corpus, sample).predict, corpus)


def _score(
    name: str, draws: Sequence[Predictor], groups: Sequence[Group], plan: Plan
) -> Iterator[Score]:
    for group in groups if draws else ():
        for sample, scored in splits.scored_samples(group, plan.recipe.seed).items():
            each = [compare(scored.seconds, predict(scored), plan.top_k) for predict in draws]
            metrics = mean_of(each, [*dict.fromkeys(metric_names(plan.top_k).values())])
            if not name.startswith("loopcast"):  # The others give an order, and no times.
                metrics["time_error"] = None
            device = group.device + (f", {group.threads} threads" if group.threads > 1 else "")
            where = {"workload": group.workload, "device": device, "origin": group.origin}
            yield {
                "ranker": name,
                **where,
                "sample": sample,
                "records": len(scored.numbers),
                **metrics,
            }


def _our_scores(
    corpus: Corpus, fold: splits.Fold, plan: Plan, progress: Progress
) -> Iterator[Score]:
    if plan.weights or not plan.split:
        network = Network.load(plan.weights or SHIPPED_WEIGHTS["gpu" if corpus.is_gpu else "cpu"])
    else:
        network, _ = fit(
            corpus, fold.training, plan.recipe, progress, f"Training without {fold.name}"
        )
    yield from _score("loopcast", [functools.partial(network.predict, corpus)], fold.scored, plan)
    for device in sorted({group.device for group in fold.scored} if plan.adapt else ()):
        spare = [group for group in fold.spare if group.device == device]
        draws = [*_adapted(network, corpus, spare, plan)]
        own = [group for group in fold.scored if group.device == device]
        yield from _score(f"loopcast after {plan.adapt}", draws, own, plan)


def _stock_scores(
    corpus: Corpus, folds: list[splits.Fold], plan: Plan, progress: Progress
) -> Iterator[Score]:
    from loopcast.evaluation.baseline import Stock, stock_features

    seed = plan.recipe.seed
    samples = [splits.scored_samples(group, seed) for fold in folds for group in fold.scored]
    needed = [group for fold in folds for group in fold.training]
    needed += [group for each in samples for group in each.values()]
    rows = stream_measurements(map(Path, plan.recipe.data))
    features = stock_features(corpus, rows, needed, progress)
    for done, fold in enumerate(folds):
        progress.stage("Training XGBModel", done, len(folds))
        stock = Stock(features, fold.training, seed)
        yield from _score("XGBModel", [stock.predict], fold.scored, plan)


def evaluate(
    plan: Plan, progress: Progress, corpus: Corpus | None = None, least_hash: float = 0
) -> dict[str, Any]:
    """Ignores workloads whose split hash is below `least_hash`, to keep a test set unseen."""
    if plan.split and (plan.weights or plan.recipe.start_from):
        progress.line("The split holds nothing out of what the given weights were trained on.")
    corpus = corpus or load_corpus(plan.recipe.data, progress)
    folds = _folds([group for group in corpus.groups() if group.split_hash >= least_hash], plan)
    scores = [score for fold in folds for score in _our_scores(corpus, fold, plan, progress)]
    if plan.xgboost:
        scores += _stock_scores(corpus, folds, plan, progress)
    draws = [functools.partial(_random_order, plan.recipe.seed + i) for i in range(_DRAWS)]
    scores += _score(
        "random order", draws, [group for fold in folds for group in fold.scored], plan
    )
    return {
        "format": report.FORMAT,
        "settings": dataclasses.asdict(plan),
        "metrics": [*dict.fromkeys(metric_names(plan.top_k).values())],
        "summary": summarize(scores, plan.top_k),
        "workloads": scores,
    }
