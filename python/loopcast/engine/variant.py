"""One way to compute a task, and the search for its schedule."""

import contextlib
import dataclasses
import json
import math
from collections.abc import Callable, Sequence
from typing import Any

from tvm.s_tir import meta_schedule as ms

from loopcast.base.errors import TvmError, gist, tvm_errors
from loopcast.engine.run import Run
from loopcast.engine.trial import Trial
from loopcast.engine.verify import Untunable
from loopcast.formats.measurements import Measurement
from loopcast.formats.outcome import Outcome
from loopcast.lowering.algorithms.programs import Plans
from loopcast.lowering.schedules import as_candidate, replay, trace_text
from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.builder import default_build_timeout
from loopcast.measure.evidence import missing_tile
from loopcast.measure.rows import make_row
from loopcast.measure.trials import Built, build_candidates
from loopcast.search.planner import Planner
from loopcast.search.searcher import Proposal, Searcher
from loopcast.search.space import make_searcher
from loopcast.tensorize.intrinsics import available
from loopcast.workloads.program import Program
from loopcast.workloads.workload import Workload

# A build may take this long even past the deadline, or the first round could give nothing.
_LEAST_BUILD_SECONDS = 3.0
# A busy machine must not cost a task its only schedule, so that build gets this much more time.
_PATIENCE = 6


class Variant:
    """A function with the task's signature, and the search for its program.

    The search's arms are the function's mappings and TVM's space; or else an algorithm's `plans`.
    Its kernels are built under `symbol`, and `stack` owns their files.
    """

    def __init__(
        self,
        name: str,
        workload: Workload,
        symbol: str,
        run: Run,
        stack: contextlib.ExitStack,
        plans: Plans | None = None,
    ) -> None:
        self.name, self.workload = name, workload
        self._symbol, self._run, self._stack = symbol, run, stack
        self._settings, self._plans = run.settings, plans
        self.is_dormant = False  # Then it has no arms, as another variant is far ahead.
        self.rows: dict[str, Measurement] = {}  # By trace. Those of earlier runs too.
        self.prospects: list[list[float]] = []
        self._searcher: Searcher | Planner | None = None
        self._untold: dict[Trial, tuple[Proposal, Built]] = {}

    def _build(
        self, candidates: Sequence[ms.MeasureCandidate], mappings: Sequence[Any], timeout: float
    ) -> list[tuple[Trial, Built]]:
        batch = build_candidates(candidates, self._run.target, timeout, self._symbol)
        trials = []
        for built, mapping in zip(batch, mappings, strict=True):
            self._stack.callback(remove_artifact, built.build.path)
            trial = Trial(self.workload, trace_text(built.candidate.sch), built.kernel)
            trial.mapping, trial.outcome = mapping, built.build.failure or Outcome()
            if mapping and not built.build.failure:
                trial.missing_tile = missing_tile(built.build.path, mapping)
            trials.append((trial, built))
        return trials

    def incumbents(self, count: int) -> list[Trial]:
        """The fastest of its rows, built again."""
        best = sorted((row.seconds, row.trace) for row in self.rows.values() if row.seconds)[:count]
        candidates = [as_candidate(replay(self.workload.serialized, trace)) for _, trace in best]
        mappings = [json.loads(self.rows[trace].mapping or "null") for _, trace in best]
        built = self._build(candidates, mappings, math.inf)
        return [
            # Replaying may spell a trace in another way.
            dataclasses.replace(trial, trace=trace, outcome=Outcome((seconds,)))
            for (seconds, trace), (trial, _) in zip(best, built, strict=True)
            if not trial.outcome.failure
        ]

    def _start_search(self) -> Searcher | Planner:
        run, rows = self._run, self.rows.values()
        # With an earlier run's seed, the chains would only find what is known.
        seed = run.seed + len(rows)
        searcher = (
            Planner(self.workload.module, run.target, self._plans)
            if self._plans
            else make_searcher(self.workload.module, run.target, seed, self._settings)
        )
        searcher.exclude(Program(r.nest or replay(r.module, r.trace)).fingerprint for r in rows)
        searcher.exclude(Program(each.candidate).fingerprint for each, _ in self._untold.values())
        return searcher

    def admit_unconfirmed(self) -> None:
        """From now on it also proposes what may be chosen only after a check on the device."""
        if available(self._run.target, True) != available(self._run.target, False):
            self._settings = dataclasses.replace(self._settings, checked_on_device=True)
            self._searcher = None

    def _ask(self, question: Callable[[Searcher | Planner], list[Any]]) -> list[Any]:
        try:
            with tvm_errors():
                self._searcher = self._searcher or self._start_search()
                return question(self._searcher)
        except TvmError as error:
            if self.rows:
                return []
            raise Untunable(f"TVM's rules cannot schedule it ({gist(error)})") from error

    def update_prospects(self) -> None:
        self.prospects = [] if self.is_dormant else self._ask(lambda each: each.prospects())

    def _build_timeout(self, is_needed: bool) -> float:
        usual = default_build_timeout(self._run.target)
        left = max(self._run.budget.seconds_left(), _LEAST_BUILD_SECONDS)
        return _PATIENCE * usual if is_needed else min(usual, left)

    def propose(self, count: int, spent: float | None, arm: int, is_needed: bool) -> list[Trial]:
        """As `Searcher.propose`, and built. If one `is_needed`, the task has no other choice."""
        proposals = self._ask(lambda searcher: searcher.propose(count, spent, arm))
        timeout = self._build_timeout(is_needed)
        built = self._build(
            [p.candidate for p in proposals], [p.mapping for p in proposals], timeout
        )
        for proposal, (trial, build) in zip(proposals, built, strict=True):
            trial.predicted_seconds = proposal.predicted_seconds
            self._untold[trial] = proposal, build
        return [trial for trial, _ in built]

    def learn(self, trial: Trial) -> int:
        """Tells the search of a proposed trial's outcome, and adds its row. Gives its arm."""
        assert self._searcher
        (proposal, built), run = self._untold.pop(trial), self._run
        self._searcher.tell(proposal, trial.outcome.seconds, trial.outcome.failure == "run_timeout")
        where = run.target, run.threads, run.machine.hardware
        schedule, seconds = built.candidate.sch, built.build.seconds
        self.rows[trial.trace] = make_row(
            self.workload, schedule, "tune", trial.outcome, *where, seconds, trial.mapping
        )
        return proposal.arm

    def report(self) -> dict[str, Any] | None:
        """None if it never searched."""
        return self._searcher.report() if self._searcher else None
