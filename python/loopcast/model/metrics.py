"""Scores of single groups, and their means. include/loopcast/train.h defines the metrics."""

import collections
import math
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from loopcast.base.native import library

Score = dict[str, Any]


def metric_names(k: int) -> dict[str, str]:
    """Maps the C library's metric names to the reported ones, in the order of the report."""
    plain = ["kendall_tau", "spearman", "pairwise_accuracy", "top1"]
    leaders = {"top_k": f"top{k}", "recall": f"recall{k}", "ndcg": f"ndcg{k}"}
    return {**{name: name for name in plain}, **leaders, "time_error": "time_error"}


def compare(measured: np.ndarray, predicted: np.ndarray, k: int = 5) -> dict[str, float | None]:
    """Pairwise accuracy is None if no two times are 5% apart."""
    found = library.compare_times(len(measured), measured, predicted, k)
    return {ours: None if math.isnan(found[c]) else found[c] for c, ours in metric_names(k).items()}


def mean_of(scores: Iterable[Score], names: Iterable[str]) -> Score:
    columns = zip(*([score[name] for name in names] for score in scores), strict=True)
    known = ([value for value in column if value is not None] for column in columns)
    means = (statistics.fmean(values) if values else None for values in known)
    return dict(zip(names, means, strict=True))


def _estimate(strata: Sequence[Sequence[Score]], name: str) -> Score | None:
    """The mean of the strata's means, and its standard error from the scatter within each."""
    columns = ([score[name] for score in each if score[name] is not None] for each in strata)
    known = [values for values in columns if values]
    if not known:
        return None
    variance = sum(statistics.variance(each) / len(each) for each in known if len(each) > 1)
    error = math.sqrt(variance) / len(known) if all(len(each) > 1 for each in known) else None
    return {"mean": statistics.fmean(map(statistics.fmean, known)), "error": error}


def _by(scores: Iterable[Score], *keys: str) -> dict[tuple[Any, ...], list[Score]]:
    found = collections.defaultdict(list)
    for score in scores:
        found[tuple(score[key] for key in keys)].append(score)
    return found


def summarize(scores: Sequence[Score], k: int) -> list[Score]:
    """A line for each set and ranker, then one for each ranker overall, where devices count alike.

    The plain random samples of Ansor's logs stay out of that one.
    """

    def line(name: str, ranker: str, strata: list[list[Score]]) -> Score:
        estimates = {each: _estimate(strata, each) for each in metric_names(k).values()}
        return {"set": name, "ranker": ranker, "workloads": sum(map(len, strata)), **estimates}

    lines = []
    sets = _by(scores, "device", "origin", "sample")
    for (device, origin, sample), members in sorted(sets.items()):
        name = f"{device}, {origin}" + ("" if sample == "all" else f", {sample} sample")
        lines += [line(name, ranker, [own]) for (ranker,), own in _by(members, "ranker").items()]
    main = (score for score in scores if score["sample"] != "random")
    for (ranker,), own in _by(main, "ranker").items():
        lines.append(line("overall", ranker, [*_by(own, "device").values()]))
    return lines
