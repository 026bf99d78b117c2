"""One task's search. src/search/search.h describes it."""

import collections
import dataclasses
import functools
import itertools
import time
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from tvm.s_tir import Schedule
from tvm.s_tir import meta_schedule as ms

from loopcast.base.errors import InputError
from loopcast.base.native import library
from loopcast.lowering.schedules import as_candidate
from loopcast.model.network import Network
from loopcast.search.sketches import Breadth, Decisions, Sketches, Task
from loopcast.targets.devices import Device, describe_device
from loopcast.workloads.program import Program

# Rounds in a row in which TVM refuses all that is proposed, after which the search ends.
_PATIENCE = 4
# One of TVM's sketches is given up after so many refusals, unless it has had a valid program.
_MOST_REFUSALS = 3
ANY_ARM = -1


@dataclasses.dataclass(frozen=True)
class Settings:
    network: Network
    device: Device = None
    effort: float = 1.0
    mappings: Breadth | None = Breadth.PRUNED
    # Whether a program is checked on its own device before it is chosen, as `wgmma`'s must be.
    checked_on_device: bool = False


@dataclasses.dataclass(frozen=True)
class Proposal:
    number: int
    candidate: ms.MeasureCandidate
    predicted_seconds: float
    arm: int
    mapping: dict[str, Any] | None  # None unless it is tensorized.


def batch_size(budget: int | None) -> int:
    """Batches are small, as the search learns between them, and the same on any machine."""
    return min(max((budget or 0) // 16, 4), 16)


def _replay(sketches: Sketches, sketch: int, decisions: Decisions, seed: int) -> Any:
    schedule = sketches.replay(sketch, decisions, seed)
    return schedule and [schedule, schedule.trace.as_json(True)[1]]


class Searcher:
    """Proposes candidates and learns from their times, the same on any number of threads."""

    def __init__(
        self, task: Task, schedules: Sequence[Schedule], seed: int, settings: Settings
    ) -> None:
        options = {"seed": seed % 2**53, "threads": task.threads, "effort": settings.effort}
        try:
            self._sketches = Sketches(
                task, schedules, settings.mappings, settings.device, settings.checked_on_device
            )
            self._handle = library.create_search(
                self._sketches.handle,
                settings.network.handle,
                describe_device(settings.device),
                task.target,
                functools.partial(_replay, self._sketches),
                options,
            )
        except ValueError as error:
            raise InputError(str(error)) from None
        weakref.finalize(self, library.destroy_search, self._handle)
        self._network = settings.network  # The search borrows it.
        self._seen: set[int] = set()
        self._seconds = 0.0
        self._corrected = 0
        self._accepted: set[int] = set()  # Sketches of which TVM has replayed a program.
        self._refusals = collections.Counter[int]()
        self._retired: set[int] = set()

    def exclude(self, fingerprints: Iterable[int]) -> None:
        for fingerprint in fingerprints:
            self._seen.add(fingerprint)
            library.exclude(self._handle, fingerprint)

    def _confirmed(self, sketch: int, decisions: Decisions, expected: int) -> Schedule | None:
        """Replays a proposal in TVM. None if TVM rejects it, or it repeats an earlier program."""
        schedule = self._sketches.replay(sketch, decisions)
        fingerprint = schedule and Program(schedule).fingerprint
        self._corrected += fingerprint != expected
        if schedule:
            self._accepted.add(sketch)
        elif sketch not in self._accepted:
            self._refusals[sketch] += 1
            if self._sketches.is_mapped(sketch) or self._refusals[sketch] >= _MOST_REFUSALS:
                self._retired.add(sketch)
                library.retire(self._handle, sketch)
        if fingerprint is None or fingerprint in self._seen:
            return None
        self.exclude([fingerprint])
        return schedule

    def _notes(self, sketch: int, decisions: Decisions) -> dict[str, Any] | None:
        mapped = self._sketches.is_mapped(sketch) and self._sketches.transcript(sketch, decisions)
        return (mapped and mapped["notes"]) or None

    def prospects(self) -> list[list[float]]:
        """For each arm, the expected seconds of its next trial and the spread of their log."""
        start = time.perf_counter()
        rows = library.prospects(self._handle).numpy().tolist()
        self._seconds += time.perf_counter() - start
        return rows

    def propose(self, count: int, spent: float | None = None, arm: int = ANY_ARM) -> list[Proposal]:
        """Up to `count`, and none once it finds nothing new.

        `spent` is the share of the budget that is used, or None for only the most promising.
        """
        proposals: list[Proposal] = []
        for attempt in itertools.count():
            if attempt >= _PATIENCE + _MOST_REFUSALS * len(self._retired):  # Others get their turn.
                break
            start = time.perf_counter()
            found = library.propose(self._handle, count, -1.0 if spent is None else spent, arm)
            self._seconds += time.perf_counter() - start
            for number, sketch, own_arm, decisions, fingerprint, seconds in found:
                if schedule := self._confirmed(sketch, decisions, fingerprint):
                    candidate, mapping = as_candidate(schedule), self._notes(sketch, decisions)
                    proposals.append(Proposal(number, candidate, seconds, own_arm, mapping))
            if proposals or not found:
                break
        return proposals

    def tell(self, proposal: Proposal, seconds: float | None, timed_out: bool = False) -> None:
        """None is a failure. It bounds the program's time only if its run `timed_out`."""
        library.tell(self._handle, proposal.number, seconds or 0.0, timed_out)

    def report(self) -> dict[str, Any]:
        """The `search` entry of a summary. docs/formats.md describes it."""
        names = ("rejected", "scored", "replayed")
        obstacles, mappings = self._sketches.obstacles(), self._sketches.mappings
        counts = library.search_counts(self._handle)
        pruned = zip(mappings["pruned"].items(), counts[len(names) :], strict=True)
        return {
            "sketches": len(obstacles),
            "replayed_sketches": {str(i): str(why) for i, why in enumerate(obstacles) if why},
            "drafted": 0,
            **dict(zip(names, counts, strict=False)),
            "corrected": self._corrected,
            "seconds": self._seconds,
            "mappings": {key: mappings[key] for key in ("enumerated", "kept", "obstacle")}
            | {"proposed": sum(map(self._sketches.is_mapped, self._accepted))},
            "pruned": {rule: tiles + candidates for (rule, tiles), candidates in pruned},
        }
