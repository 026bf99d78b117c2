"""One kernel's search: rounds of proposing, building, timing and learning."""

import functools
from pathlib import Path
from typing import Any

from loopcast.data.records import make_row
from loopcast.data.table import Measurement, append_measurements, read_file, write_measurements
from loopcast.errors import InputError, gist
from loopcast.hardware import target_threads
from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.builder import default_build_timeout
from loopcast.measure.machine import Machine
from loopcast.measure.outcome import Outcome
from loopcast.measure.timing import Stopwatch
from loopcast.measure.trial_log import TrialLog
from loopcast.measure.trials import build_candidates, time_batch
from loopcast.progress import Progress
from loopcast.search.searcher import Proposal, Searcher, Settings
from loopcast.search.sketches import TVM_ERRORS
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
        self._hardware = machine.hardware
        self._table = table
        append_measurements(table, [])  # A damaged file shows now, and not after a round.

    def close(self) -> None:
        for trial in self.trials:
            remove_artifact(trial.built.build.path)

    @functools.cached_property
    def _searcher(self) -> Searcher:
        return make_searcher(self.workload.module, self.target, self._seed, self._settings)

    def propose(self, count: int, spent: float | None = None) -> list[Proposal]:
        try:
            proposals = self._searcher.propose(count, spent)
        except InputError:
            raise
        except TVM_ERRORS as error:
            if self.trials:
                return []
            raise Untunable(f"TVM's rules cannot schedule it ({gist(error)})") from error
        if not proposals and not self.trials:
            raise Untunable("TVM's post-processors reject every schedule of it")
        return proposals

    def report(self) -> dict[str, Any] | None:
        """None if it never searched."""
        return self._searcher.report() if "_searcher" in vars(self) else None

    def _row(self, trial: Trial) -> Measurement:
        schedule, seconds = trial.built.candidate.sch, trial.built.build.seconds
        where = (self.target, target_threads(self.target), self._hardware)
        return make_row(self.workload, schedule, "tune", trial.outcome, *where, seconds)

    def amend(self) -> None:
        """Marks the rows of trials that failed after their round, in the check or the final."""
        rows = list(read_file(self._table))
        for place, trial in enumerate(self.trials, len(rows) - len(self.trials)):
            if trial.outcome.failure != rows[place].failure:
                rows[place] = self._row(trial)
        write_measurements(self._table, rows)

    def _measure(
        self, proposals: list[Proposal], watch: Stopwatch, seconds_left: float
    ) -> list[Outcome]:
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
        return outcomes

    def search(self, budget: Budget, watch: Stopwatch, log: TrialLog, progress: Progress) -> None:
        """Stops at the budget, or when the search finds nothing new."""
        while count := budget.next_batch(done := len(self.trials)):
            progress.stage("Searching", done, budget.trials)
            proposals = self.propose(count, budget.spent(done))
            if not proposals:
                break
            progress.stage("Measuring", done, budget.trials)
            outcomes = self._measure(proposals, watch, budget.seconds_left())
            for proposal, outcome in zip(proposals, outcomes, strict=True):
                progress.line(log.describe(outcome))
                self._searcher.tell(proposal, outcome.seconds)
