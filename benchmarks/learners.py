"""Whether either online learner could do the other's job. Only the training file is read."""

import collections
import statistics
from collections.abc import Sequence

import numpy as np
from common import ROOT, publish, table

from loopcast.base.native import library
from loopcast.base.progress import Progress
from loopcast.formats.measurements import stream_measurements
from loopcast.model.corpus import Corpus, Group
from loopcast.model.metrics import compare
from loopcast.model.network import Network
from loopcast.training.recipe import Recipe
from loopcast.training.train import fit

RECIPE = Recipe([], validation=0.3)
OWN_TIMES = 16
# With a task's own times, the few fill the Gaussian process. Only adaptation can take the many.
FEW_WORKLOADS, MANY_WORKLOADS, TIMES_OF_EACH = 6, 48, 8
FEWEST_TIMES = 28
DRAWS = 4
NEITHER = "None", "Neither"


def corrected(network: Network, corpus: Corpus, shown: Sequence[Group], asked: Group) -> np.ndarray:
    """The network's times, corrected by the search's Gaussian process."""
    numbers = [number for group in shown for number in group.numbers.tolist()]
    seconds = np.zeros(len(asked.numbers))
    library.predict_with_surrogate(
        network.handle, corpus.handle, numbers, asked.numbers.tolist(), seconds
    )
    return seconds


def one_draw(
    network: Network, corpus: Corpus, group: Group, rest: list[Group], random: np.random.Generator
) -> dict[tuple[str, str], dict]:
    """Each learner's metrics, on the programs of `group` that were not shown."""
    order = random.permutation(len(group.numbers))
    own, asked = [group.subset(order[:OWN_TIMES])], group.subset(order[OWN_TIMES:])
    others = [
        rest[i].subset(random.permutation(len(rest[i].numbers))[:TIMES_OF_EACH])
        for i in random.permutation(len(rest))[:MANY_WORKLOADS]
    ]
    few = others[:FEW_WORKLOADS]
    to_few, to_many = network.adapted(corpus, few), network.adapted(corpus, others)
    times = {
        NEITHER: network.predict(corpus, asked),
        ("Own", "Adaptation"): network.adapted(corpus, own).predict(corpus, asked),
        ("Own", "Gaussian process"): corrected(network, corpus, own, asked),
        ("Few", "Adaptation"): to_few.predict(corpus, asked),
        ("Few", "Gaussian process"): corrected(network, corpus, few, asked),
        ("Many", "Adaptation"): to_many.predict(corpus, asked),
        ("Own and few", "Gaussian process"): corrected(network, corpus, own + few, asked),
        ("Own and few", "Both"): corrected(to_few, corpus, own, asked),
        ("Own and many", "Adaptation"): network.adapted(corpus, own + others).predict(
            corpus, asked
        ),
        ("Own and many", "Both"): corrected(to_many, corpus, own, asked),
    }
    return {key: compare(asked.seconds, each) for key, each in times.items()}


def scores(network: Network, corpus: Corpus, groups: list[Group]) -> str:
    random = np.random.default_rng(0)
    means = collections.defaultdict(list)  # For each learner and metric, a mean for each group.
    for group in groups:
        rest = [each for each in groups if each.workload != group.workload]
        draws = [one_draw(network, corpus, group, rest, random) for _ in range(DRAWS)]
        for key in draws[0]:
            for metric in ("kendall_tau", "top1", "time_error"):
                means[key, metric].append(statistics.fmean(each[key][metric] for each in draws))
    lines = []
    for key in draws[0]:
        gains = np.subtract(means[key, "kendall_tau"], means[NEITHER, "kendall_tau"])
        gain = f"{gains.mean():+.3f} ± {gains.std(ddof=1) / np.sqrt(len(gains)):.3f}"
        tau, top1 = (f"{np.mean(means[key, each]):.3f}" for each in ("kendall_tau", "top1"))
        error = f"{statistics.geometric_mean(means[key, 'time_error']):.2f}"
        lines.append([*key, tau, "" if key == NEITHER else gain, top1, error])
    return table(["Times shown", "Learner", "Tau", "Gain in tau", "Top-1", "Time error"], lines)


def main() -> None:
    corpus = Corpus().add(stream_measurements([ROOT / "data" / "cpu-train.parquet"]))
    groups = corpus.groups()
    held_out = [each.timed() for each in groups if each.split_hash < RECIPE.validation]
    held_out = [each for each in held_out if len(each.numbers) >= FEWEST_TIMES]
    devices = sorted({each.device for each in groups})
    parts = []
    for known in devices:
        training = [g for g in groups if g.device == known and g.split_hash >= RECIPE.validation]
        network, _ = fit(corpus, training, RECIPE, Progress(quiet=True), "Training")
        for device in devices:
            scored = [each for each in held_out if each.device == device]
            parts += [
                f"Trained on {known}, and scored on {len(scored)} held-out tasks of {device}:",
                scores(network, corpus, scored),
            ]
    publish(
        "learners",
        "The two online learners",
        f"A task is shown {OWN_TIMES} of its own times, or {TIMES_OF_EACH} of each of "
        f"{FEW_WORKLOADS} (few) or {MANY_WORKLOADS} (many) other workloads on its device, or both. "
        "Its other programs are scored. "
        f"Means of {DRAWS} draws; errors are standard errors of paired differences over tasks.",
        "Both means adaptation to the other workloads, then the process on the own times.",
        *parts,
    )


if __name__ == "__main__":
    main()
