"""Checks schedules against a baseline, and times them in turn with it."""

import contextlib
import dataclasses
import math
from collections.abc import Sequence

import tvm
from tvm.s_tir import Schedule

from loopcast.engine.original import Original
from loopcast.engine.verify import Check, Untunable, Verifier
from loopcast.lowering.schedules import as_candidate
from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.executor import ORIGINAL_TIMEOUT
from loopcast.measure.machine import Machine
from loopcast.measure.timing import FINAL, Kernel, race
from loopcast.measure.trials import Built, build_candidates
from loopcast.targets.hardware import target_threads
from loopcast.workloads.workload import Workload

# What a user has written by hand deserves more patience than one of a search's candidates.
_BUILD_TIMEOUT = 300.0


@dataclasses.dataclass
class Placing:
    """One with a `failure` has no time. `error` is the relative one against the baseline."""

    measured_seconds: float | None = None
    verified: bool = False
    verified_on: str | None = None
    unverified_reason: str | None = None
    error: float | None = None
    failure: str | None = None


def _placing(check: Check, verifier: Verifier) -> Placing:
    if check.error is None:
        return Placing(unverified_reason=check.fault)
    error = check.error if math.isfinite(check.error) else None
    if failure := check.failure(verifier.tolerance):
        kind = "it does not run right" if check.fault else "its result is wrong"
        return Placing(error=error, failure=f"{kind} ({failure})")
    return Placing(verified=True, verified_on=verifier.executor.name, error=error)


def _checked(built: Built, verifier: Verifier) -> Placing:
    if built.build.failure:
        return Placing(failure=f"it does not build ({built.build.failure.detail})")
    return _placing(verifier.check(built.kernel), verifier)


def placing_of_unbound() -> Placing:
    """A function with no schedule is not wrong, though a GPU cannot run it."""
    return Placing(unverified_reason="none of its loops is bound to a GPU's threads")


def absence_of(machine: Machine) -> str:
    """As the end of a sentence. It also says why nothing stands in for the device."""
    why = machine.absence
    if not machine.executor and machine.missing_checker:
        why += f" {machine.missing_checker}"
    return why[:1].lower() + why[1:].removesuffix(".")


class Contest:
    """Runs the baseline once, as the reference, or raises Untunable. `stack` owns its files."""

    def __init__(self, baseline: Workload, machine: Machine, stack: contextlib.ExitStack) -> None:
        if machine.checker is None:
            raise Untunable(absence_of(machine))
        self._executor, self._target = machine.checker, machine.targets[0]
        self._original = Original(baseline, self._target, stack)
        self._verifier = self._original.run(self._executor)

    def _time(self, entrants: list[tuple[Placing, Kernel]]) -> None:
        # A slow kernel's time matters as much here as the fastest's.
        effort = FINAL._replace(loser_seconds=FINAL.contender_seconds)
        kernels, threads = [kernel for _, kernel in entrants], target_threads(self._target)
        outcomes = race(kernels, threads, effort, ORIGINAL_TIMEOUT, executor=self._executor)
        for (placing, _), outcome in zip(entrants, outcomes, strict=True):
            placing.measured_seconds = outcome.seconds
            placing.failure = outcome.failure and f"it does not run ({outcome.detail})"

    def hold(self, modules: Sequence[tvm.IRModule], with_baseline: bool = False) -> list[Placing]:
        """The modules' placings, after the baseline's if it takes part.

        For an absent device they are checked, and not timed.
        """
        original, verifier = self._original, self._verifier
        placings: list[Placing] = []
        entrants: list[tuple[Placing, Kernel]] = []
        with contextlib.ExitStack() as stack:
            candidates = [as_candidate(Schedule(module, debug_mask=0)) for module in modules]
            builds = build_candidates(candidates, self._target, _BUILD_TIMEOUT)
            for each in builds:
                stack.callback(remove_artifact, each.build.path)
            if with_baseline:
                own = (
                    original.check if self._executor.runs_references else original.verify(verifier)
                )
                placings.append(_placing(own or Check(0.0), verifier))
                entrants.append((placings[0], original.kernel))
            for built in builds:
                placings.append(_checked(built, verifier))
                entrants += [(placings[-1], built.kernel)] if placings[-1].verified else []
            if entrants and self._executor.gives_times:
                self._time(entrants)
        return placings


def hold_contest(
    baseline: Workload, modules: Sequence[tvm.IRModule], machine: Machine
) -> list[Placing]:
    """The baseline's placing, and then the modules'. Raises Untunable if it cannot be run."""
    with contextlib.ExitStack() as stack:
        return Contest(baseline, machine, stack).hold(modules, with_baseline=True)


def speedup(before: float | None, after: float | None) -> float | None:
    return before / after if before and after else None
