"""One kernel's search: rounds of proposing, building, timing and learning."""

import functools
import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from loopcast.data.records import make_row, replay
from loopcast.data.table import Measurement, append_measurements, read_file, write_measurements
from loopcast.errors import TVM_ERRORS, InputError, ToolchainError, gist
from loopcast.hardware import target_threads
from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.builder import default_build_timeout
from loopcast.measure.machine import Machine
from loopcast.measure.outcome import Outcome
from loopcast.measure.timing import Stopwatch
from loopcast.measure.trial_log import TrialLog
from loopcast.measure.trials import build_candidates, time_batch
from loopcast.model.program import Program
from loopcast.progress import Progress
from loopcast.search.searcher import ANY_ARM, Proposal, Searcher, Settings, as_candidate
from loopcast.search.space import make_searcher
from loopcast.tuning.budget import Budget
from loopcast.tuning.finals import Trial
from loopcast.tuning.verify import Untunable
from loopcast.workloads.workload import Workload

# A build may take this long even past the deadline, or the first round could give nothing.
_LEAST_BUILD_SECONDS = 3.0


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
        self._recalled: Sequence[Measurement] = ()

    def close(self) -> None:
        for trial in self.incumbents + self.trials:
            remove_artifact(trial.built.build.path)

    @functools.cached_property
    def _searcher(self) -> Searcher:
        searcher = make_searcher(self.workload.module, self.target, self._seed, self._settings)
        programs = (Program(row.nest or replay(row.module, row.trace)) for row in self._recalled)
        searcher.exclude(program.fingerprint for program in programs)
        return searcher

    def recall(self, rows: Sequence[Measurement]) -> None:
        """Takes up earlier rows: none is measured again, and the fastest defends its place."""
        self._recalled = rows
        self._seed += len(rows)  # The same chains would only find what is known.
        best = min(rows, key=lambda row: row.seconds or math.inf, default=None)
        if best and best.seconds:
            candidate = as_candidate(replay(self.workload.serialized, best.trace))
            (built,) = build_candidates([candidate], self.target, math.inf)
            if not built.build.failure:
                mapping = json.loads(best.mapping or "null")
                self.incumbents.append(Trial(built, Outcome((best.seconds,)), mapping))

    def _ask(self, question: Callable[[Searcher], list[Any]]) -> list[Any]:
        try:
            return question(self._searcher)
        except (InputError, ToolchainError):
            raise
        except TVM_ERRORS as error:
            if self.trials or self.incumbents:
                return []
            raise Untunable(f"TVM's rules cannot schedule it ({gist(error)})") from error

    def prospects(self) -> list[list[float]]:
        return self._ask(Searcher.prospects)

    def propose(self, count: int, spent: float | None = None, arm: int = ANY_ARM) -> list[Proposal]:
        proposals = self._ask(lambda searcher: searcher.propose(count, spent, arm))
        if not (proposals or self.trials or self.incumbents) and arm == ANY_ARM:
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
        failed = [self._row(each) for each in self.incumbents + self.trials if each.outcome.failure]
        amended = {(row.group, row.trace): row for row in failed}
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
        append_measurements(self._table, [self._row(trial) for trial in fresh])
        for proposal, outcome in zip(proposals, outcomes, strict=True):
            self._searcher.tell(proposal, outcome.seconds)
        return outcomes

    def search(self, budget: Budget, watch: Stopwatch, log: TrialLog, progress: Progress) -> None:
        """Stops at the budget, or when the search finds nothing new."""
        while count := budget.next_batch(done := len(self.trials)):
            progress.stage("Searching", done, budget.trials)
            proposals = self.propose(count, budget.spent(done))
            if not proposals:
                break
            progress.stage("Measuring", done, budget.trials)
            for outcome in self.measure(proposals, watch, budget.seconds_left()):
                progress.line(log.describe(outcome))
