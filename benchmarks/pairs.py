"""How well predicted changes of time agree with measured ones."""

import math
from typing import NamedTuple

from common import table
from scipy.stats import spearmanr

LEAST_CHANGE = 1.1


class Pair(NamedTuple):
    """Each is the time after a change, over that before."""

    predicted: float
    measured: float


def _row(title: str, pairs: list[Pair]) -> list[object]:
    """A change that is predicted to be none at all counts as wrong."""
    clear = [each for each in pairs if abs(math.log(each.measured)) >= math.log(LEAST_CHANGE)]
    right = sum((each.predicted - 1) * (each.measured - 1) > 0 for each in clear)
    correlation = spearmanr(*zip(*clear, strict=True)).statistic
    return [title, len(pairs), len(clear), f"{right / len(clear):.1%}", f"{correlation:.2f}"]


def agreement_table(subject: str, pairs: dict[str, list[Pair]]) -> str:
    everything = {**pairs, "**All**": [pair for each in pairs.values() for pair in each]}
    header = [subject, "Pairs", "10% or more apart", "Direction right", "Rank correlation"]
    return table(header, [_row(*each) for each in everything.items()])
