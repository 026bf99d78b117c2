"""Applies advice in turn, and makes the finished script."""

import contextlib
import dataclasses
from typing import Any

import tvm

from loopcast.base.errors import InputError, VerificationError
from loopcast.base.files import write_text
from loopcast.base.progress import Progress
from loopcast.base.terminal import escaped, printable
from loopcast.engine.building import scratch_in
from loopcast.engine.verify import Untunable
from loopcast.explaining.advice import Advice, find_advice
from loopcast.explaining.contest import Contest, Placing, absence_of, placing_of_unbound, speedup
from loopcast.explaining.explainer import Explainer
from loopcast.explaining.subjects import Subject, load_subject
from loopcast.lowering.runnable import binds_threads
from loopcast.wording import explanations as words
from loopcast.workloads.workload import Workload

Entry = dict[str, Any]

# The best edits of so many kinds are checked and timed in each turn.
_CANDIDATES = 4
# A smaller gain is within the noise of a race.
_LEAST_MEASURED_GAIN = 1.03


class _Judge:
    """Checks and times schedules, as far as that can be done. `reason` says why it times none."""

    def __init__(self, subject: Subject, explainer: Explainer, stack: contextlib.ExitStack) -> None:
        self._is_for_gpu, self._contest = not explainer.threads, None
        self.reason = absence_of(explainer.machine) or None
        try:
            baseline = Workload(subject.name, subject.plain or subject.module)
            self._contest = Contest(baseline, explainer.machine, stack)
        except Untunable as obstacle:
            self.reason = str(obstacle)

    def placings(self, modules: list[tvm.IRModule]) -> list[Placing]:
        if self._contest is None:
            return [Placing(unverified_reason=self.reason) for _ in modules]
        runs = [not self._is_for_gpu or binds_threads(each) for each in modules]
        held = iter(self._contest.hold([m for m, own in zip(modules, runs, strict=True) if own]))
        return [next(held) if own else placing_of_unbound() for own in runs]


def _entry(placing: Placing, seconds: float, before: Placing, seconds_before: float) -> Entry:
    return {
        "predicted_seconds": seconds,
        "predicted_speedup": speedup(seconds_before, seconds),
        **vars(placing),
        "measured_speedup": speedup(before.measured_seconds, placing.measured_seconds),
    }


def _gains(entry: Entry, before: Placing, is_timed: bool) -> bool:
    """No edit gives up a check that the schedule has passed."""
    if entry["failure"] or (before.verified and not entry["verified"]):
        return False
    if is_timed and not entry["measured_seconds"]:
        return False
    return entry["measured_speedup"] is None or entry["measured_speedup"] >= _LEAST_MEASURED_GAIN


def _require_right(name: str, placing: Placing) -> None:
    if placing.failure:
        raise VerificationError(escaped(f"{name} fails, as {placing.failure}. Nothing is written."))


@dataclasses.dataclass
class _Climb:
    subject: Subject
    module: tvm.IRModule
    explainer: Explainer
    judge: _Judge
    edits: list[Entry] = dataclasses.field(default_factory=list)
    rejected: list[Entry] = dataclasses.field(default_factory=list)

    def _tried(self, found: list[Advice]) -> list[tuple[Entry, Advice]]:
        """Those that gain. The others are noted as rejected."""
        before, *placings = self.judge.placings([self.module, *(each.module for each in found)])
        _require_right(self.subject.name, before)
        seconds, gaining = self.explainer.seconds(self.module), []
        for each, placing in zip(found, placings, strict=True):
            entry = each.edit.describe() | _entry(placing, each.predicted_seconds, before, seconds)
            if _gains(entry, before, self.judge.reason is None):
                gaining.append((entry, each))
            else:
                self.rejected.append(entry | {"turn": len(self.edits) + 1})
        return gaining

    def take_turn(self, is_last: bool) -> str | None:
        """Applies the best edit, or says why there is none."""
        if not (found := find_advice(self.module, self.explainer, _CANDIDATES)):
            return "no further edit is predicted to gain 5%"
        if not (gaining := self._tried(found)):
            wanted = "passes its check" if self.judge.reason else "gains 3% when it is measured"
            return f"none of the best further edits {wanted}"

        def rank(pair: tuple[Entry, Advice]) -> tuple[bool, float]:
            """Once a sum's start is decomposed, TVM refuses most edits of its loops."""
            entry = pair[0]
            is_early = entry["kind"] == "decompose" and not is_last
            return is_early, entry["measured_seconds"] or entry["predicted_seconds"]

        entry, best = min(gaining, key=rank)
        self.edits.append(entry)
        self.module = best.module
        return None


def _as_read_back(text: str, stack: contextlib.ExitStack) -> tvm.IRModule:
    """What is checked is the file, since TVM does not print every function as it reads it."""
    write_text(path := scratch_in(stack) / "finished.py", text)
    try:
        return load_subject(path, "finished").module
    except InputError as error:
        raise VerificationError(f"TVM cannot read its own script back. {error}") from error


def apply_advice(
    subject: Subject, explainer: Explainer, count: int, progress: Progress
) -> tuple[Entry, str]:
    """Up to `count` edits. Gives what docs/formats.md describes as `applied`, and the script."""
    with contextlib.ExitStack() as stack:
        progress.stage("Running the baseline")
        judge = _Judge(subject, explainer, stack)
        climb, stop = _Climb(subject, subject.module, explainer, judge), None
        while not stop and len(climb.edits) < count:
            progress.stage("Applying edits", len(climb.edits), count)
            stop = climb.take_turn(len(climb.edits) + 1 == count)
        progress.stage("Checking the finished script")
        text = subject.script() + printable([*words.edit_lines(climb.edits), ""])
        finished = _as_read_back(text, stack)
        before, after = judge.placings([subject.module, finished])
    _require_right(subject.name, before)
    _require_right("The finished script", after)
    applied = {
        "edits": climb.edits,
        "rejected": climb.rejected,
        "stop_reason": stop or f"--apply allows no more than {count}",
        **_entry(after, explainer.seconds(finished), before, explainer.seconds(subject.module)),
        "original_seconds": before.measured_seconds,
        "unmeasured_reason": judge.reason,
    }
    notes = [f"For {words.machine(explainer.describe())}.", *words.outcome(applied)]
    return applied, text + printable(["", *(f"# {each}" for each in notes), ""])
