"""One task of a model, from its original to its choice."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from loopcast.base.errors import InputError
from loopcast.database.contents import UNMEASURED_SECONDS
from loopcast.engine.finals import Trial, hold_final
from loopcast.engine.history import REUSED
from loopcast.engine.original import Original
from loopcast.engine.prediction import first_choice
from loopcast.engine.run import Run
from loopcast.engine.session import Session
from loopcast.engine.verify import Untunable, Verifier
from loopcast.formats.measurements import Measurement
from loopcast.formats.outcome import Outcome
from loopcast.graph.tasks import ModelTask
from loopcast.lowering.marks import unmarked
from loopcast.measure.evidence import describe_winner, explain_absence
from loopcast.measure.timing import BRISK, Stopwatch
from loopcast.search.allocation import Turn
from loopcast.search.searcher import Proposal
from loopcast.workloads.workload import Workload

# The search's timing is good to a few percent, so a slower trial is no contender.
_FINAL_REACH = 1.03


class TaskRun:
    """Its `status` is "open" until it is "tuned", "predicted", "kept" or "skipped"."""

    def __init__(
        self, task: ModelTask, rows: Sequence[Measurement], run: Run, stack: contextlib.ExitStack
    ) -> None:
        self.task, self.rows, self._run, self._stack = task, rows, run, stack
        self.status, self.reason = "skipped" if task.obstacle else "open", task.obstacle
        self.operations = 0.0
        self.prospects: list[list[float]] = []
        self.verifier: Verifier | None = None
        self.choice: Trial | None = None
        self.original_seconds: float | None = None
        self.seconds: float | None = None
        self._session: Session | None = None

    @contextlib.contextmanager
    def _contained(self) -> Iterator[None]:
        """What is wrong with one task must not stop the others."""
        try:
            yield
        except (Untunable, InputError) as reason:
            self.status, self.reason = "kept", str(reason)
            self.seconds = self.original_seconds

    def start(self, effort: float, library: Path | None) -> None:
        """Runs the original, takes up the earlier rows, and makes the first search."""
        run, workload = self._run, self.task.workload
        settings = dataclasses.replace(run.settings, effort=effort * run.settings.effort)
        session = self._session = Session(workload, run.machine, run.seed, settings, run.table)
        self._stack.callback(session.close)
        with self._contained():
            original = self._original = Original(workload, run.target, self._stack, library)
            self.operations = original.operations
            self._arguments = original.describe_arguments()
            if site := run.machine.site:
                self.verifier = original.run(site)
                self.original_seconds = original.seconds
                self._watch = Stopwatch(run.threads, BRISK, original.call_timeout, site)
                session.recall(self.rows, 1, self._watch)
            if run.site:
                self.prospects = session.prospects()

    @property
    def trials(self) -> list[Trial]:
        return self._session.trials if self._session else []

    @property
    def _entrants(self) -> list[Trial]:
        return self._session.entrants if self._session else []

    @property
    def best_seconds(self) -> float | None:
        return min(filter(None, (each.outcome.seconds for each in self._entrants)), default=None)

    @property
    def expected_seconds(self) -> float:
        """Of one call, by the best that is known now."""
        if self.status != "open":
            return self.seconds or (self.choice and self.choice.predicted_seconds) or 0.0
        predicted = min((seconds for seconds, _ in self.prospects if seconds), default=None)
        known = [self.best_seconds or predicted, self.original_seconds]
        return min(filter(None, known), default=0.0)

    def take_turn(
        self, turn: Turn, spent: float | None, seconds_left: float
    ) -> list[tuple[Proposal, Outcome]]:
        """Nothing, if the search has no more to propose."""
        assert self._session
        with self._contained():
            proposals = self._session.propose(turn.trials, spent, turn.restriction)
            outcomes = self._session.measure(proposals, self._watch, seconds_left)
            self.prospects = self._session.prospects()
            return list(zip(proposals, outcomes, strict=True))
        return []

    def _hold_final(self) -> None:
        assert self._session and self.verifier and self._run.machine.site
        where = self._run.threads, self._run.machine.site
        verdict = hold_final(
            self._entrants, self._original, self.verifier, *where, BRISK, _FINAL_REACH
        )
        self._session.amend()
        self.original_seconds = verdict.original_seconds
        if verdict.winner:
            self.status, self.choice, self.seconds = "tuned", verdict.winner, verdict.seconds
        elif verdict.finalists:
            raise Untunable("no schedule was clearly faster")

    def settle(self) -> None:
        """A task with no trial that passed takes the model's choice."""
        with self._contained():
            if self.status == "open" and self.best_seconds:
                self._hold_final()
            if self.status == "open" and self._session:
                self.choice = first_choice(self._session, self.verifier, self._stack)
                self.status = "predicted"

    @property
    def records(self) -> list[tuple[str, Any, float]]:
        """Its choice, if it has one."""
        seconds = self.seconds or UNMEASURED_SECONDS
        return [(self.choice.trace, self._arguments, seconds)] if self.choice else []

    @property
    def spent(self) -> int:
        """Trials in this folder."""
        return len(self.trials) + sum(row.origin != REUSED for row in self.rows)

    @property
    def build_seconds(self) -> float:
        """That its kernel will take to compile."""
        best = min(self._entrants, key=lambda each: each.outcome.seconds or math.inf, default=None)
        return (best and best.built.build.seconds) or 0.0

    def describe(self) -> dict[str, Any]:
        """Its entry in the summary, but for its share."""
        search = self._session.report() if self._session else None
        evidence = explain_absence(search, self.status if self.choice else "original")
        if choice := self.choice:
            module, library = choice.built.candidate.sch.mod, choice.built.build.path
            evidence |= describe_winner(module, choice.mapping, library, self._run.target)
        return {
            "name": self.task.workload.name,
            "digest": Workload("", unmarked(self.task.workload.module)).digest,
            "calls": self.task.calls,
            "status": self.status,
            "reason": self.reason,
            "trials": self.spent,
            "earlier_trials": len(self.rows),
            "original_seconds": self.original_seconds,
            "seconds": self.seconds,
            "predicted_seconds": choice.predicted_seconds if choice else None,
            **evidence,
        }
