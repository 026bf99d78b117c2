"""One kernel's search: rounds of proposing, building, timing and learning."""

import math
import time
from pathlib import Path

import tvm
from tvm.s_tir import meta_schedule as ms

from loopcast.data.records import make_row, trace_text
from loopcast.data.table import Measurement, read_file, write_measurements
from loopcast.errors import gist
from loopcast.hardware import target_threads
from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.timing import CAREFUL, Stopwatch
from loopcast.measure.trial_log import TrialLog
from loopcast.measure.trials import build_candidates, time_batch
from loopcast.progress import Progress
from loopcast.tuning.finals import Trial
from loopcast.tuning.proposer import Proposer
from loopcast.tuning.verify import Untunable
from loopcast.workloads.workload import Workload

_BATCH = 8
_BUILD_TIMEOUT = 10.0


class Session:
    """Owns its trials' artifacts until `close`."""

    def __init__(
        self, workload: Workload, target: tvm.target.Target, proposer: Proposer, table: Path
    ) -> None:
        self.workload, self.target = workload, target
        self.trials: list[Trial] = []
        self._proposer = proposer
        self._table = table
        self._earlier_rows = list(read_file(table)) if table.exists() else []
        self._traces: list[str] = []

    def close(self) -> None:
        for trial in self.trials:
            remove_artifact(trial.built.build.path)

    def _propose(self, count: int) -> list[ms.MeasureCandidate]:
        try:
            return self._proposer.propose(count)
        except (RuntimeError, ValueError, TypeError, LookupError) as error:
            if self.trials:
                return []
            raise Untunable(f"TVM's search cannot schedule it ({gist(error)})") from error

    def _rows(self) -> list[Measurement]:
        threads = target_threads(self.target)
        return [
            make_row(
                self.workload, trace, "tune", t.outcome, self.target, threads, t.built.build.seconds
            )
            for t, trace in zip(self.trials, self._traces, strict=True)
        ]

    def save(self) -> None:
        write_measurements(self._table, self._earlier_rows + self._rows())

    def search(
        self, budget: int | None, deadline: float, timeout: float, log: TrialLog, progress: Progress
    ) -> None:
        """Stops at the budget, when another round would pass the deadline, or with nothing new."""
        stopwatch = Stopwatch(target_threads(self.target), CAREFUL, timeout)
        round_seconds = -math.inf  # The first round always runs.
        while len(self.trials) != budget and (start := time.monotonic()) + round_seconds < deadline:
            done = len(self.trials)
            progress.stage("Searching", done, budget)
            candidates = self._propose(_BATCH if budget is None else min(_BATCH, budget - done))
            if not candidates and not self.trials:
                raise Untunable("TVM's post-processors reject every schedule of it")
            if not candidates:
                break
            progress.stage("Measuring", done, budget)
            batch = build_candidates(candidates, self.target, _BUILD_TIMEOUT)
            try:
                outcomes = time_batch(batch, stopwatch)
            except BaseException:
                for each in batch:
                    remove_artifact(each.build.path)
                raise
            self.trials += map(Trial, batch, outcomes)
            self._traces += [trace_text(candidate.sch) for candidate in candidates]
            self.save()
            for outcome in outcomes:
                progress.line(log.describe(outcome))
            if len(self.trials) != budget:
                self._proposer.learn(candidates, outcomes)
            round_seconds = time.monotonic() - start
