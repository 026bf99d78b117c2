"""Tunes one kernel into a folder, which holds the best verified result at every moment."""

import collections
import contextlib
import dataclasses
from pathlib import Path
from typing import Any

from loopcast.base.errors import TVM_ERRORS
from loopcast.database.contents import UNMEASURED_SECONDS, Record, schedule_digest
from loopcast.database.storage import take_over, write_database
from loopcast.engine.finals import FINALISTS, Trial, Verdict, hold_final, standing
from loopcast.engine.general import general_library
from loopcast.engine.history import History
from loopcast.engine.original import Original
from loopcast.engine.prediction import first_choice
from loopcast.engine.run import Run
from loopcast.engine.runnable import require_memory
from loopcast.engine.session import Session
from loopcast.engine.summary import has_result, publish
from loopcast.engine.verify import Untunable, Verifier
from loopcast.lowering.marks import marked, unmarked
from loopcast.lowering.schedules import trace_text
from loopcast.lowering.stock_rules import default_schedule
from loopcast.measure.evidence import describe_winner, explain_absence
from loopcast.measure.site import Site
from loopcast.measure.timing import CAREFUL, Stopwatch
from loopcast.measure.trial_log import TrialLog
from loopcast.workloads.values import Binding, bind_values
from loopcast.workloads.workload import Workload

Summary = dict[str, Any]

_CUT_SHORT = "the run was interrupted before a schedule beat it"


class _KernelRun:
    def __init__(
        self, task: Workload, binding: Binding | None, run: Run, stack: contextlib.ExitStack
    ) -> None:
        self._run, self._binding, self._stack = run, binding, stack
        self._module = unmarked(task.module)
        self._original = self._unbound = Original(task, run.target, stack)
        if run.machine.site:
            require_memory(task)
        if binding:
            self._unbound = Original(Workload(task.name, binding.fixing({})), run.target, stack)
        history = History(run, None)
        (self._earlier,) = history.recall([task])
        settings = dataclasses.replace(run.settings, network=history.adapted(run.settings.network))
        self._session = Session(task, run.machine, run.seed, settings, run.table)
        stack.callback(self._session.close)
        self._database = take_over(run.folder, run.progress)
        self._verifier: Verifier | None = None
        self._libraries: dict[int, Path] = {}
        self._file([])

    def _file(self, entries: list[tuple[str, Any, float | None]]) -> None:
        """Other tuners' measured records stay. Ours are written anew, with today's ranking."""

        def keeps(record: Record) -> bool:
            # One instruction is the original's record.
            is_chosen = record.seconds == UNMEASURED_SECONDS or len(record.steps[0]) == 1
            return not (entries and is_chosen)

        self._database.file(self._module, self._run.target, entries, keeps)
        write_database(self._run.folder, self._database)

    def _file_trials(self, verdict: Verdict) -> None:
        """The final's times take the place of the search's, scaled so that the winner is first."""
        times = {trace: row.seconds for trace, row in self._session.rows.items()}
        scale = min(filter(None, times.values()), default=verdict.seconds) / verdict.seconds
        if verdict.winner is None:
            scale = min(scale, 1.0)
            with contextlib.suppress(*TVM_ERRORS):  # No trace gives what TVM cannot bind.
                unchanged = trace_text(default_schedule(self._module, self._run.target))
                times = {unchanged: scale * verdict.seconds} | times
        for trial, seconds in verdict.finalists:
            times[trial.trace] = scale * max(seconds, verdict.seconds)
        arguments = self._original.describe_arguments()
        self._file([(trace, arguments, seconds) for trace, seconds in times.items()])

    def _library(self, choice: Trial | None) -> Path:
        if not (choice and self._binding):
            return choice.built.build.path if choice else self._unbound.library
        if id(choice) not in self._libraries:
            parts = self._binding, choice, self._original, self._verifier, self._stack
            self._libraries[id(choice)] = general_library(*parts)
        return self._libraries[id(choice)]

    def _publish(self, choice: Trial | None, outcome: Summary, is_finished: bool) -> Summary:
        session = self._session
        search, rows = session.report(), session.rows.values()
        evidence = explain_absence(search, outcome["status"])
        if choice and is_finished:
            module, library = choice.built.candidate.sch.mod, choice.built.build.path
            evidence |= describe_winner(module, choice.mapping, library, self._run.target)
        elif choice and choice.mapping:
            evidence = {"tensorized": None, "untensorized_reason": None, "mapping": choice.mapping}
        entries = {
            "workload": session.workload.name,
            "digest": Workload("", self._module).digest,
            "schedule_digest": schedule_digest(choice.steps) if choice else None,
            "values": self._binding.values if self._binding else {},
            **evidence,
            **outcome,
            "trials": len(rows),
            "earlier_trials": len(rows) - len(session.trials),
            "failures": collections.Counter(filter(None, (row.failure for row in rows))),
            "search": search,
        }
        return publish(self._run, self._library(choice), entries, is_finished)

    def _checked(self, choice: Trial | None) -> Summary:
        if not self._verifier:
            return {}
        error = choice.error if choice else self._original.error
        return {"verified": True, "error": error, "tolerance": self._verifier.tolerance}

    def _report(self, verdict: Verdict, lost: str, is_finished: bool) -> Summary:
        self._session.amend()
        self._file_trials(verdict)
        outcome = {
            "status": "tuned" if verdict.winner else "original",
            "reason": None if verdict.winner else lost,
            "seconds": verdict.seconds,
            "gflops": self._original.operations / verdict.seconds / 1e9,
            "original_seconds": verdict.original_seconds,
            "speedup": verdict.original_seconds / verdict.seconds,
        }
        return self._publish(verdict.winner, outcome | self._checked(verdict.winner), is_finished)

    def _measure(self, site: Site, verifier: Verifier) -> Summary:
        run, session, original = self._run, self._session, self._original
        watch = Stopwatch(run.threads, CAREFUL, original.call_timeout, site)
        session.recall(self._earlier, FINALISTS, watch)
        log = TrialLog(original.operations, [row.seconds for row in self._earlier])
        if self._earlier:
            run.progress.line(f"Resuming after {len(self._earlier)} trials.")
        self._report(standing(session.entrants, original, verifier), _CUT_SHORT, False)
        for outcomes in session.search(run.budget, watch, run.progress):
            for outcome in outcomes:
                run.progress.line(log.describe(outcome))
            self._report(standing(session.entrants, original, verifier), _CUT_SHORT, False)
        run.progress.stage("Verifying", len(session.rows), run.budget.trials)
        verdict = hold_final(session.entrants, original, verifier, run.threads, site)
        faults = [each.outcome.message for each in session.entrants if each.outcome.failure]
        lost = "no schedule passed its checks" + (f" ({faults[0]})" if faults else "")
        return self._report(
            verdict, "no schedule was clearly faster" if verdict.finalists else lost, True
        )

    def _predict(self) -> Summary:
        arguments = self._original.describe_arguments()
        choice = first_choice(self._session, self._verifier, self._stack)
        self._file([(choice.trace, arguments, UNMEASURED_SECONDS)])
        outcome = {"status": "predicted", "predicted_seconds": choice.predicted_seconds}
        return self._publish(choice, outcome | self._checked(choice), True)

    def play(self) -> Summary:
        run, site = self._run, self._run.machine.site
        if not has_result(run.folder):
            self._publish(None, {"status": "original", "reason": _CUT_SHORT}, False)
        run.progress.stage("Running the original" if site else "Searching", 0, run.budget.trials)
        try:
            if site:
                self._verifier = self._original.run(site)
                if run.site or any(row.seconds for row in self._earlier):
                    return self._measure(site, self._verifier)
            return self._predict()
        except Untunable as reason:
            return self._publish(None, {"status": "original", "reason": str(reason)}, True)


def tune_kernel(workload: Workload, run: Run, values: dict[str, Any]) -> Summary:
    module = marked(workload.module, run.approximates)
    binding = bind_values(module, values) if values else None
    task = Workload(workload.name, binding.fixing(binding.constants) if binding else module)
    with contextlib.ExitStack() as stack:
        return _KernelRun(task, binding, run, stack).play()
