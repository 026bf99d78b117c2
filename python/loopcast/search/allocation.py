"""Shares trials out among tasks and their arms. src/search/allocation.h describes it.

An arm, as in a bandit, is a part of a task's space that can be given trials: one mapping onto an
intrinsic, or TVM's own sketches.
"""

import weakref
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from loopcast.base.errors import InputError, unknown_name
from loopcast.base.native import library
from loopcast.search.searcher import ANY_ARM

POLICIES = ("gain", "uniform", "gta")


class Share(NamedTuple):
    """A task's weight in the total time, its operation count, and its number of arms.

    No program of it takes under `least_seconds`.
    """

    weight: float
    operations: float
    arms: int
    least_seconds: float = 0.0


class Turn(NamedTuple):
    task: int
    arm: int
    trials: int
    is_free: bool
    gain: float  # The share of the whole time that its first trial is expected to save.

    @property
    def restriction(self) -> int:
        """The arm that the search must keep to, or ANY_ARM."""
        return ANY_ARM if self.is_free else self.arm


def policy_number(policy: str) -> int:
    if str(policy).lower() not in POLICIES:
        raise unknown_name("policy", str(policy), POLICIES)
    return POLICIES.index(policy.lower())


def turn_size(budget: int, tasks: int) -> int:
    """Small enough that each task could have several turns."""
    return min(max(budget // (8 * max(tasks, 1)), 2), 16)


def spent_share(trials: int, budget: int, tasks: int) -> float | None:
    """The share of the budget that is spent, for `Searcher.propose`.

    None if each task gets so few trials that none can be spared for exploring.
    """
    return trials / budget if budget >= 16 * tasks else None


class Allocator:
    def __init__(
        self, policy: str, tasks: Sequence[Share], budget: int, batch: int, seed: int = 0
    ) -> None:
        rows = [[*task] for task in tasks]
        try:
            self._handle = library.create_allocator(
                policy_number(policy), rows, budget, batch, seed
            )
        except ValueError as error:
            raise InputError(str(error)) from None
        weakref.finalize(self, library.destroy_allocator, self._handle)

    def offer(self, task: int, prospects: Iterable[Sequence[float]]) -> None:
        for arm, (seconds, spread) in enumerate(prospects):
            library.offer(self._handle, task, arm, seconds, spread)

    def close(self, task: int, arm: int = ANY_ARM) -> None:
        library.close_arm(self._handle, task, arm)

    def charge(self, task: int, arm: int, seconds: float | None) -> None:
        """Counts a trial against an arm. `seconds` is None for a failure."""
        library.charge(self._handle, task, arm, seconds or 0.0)

    def next_turn(self) -> Turn | None:
        task, arm, trials, is_free, gain = library.next_turn(self._handle)
        return Turn(task, arm, trials, bool(is_free), gain) if task >= 0 else None
