"""What is trained on and what is scored. Whole workloads are held out, never single records."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from loopcast.base.native import library
from loopcast.model.corpus import Group

SPLITS = ["workload", "operator", "device"]
# With fewer distinct times, any ranker scores well on top-5.
FEWEST_SCORED = 8
_SAMPLE = 64
_SPREAD_GAP = 0.03
_ADAPTATION_WORKLOADS = 8


@dataclasses.dataclass(frozen=True)
class Fold:
    """One train/test split. `spare` has groups that are not scored, to adapt the model on."""

    name: str
    training: list[Group]
    scored: list[Group]
    spare: list[Group]


def make_folds(groups: Sequence[Group], split: str, test: float) -> Iterator[Fold]:
    """`test` is the share of the workloads that is held out."""
    held_out = [group for group in groups if group.split_hash < test]
    rest = [group for group in groups if group.split_hash >= test]
    if split == "workload":
        yield Fold("workloads", rest, held_out, rest)
    elif split == "operator":
        for name in sorted({group.operator for group in groups}):
            others = [group for group in groups if group.operator != name]
            yield Fold(name, others, [group for group in groups if group.operator == name], others)
    else:
        for name in sorted({group.device for group in groups}):
            own = [group for group in held_out if group.device == name]
            yield Fold(name, [group for group in rest if group.device != name], own, rest)


def _generator(group: Group, seed: int) -> np.random.Generator:
    return np.random.default_rng([seed, int(group.split_hash * 2**32), len(group.numbers)])


def random_sample(group: Group, count: int, seed: int) -> Group:
    return group.subset(_generator(group, seed).permutation(len(group.numbers))[:count])


def spread_sample(group: Group, count: int, seed: int) -> Group:
    """A random sample of records whose times lie at least 3% apart."""
    timed = group.timed()
    seed = int(_generator(group, seed).integers(2**31))
    drawn = library.draw_spread(len(timed.seconds), timed.seconds, _SPREAD_GAP, count, seed).numpy()
    return timed.subset(drawn[drawn >= 0])


def scored_samples(group: Group, seed: int) -> dict[str, Group]:
    """The samples of a group that are scored, by name.

    Half of an Ansor log lies within 15% of its best, where noise decides much of the order. So it
    gets a spread sample beside a plain random one.
    """
    timed = group.timed()
    samples = {"all": timed}
    if group.origin == "ansor":
        samples = {
            "spread": spread_sample(timed, _SAMPLE, seed),
            "random": random_sample(timed, _SAMPLE, seed),
        }
    return {name: each for name, each in samples.items() if len(set(each.seconds)) >= FEWEST_SCORED}


def thinned(group: Group, limit: int, seed: int) -> Group:
    """At most `limit` records: up to half from a spread sample, and the rest at random."""
    if not limit or len(group.numbers) <= limit:
        return group
    is_spread = np.isin(group.numbers, spread_sample(group, limit // 2, seed).numbers)
    priorities = _generator(group, seed).random(len(group.numbers)) - is_spread
    return group.subset(np.argsort(priorities)[:limit])


def adaptation_sample(spare: Sequence[Group], count: int, seed: int) -> list[Group]:
    """`count` random records, in equal parts from a few workloads, whatever their times."""
    order = np.random.default_rng(seed).permutation(len(spare))
    pools = [pool for i in order if len((pool := spare[i].timed()).numbers) >= FEWEST_SCORED]
    parts = np.array_split(np.arange(count), max(min(len(pools), _ADAPTATION_WORKLOADS), 1))
    pairs = zip(pools, parts, strict=False)
    return [random_sample(pool, len(part), seed) for pool, part in pairs if len(part)]
