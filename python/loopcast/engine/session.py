"""One kernel's search: rounds of proposing, building, timing and learning."""

import dataclasses
import functools
import json
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from loopcast.base.errors import TVM_ERRORS, InputError, ToolchainError, gist
from loopcast.base.progress import Progress
from loopcast.engine.budget import Budget
from loopcast.engine.finals import Trial
from loopcast.engine.verify import Untunable
from loopcast.formats.measurements import (
    Measurement,
    append_measurements,
    read_file,
    write_measurements,
)
from loopcast.formats.outcome import Outcome
from loopcast.lowering.schedules import as_candidate, replay
from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.builder import default_build_timeout
from loopcast.measure.machine import Machine
from loopcast.measure.rows import make_row
from loopcast.measure.timing import Stopwatch
from loopcast.measure.trials import build_candidates, time_batch
from loopcast.search.searcher import ANY_ARM, Proposal, Searcher, Settings
from loopcast.search.space import make_searcher
from loopcast.targets.hardware import target_threads
from loopcast.workloads.program import Program
from loopcast.workloads.workload import Workload

# A build may take this long even past the deadline, or the first round could give nothing.
_LEAST_BUILD_SECONDS = 3.0
# If this many trials fail before any works, the rest would too.
_HOPELESS_TRIALS = 16


class Session:
    """Owns its trials' artifacts until `close`."""

    def __init__(
        self, workload: Workload, machine: Machine, seed: int, settings: Settings, table: Path
    ) -> None:
        self.workload, self.target = workload, machine.targets[0]
        self._seed, self._settings = seed, settings
        self.trials: list[Trial] = []
        self.incumbents: list[Trial] = []  # From an earlier run.
        self._hardware = machine.hardware
        self._table = table
        self.rows: dict[str, Measurement] = {}  # By trace. Those of earlier runs too.

    @property
    def entrants(self) -> list[Trial]:
        return self.incumbents + self.trials

    def close(self) -> None:
        for trial in self.entrants:
            remove_artifact(trial.built.build.path)

    @functools.cached_property
    def _searcher(self) -> Searcher:
        searcher = make_searcher(self.workload.module, self.target, self._seed, self._settings)
        programs = (Program(r.nest or replay(r.module, r.trace)) for r in self.rows.values())
        searcher.exclude(program.fingerprint for program in programs)
        return searcher

    def recall(self, rows: Sequence[Measurement], count: int, watch: Stopwatch) -> None:
        """Takes up earlier rows: none is a trial again, and the `count` fastest stay in."""
        self.rows = {row.trace: row for row in rows}
        self._seed += len(rows)  # The same chains would only find what is known.
        best = sorted((row.seconds, row.trace) for row in rows if row.seconds)[:count]
        candidates = [as_candidate(replay(self.workload.serialized, trace)) for _, trace in best]
        builds = build_candidates(candidates, self.target, math.inf)
        for (seconds, trace), built in zip(best, builds, strict=True):
            if not built.build.failure:
                trial = Trial(
                    built, Outcome((seconds,)), json.loads(self.rows[trace].mapping or "null")
                )
                trial.trace = trace  # Replaying may spell it in another way.
                self.incumbents.append(trial)
        for each in self.incumbents[:1]:
            watch.set_reference(each.built.kernel, each.outcome.seconds or 0)

    def _ask(self, question: Callable[[Searcher], list[Any]]) -> list[Any]:
        try:
            return question(self._searcher)
        except (InputError, ToolchainError):
            raise
        except TVM_ERRORS as error:
            if self.rows:
                return []
            raise Untunable(f"TVM's rules cannot schedule it ({gist(error)})") from error

    def prospects(self) -> list[list[float]]:
        return self._ask(Searcher.prospects)

    def propose(self, count: int, spent: float | None = None, arm: int = ANY_ARM) -> list[Proposal]:
        proposals = self._ask(lambda searcher: searcher.propose(count, spent, arm))
        if not (proposals or self.rows) and arm == ANY_ARM:
            raise Untunable("TVM's post-processors reject every schedule of it")
        return proposals

    def report(self) -> dict[str, Any] | None:
        """None if it never searched."""
        return self._searcher.report() if "_searcher" in vars(self) else None

    def _row(self, trial: Trial) -> Measurement:
        schedule, seconds = trial.built.candidate.sch, trial.built.build.seconds
        where = (self.target, target_threads(self.target), self._hardware)
        return make_row(
            self.workload, schedule, "tune", trial.outcome, *where, seconds, trial.mapping
        )

    def amend(self) -> None:
        """Marks the rows of trials that failed after their round, in the check or the final."""
        amended = {}
        for each in self.entrants:
            if each.outcome.failure and not (row := self.rows[each.trace]).failure:
                cause = {"failure": each.outcome.failure, "failure_detail": each.outcome.detail}
                row = dataclasses.replace(row, seconds=None, samples=[], **cause)  # type: ignore[arg-type]
                self.rows[row.trace] = amended[row.group, row.trace] = row
        if amended:
            rows = [amended.get((row.group, row.trace), row) for row in read_file(self._table)]
            write_measurements(self._table, rows)

    def measure(
        self, proposals: list[Proposal], watch: Stopwatch, seconds_left: float
    ) -> list[Outcome]:
        """Builds and times them, writes their rows, and tells the search."""
        timeout = min(default_build_timeout(self.target), max(seconds_left, _LEAST_BUILD_SECONDS))
        batch = build_candidates([each.candidate for each in proposals], self.target, timeout)
        try:
            outcomes = time_batch(batch, watch)
        except BaseException:
            for each in batch:
                remove_artifact(each.build.path)
            raise
        fresh = [*map(Trial, batch, outcomes, (each.mapping for each in proposals))]
        self.trials += fresh
        rows = [self._row(trial) for trial in fresh]
        append_measurements(self._table, rows)
        self.rows |= {row.trace: row for row in rows}
        for proposal, outcome in zip(proposals, outcomes, strict=True):
            self._searcher.tell(proposal, outcome.seconds)
        return outcomes

    def _is_hopeless(self) -> bool:
        has_time = any(row.seconds for row in self.rows.values())
        return len(self.trials) >= _HOPELESS_TRIALS and not has_time

    def search(
        self, budget: Budget, watch: Stopwatch, progress: Progress
    ) -> Iterator[list[Outcome]]:
        """Gives each round's outcomes, until the budget is spent or nothing new is found."""
        budget.resume(len(self.rows))
        while (count := budget.next_batch(done := len(self.rows))) and not self._is_hopeless():
            progress.stage("Searching", done, budget.trials)
            proposals = self.propose(count, budget.spent(done))
            if not proposals:
                break
            progress.stage("Measuring", done, budget.trials)
            yield self.measure(proposals, watch, budget.seconds_left())
