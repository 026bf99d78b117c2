"""Chooses the winner: the fastest trials are verified, then timed again beside the original."""

import dataclasses
import functools
import json
import math
from collections.abc import Sequence
from typing import Any

from loopcast.engine.original import Original
from loopcast.engine.verify import Verifier
from loopcast.formats.outcome import Outcome
from loopcast.lowering.schedules import trace_text
from loopcast.measure.site import Site
from loopcast.measure.timing import FINAL, Effort, race
from loopcast.measure.trials import Built

FINALISTS = 4
# A smaller gain may be noise, and then the original might be the faster one.
_LEAST_GAIN = 1.03


@dataclasses.dataclass
class Trial:
    built: Built
    outcome: Outcome
    mapping: dict[str, Any] | None = None
    error: float | None = None
    predicted_seconds: float | None = None

    @functools.cached_property
    def trace(self) -> str:
        return trace_text(self.built.candidate.sch)

    @property
    def steps(self) -> Any:
        return json.loads(self.trace)


@dataclasses.dataclass(frozen=True)
class Verdict:
    """`winner` is None if the original stays."""

    winner: Trial | None
    seconds: float
    original_seconds: float
    finalists: list[tuple[Trial, float]]


def _verified(trials: Sequence[Trial], verifier: Verifier, count: int, reach: float) -> list[Trial]:
    """Marks the wrong ones that it meets as failed."""
    passed: list[Trial] = []
    for trial in sorted(trials, key=lambda each: each.outcome.seconds or math.inf):
        if len(passed) == count or trial.outcome.failure:
            break
        if passed and (trial.outcome.seconds or 0) > reach * (passed[0].outcome.seconds or 0):
            break
        if trial.error is None:
            trial.error = verifier.error(trial.built.kernel)
        if trial.error <= verifier.tolerance:
            passed.append(trial)
        else:
            detail = f"relative error {trial.error:.3g}, tolerance {verifier.tolerance:.3g}"
            trial.outcome = Outcome(failure="wrong_result", detail=detail)
    return passed


def _verdict(finalists: list[tuple[Trial, float]], original_seconds: float) -> Verdict:
    best, seconds = min(finalists, key=lambda entry: entry[1], default=(None, math.inf))
    if seconds * _LEAST_GAIN > original_seconds:
        best, seconds = None, original_seconds
    return Verdict(best, seconds, original_seconds, finalists)


def standing(trials: Sequence[Trial], original: Original, verifier: Verifier) -> Verdict:
    """Before the final, by the search's own times. The leader is verified all the same."""
    leaders = _verified(trials, verifier, 1, math.inf)
    return _verdict([(each, each.outcome.seconds or 0) for each in leaders], original.seconds)


def hold_final(
    trials: Sequence[Trial],
    original: Original,
    verifier: Verifier,
    threads: int,
    site: Site,
    effort: Effort = FINAL,
    reach: float = math.inf,
) -> Verdict:
    """A finalist may be `reach` times as slow as the first."""
    entrants = _verified(trials, verifier, FINALISTS, reach)
    # A slow original has been timed already. If it is in contention it runs again anyway.
    known = original.seconds
    probed = dataclasses.replace(
        original.kernel, probe=known if known > effort.loser_seconds else 0
    )
    kernels = [probed, *(trial.built.kernel for trial in entrants)]
    baseline, *outcomes = race(kernels, threads, effort, original.call_timeout, site=site)
    original_seconds = baseline.seconds or known
    finalists = []
    for trial, outcome in zip(entrants, outcomes, strict=True):
        if outcome.seconds:
            finalists.append((trial, outcome.seconds))
        else:
            trial.outcome = outcome
    return _verdict(finalists, original_seconds)
