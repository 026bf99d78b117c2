"""Chooses the winner: the fastest trials are verified, then timed again beside the original."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

from loopcast.engine.original import Original
from loopcast.engine.trial import Trial
from loopcast.engine.verify import Verifier
from loopcast.measure.executor import Executor
from loopcast.measure.timing import BRISK, CAREFUL, FINAL, Effort, race
from loopcast.targets.hardware import target_threads

_FINALISTS = 4
# A smaller gain may be noise, and then the original might be the faster one.
_LEAST_GAIN = 1.03


class Care(NamedTuple):
    """How much time goes into telling a task's schedules apart."""

    search: Effort
    final: Effort
    reach: float  # A finalist may be this many times as slow as the first.
    incumbents: int  # An earlier run's schedules that stay in the race.
    final_trials: float  # The final takes about as long as this many trials.


THOROUGH = Care(CAREFUL, FINAL, reach=math.inf, incumbents=_FINALISTS, final_trials=5)
# For one task of many. The search's timing is good to a few percent, so a slower trial is out.
QUICK = Care(BRISK, BRISK, reach=1.03, incumbents=1, final_trials=1.5)


@dataclasses.dataclass(frozen=True)
class Verdict:
    """`winner` is None if the original stays."""

    winner: Trial | None
    seconds: float
    original_seconds: float | None  # None if it failed in a bundle.
    finalists: list[tuple[Trial, float]]


def _verified(trials: Sequence[Trial], verifier: Verifier, count: int, reach: float) -> list[Trial]:
    passed: list[Trial] = []
    for trial in sorted(trials, key=lambda each: each.outcome.seconds or math.inf):
        if len(passed) == count or not trial.outcome.seconds:
            break
        if passed and trial.outcome.seconds > reach * (passed[0].outcome.seconds or 0):
            break
        if trial.passes(verifier):
            passed.append(trial)
    return passed


def verdict_on(finalists: list[tuple[Trial, float]], original_seconds: float | None) -> Verdict:
    best, seconds = min(finalists, key=lambda entry: entry[1], default=(None, math.inf))
    if original_seconds and seconds * _LEAST_GAIN > original_seconds:
        best, seconds = None, original_seconds
    return Verdict(best, seconds, original_seconds, finalists)


def standing(trials: Sequence[Trial], original: Original, verifier: Verifier) -> Verdict:
    """Before the final, by the search's own times. The leader is verified all the same."""
    assert original.seconds
    leaders = _verified(trials, verifier, 1, math.inf)
    return verdict_on([(each, each.outcome.seconds or 0) for each in leaders], original.seconds)


def hold_final(
    trials: Sequence[Trial], original: Original, verifier: Verifier, executor: Executor, care: Care
) -> Verdict:
    assert original.seconds
    entrants = _verified(trials, verifier, _FINALISTS, care.reach)
    # A slow original has been timed already. If it is in contention it runs again anyway.
    probe = original.seconds if original.seconds > care.final.loser_seconds else 0
    kernels = [dataclasses.replace(original.kernel, probe=probe), *(t.kernel for t in entrants)]
    threads = target_threads(original.target)
    baseline, *outcomes = race(
        kernels, threads, care.final, original.call_timeout, executor=executor
    )
    finalists = []
    for trial, outcome in zip(entrants, outcomes, strict=True):
        if outcome.seconds:
            finalists.append((trial, outcome.seconds))
        else:
            trial.outcome = outcome
    return verdict_on(finalists, baseline.seconds or original.seconds)
