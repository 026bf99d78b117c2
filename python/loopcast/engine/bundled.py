"""Tuning through a bundle. Each run takes the last round's results in, and writes the next round.

All of a round's trials are proposed at once, so the search learns only from run to run, as it does
from the rows of any earlier run.
"""

import dataclasses
import functools
import heapq
from collections.abc import Sequence

from loopcast.bundles.batches import ORIGINAL, Entry, add_batch, code_hash
from loopcast.bundles.results import Result
from loopcast.engine.expectation import expectation_of, reference_of
from loopcast.engine.finals import verdict_on
from loopcast.engine.parallel import map_in_threads
from loopcast.engine.run import Run
from loopcast.engine.task import Task
from loopcast.engine.trial import Trial
from loopcast.engine.verify import Check, Untunable, Verifier
from loopcast.formats.measurements import append_measurements, read_file
from loopcast.formats.outcome import Outcome
from loopcast.lowering.schedules import replay
from loopcast.measure.builder import default_build_timeout
from loopcast.measure.executor import ORIGINAL_TIMEOUT
from loopcast.measure.rows import make_row
from loopcast.measure.timing import Kernel
from loopcast.tensorize.records import INTRINSICS

# More trials of one task wait for the next round, in which the search knows these.
_MOST_IN_A_ROUND = 64
_CHECKED_ELEMENTS = 1 << 16
# A call may take this many times its predicted time, and these seconds, before it counts as hung.
_TIMEOUT_FACTOR, _LEAST_TIMEOUT = 100, 5.0


def _results(run: Run) -> list[Result]:
    assert run.errand
    return [each for own in run.errand.results.measured.values() for each in own]


def take_results_in(run: Run) -> None:
    """They join the folder's table, unless they are there."""
    if not run.errand:
        return
    known = {(row.group, row.trace) for row in (read_file(run.table) if run.table.exists() else ())}
    rows = (each.row for each in _results(run) if each.row.origin != ORIGINAL)
    if fresh := [row for row in rows if (row.group, row.trace) not in known]:
        append_measurements(run.table, fresh)
    run.errand.results.require_whole()


def _is_confirmed(trial: Trial) -> bool:
    return not trial.mapping or INTRINSICS[trial.mapping["intrinsic"]].is_confirmed


class BundledTask(Task):
    """Its choice is the fastest of its rows. Until it has one, it is the cost model's."""

    @functools.cached_property
    def _reference(self) -> Verifier:
        return self.verifier or reference_of(self.original)

    def _result(self, digest: str, trace: str) -> Result | None:
        """The original's trace is empty."""
        key = digest, trace, self._run.machine.hardware["name"]
        timed = (each for each in _results(self._run) if each.row.seconds)
        return next((each for each in timed if each.key == key), None)

    def _device_check(self, result: Result | None, kernel: Kernel) -> Check | None:
        """It counts only if what has been built here is the very code that ran there."""
        if result is None or result.code != code_hash(kernel, self._run.target):
            return None
        return Check(result.error, compared=result.compared, is_from_bundle=True)

    def _fastest(self) -> Trial | None:
        """It is checked here too, where the interpreter sees races that a GPU may hide."""
        while trials := [each for variant in self.variants for each in variant.incumbents(1)]:
            best = min(trials, key=lambda each: each.outcome.seconds or 0)
            check = self._device_check(self._result(best.workload.digest, best.trace), best.kernel)
            rows = self._variant_of(best).rows
            if not (check or _is_confirmed(best)):
                del rows[best.trace]  # Its check was in another bundle.
            elif not self.verifier or best.passes(self.verifier):
                best.check = check or best.check
                return best
            else:
                rows[best.trace] = self._history.mark_failed(rows[best.trace], best.outcome)
        return None

    def _start(self, count: int, spent: float | None) -> None:
        if checker := self._run.checker:
            self._run_original(checker)
        self._add_algorithm()
        original = self._result(self.original.workload.digest, "")
        self.original.seconds = original.row.seconds if original else None
        if best := self._fastest():
            self._incumbents = [best]
            self._accept(verdict_on([(best, best.outcome.seconds or 0)], self.original.seconds))
            if not self.choice:
                self.original.check = self._device_check(original, self.original.kernel)
            return
        self._waiting = self._first_proposals(1, None)
        if not (self._waiting or self.rows):
            raise Untunable("TVM's post-processors reject every schedule of it")
        self._choose_untimed()

    def _entry(self, trial: Trial) -> Entry:
        run = self._run
        schedule = replay(trial.workload.serialized, trial.trace)
        where = run.target, run.threads, run.machine.hardware
        row = make_row(trial.workload, schedule, "tune", trial.outcome, *where, None, trial.mapping)
        timeout = max(_TIMEOUT_FACTOR * (trial.predicted_seconds or 0), _LEAST_TIMEOUT)
        # Replaying may spell a trace in another way.
        return Entry(dataclasses.replace(row, trace=trial.trace), trial.kernel, timeout)

    def write_batch(self, count: int, spent: float | None) -> None:
        """The original goes along until it has a time."""
        run, trials = self._run, self._waiting[:count]
        assert run.errand
        with self._contained():
            for variant in self.variants:
                variant.admit_unconfirmed()
            while len(trials) < count and (more := self._propose(count - len(trials), spent)):
                trials += more
            entries = [*map(self._entry, trials)]
            if entries and not self.original.seconds:
                where = run.target, run.threads, run.machine.hardware
                row = make_row(self.original.workload, None, ORIGINAL, Outcome(), *where)
                entries.append(Entry(row, self.original.kernel, ORIGINAL_TIMEOUT))
            if entries:
                expectation = expectation_of(self._reference, _CHECKED_ELEMENTS)
                # No final follows, so all are timed as finalists are.
                settings = self._care.final, default_build_timeout(run.target)
                add_batch(run.errand.bundle, entries, expectation, run.target, *settings)

    @property
    def tolerance(self) -> float | None:
        has_check = self.verifier or (self.check and self.check.is_from_bundle)
        return self._reference.tolerance if has_check else None


def _shares(tasks: Sequence[Task], trials: int) -> list[int]:
    """One each first, and then by their parts of the whole time, counting earlier rounds."""
    weights = [each.demand.calls * each.expected_seconds for each in tasks]
    claims = (
        (task.spent + count > 0, (task.spent + count + 0.5) / max(weight, 1e-12), number)
        for number, (task, weight) in enumerate(zip(tasks, weights, strict=True))
        for count in range(_MOST_IN_A_ROUND)
    )
    granted = [number for *_, number in heapq.nsmallest(trials, claims)]
    return [granted.count(number) for number in range(len(tasks))]


def write_round(tasks: Sequence[BundledTask], run: Run) -> None:
    """Unless the last one is still out, or no trial is left."""
    assert run.errand
    budget = run.budget
    if run.errand.results.waiting or budget.trials_left < 1:
        return
    shares = _shares(tasks, left := int(budget.trials_left))
    # Only a round that another will follow has a use for exploring.
    spent = None if sum(shares) == left else budget.done / (budget.done + left)
    work = [(task, share) for task, share in zip(tasks, shares, strict=True) if share]
    stage = "Writing the bundle"
    map_in_threads(lambda each: each[0].write_batch(each[1], spent), work, run.progress, stage)
    run.errand.bundle.save()
