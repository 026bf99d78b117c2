"""Weights that `pmaddubsw` can take.

It adds two products of a uint8 and an int8 in 16 bits, and saturates. That cannot happen if the two
weights add up to at most 128 in size. Those of 7 bits always do. Among others few pairs fail, as
most weights are far below their scale's largest, and then the terms of the sum can change places.
"""

from typing import Any

import numpy as np
from tvm import te, tirx

_LARGEST_PAIR = 128
# The partners that are tried at a time, and in all.
_BATCH, _MOST_TRIED = 16, 256


def _fit(first: np.ndarray, second: np.ndarray) -> Any:
    """For each row, in all columns."""
    return (np.abs(np.add(first, second, dtype="int16")) <= _LARGEST_PAIR).all(-1)


def are_bounded(weights: np.ndarray) -> bool:
    """Along the last axis but one."""
    rows = weights.reshape(-1, weights.shape[-1])
    return weights.shape[-2] % 2 == 0 and bool(_fit(rows[::2], rows[1::2]).all())


def bounding_order(weights: np.ndarray) -> np.ndarray | None:
    """An order of a matrix's rows in which its pairs are bounded, if a greedy search finds one."""
    if len(weights) % 2:
        return None
    pairs = np.arange(len(weights)).reshape(-1, 2)
    for bad in np.flatnonzero(~_fit(weights[::2], weights[1::2])):
        if not _fit(*weights[pairs[bad]]) and not _mend(weights, pairs, int(bad)):
            return None
    return pairs.ravel()


def _mend(weights: np.ndarray, pairs: np.ndarray, bad: int) -> bool:
    """Swaps partners with another pair, so that both fit."""
    first, second = weights[pairs[bad]]
    others = np.roll(np.arange(len(pairs)), -bad)[1:][:_MOST_TRIED]
    for start in range(0, len(others), _BATCH):
        batch = others[start : start + _BATCH]
        for side in (0, 1):
            taken, left = weights[pairs[batch, side]], weights[pairs[batch, 1 - side]]
            for other in batch[_fit(first, taken) & _fit(second, left)]:
                pairs[bad, 1], pairs[other, side] = pairs[other, side], pairs[bad, 1]
                return True
    return False


def bounded(weights: te.Tensor) -> te.Tensor:
    """Weights that `are_bounded` stay as they are, and any others are made so.

    So a kernel is exact for all arguments, and its check on random ones shows that. This stage is
    run when the weights are packed.
    """

    def element(*index: Any) -> Any:
        *outer, row, column = index
        own, partner = weights(*index), weights(*outer, row + 1 - row % 2 * 2, column)
        total = own.astype("int32") + partner.astype("int32")
        fits = tirx.all(total >= -_LARGEST_PAIR, total <= _LARGEST_PAIR)
        return tirx.Select(fits, own, own >> tirx.const(1, "int8"))

    return te.compute(weights.shape, element, "bounded", attrs={"loopcast.bounds_pairs": 1})


def reordered(x: te.Tensor, order: te.Tensor) -> te.Tensor:
    return te.compute(x.shape, lambda *index: x(*index[:-1], order[index[-1]]), "reordered")
