"""Which programs of a workload a sweep still lacks."""

import collections
import functools
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import tvm
from tvm.s_tir import meta_schedule as ms

from loopcast.base.errors import TvmError, gist, tvm_errors
from loopcast.base.progress import Progress
from loopcast.collecting.sweep import Sweep
from loopcast.formats.measurements import Measurement, read_measurements
from loopcast.formats.outcome import Outcome
from loopcast.lowering.algorithms.programs import Algorithms, plans_for, problem_of
from loopcast.lowering.schedules import replay
from loopcast.measure.machine import Machine
from loopcast.measure.rows import make_row
from loopcast.measure.trials import Built
from loopcast.model.network import Network
from loopcast.search.planner import Planner
from loopcast.search.searcher import Searcher, Settings
from loopcast.search.space import make_searcher, mapped_candidates, random_candidates
from loopcast.targets.hardware import target_threads
from loopcast.workloads.program import Program
from loopcast.workloads.workload import Workload

# Small enough that one round of timing is over before the machine has drifted far.
_BATCH = 24
# Draws in a row that bring nothing new, after which a space counts as used up.
_PATIENCE = 2
_FAVOURITES = 4


def stable_hash(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:6], "big")


class Draw(NamedTuple):
    """Programs that are built once for the target, and timed at each of the thread counts."""

    origin: str
    target: tvm.target.Target
    candidates: list[ms.MeasureCandidate]
    threads: list[int]


class Drawer:
    """Its `rows` are what the sweep has. The caller adds those of each draw."""

    def __init__(
        self, workload: Workload, sweep: Sweep, machine: Machine, progress: Progress
    ) -> None:
        self.workload, self.sweep, self.machine, self.progress = workload, sweep, machine, progress
        self.targets = {target_threads(target): target for target in machine.targets}
        self.groups = {
            n: make_row(workload, None, "", Outcome(), target, n, machine.hardware).group
            for n, target in self.targets.items()
        }
        self.rows: list[Measurement] = []
        self.seen: set[int] = set()
        # No search would be asked for a kernel with several sums, if an algorithm takes it.
        problem = problem_of(workload.module["main"]) if sweep.planned else None
        self._origins = ["planned"] if problem and problem.is_fused else [*sweep.wanted()]

    def recall(self, out: Path) -> None:
        stored = read_measurements(sorted(out.glob(f"{self.workload.digest}-*.parquet")))
        self.rows += [row for row in stored if row.group == self.groups.get(row.threads)]

    def _missing(self, origin: str) -> dict[int, int]:
        """How many rows each thread count lacks, where it lacks any."""
        wanted = self.sweep.wanted()[origin]
        done = collections.Counter(row.threads for row in self.rows if row.origin == origin)
        return {n: wanted - done[n] for n in self.targets if done[n] < wanted}

    @property
    def is_complete(self) -> bool:
        return not any(map(self._missing, self._origins))

    def _draw(
        self, origin: str, target: tvm.target.Target, count: int, seed: int
    ) -> list[ms.MeasureCandidate]:
        draw = random_candidates
        if origin == "mapped":
            draw = functools.partial(mapped_candidates, device=self.machine.device)
        fresh: list[ms.MeasureCandidate] = []
        misses = 0
        while len(fresh) < count and misses < _PATIENCE:
            before, seed = len(fresh), seed + 1
            draws = max(count - before, 8)
            for candidate in draw(self.workload.module, target, draws, seed):
                fingerprint = Program(candidate.sch).fingerprint
                if fingerprint not in self.seen and len(fresh) < count:
                    self.seen.add(fingerprint)
                    fresh.append(candidate)
            misses = misses + 1 if len(fresh) == before else 0
        return fresh

    def _unseen(
        self, searcher: Searcher | Planner, count: int, spent: float | None = None
    ) -> list[ms.MeasureCandidate]:
        searcher.exclude(self.seen)
        candidates = [each.candidate for each in searcher.propose(count, spent)]
        self.seen.update(Program(each).fingerprint for each in candidates)
        return candidates

    def _searched(
        self, origin: str, target: tvm.target.Target, count: int, seed: int
    ) -> list[ms.MeasureCandidate]:
        network = Network.for_target(target, self.sweep.weights)
        settings = Settings(network, self.machine.device, checked_on_device=True)
        searcher = make_searcher(self.workload.module, target, seed, settings)
        if origin == "model":
            return self._unseen(searcher, count)
        # At the end of its budget, a search proposes the neighbours of its fastest programs.
        for each in searcher.propose(_FAVOURITES):
            searcher.tell(each, each.predicted_seconds)
        return self._unseen(searcher, count, spent=1.0)

    def _planned(self, target: tvm.target.Target, count: int) -> list[ms.MeasureCandidate]:
        module = self.workload.module
        plans = plans_for(problem_of(module["main"]), target, Algorithms(self.machine.device))
        return self._unseen(Planner(module, target, plans), count) if plans else []

    def _propose(
        self, origin: str, target: tvm.target.Target, count: int, seed: int
    ) -> list[ms.MeasureCandidate]:
        try:
            with tvm_errors():
                if origin == "planned":
                    return self._planned(target, count)
                if origin in ("model", "neighbour"):
                    return self._searched(origin, target, count, seed)
                return self._draw(origin, target, count, seed)
        except TvmError as error:
            self.progress.line(f"{self.workload.name}: TVM cannot schedule it: {gist(error)}")
            return []

    def draws(self) -> Iterator[Draw]:
        for row in () if self.is_complete else {row.trace: row for row in self.rows}.values():
            self.seen.add(Program(row.nest or replay(row.module, row.trace)).fingerprint)
        for origin in self._origins:
            while missing := self._missing(origin):
                seed = stable_hash(self.sweep.seed, self.workload.digest, origin, len(self.seen))
                # The space depends on the target's thread count, so batches take one by chance.
                target = self.machine.targets[seed % len(self.machine.targets)]
                candidates = self._propose(origin, target, min(*missing.values(), _BATCH), seed)
                if not candidates:
                    break
                yield Draw(origin, target, candidates, [*missing])

    def row(self, draw: Draw, built: Built, threads: int, outcome: Outcome) -> Measurement:
        where = draw.target, threads, self.machine.hardware
        schedule, seconds = built.candidate.sch, built.build.seconds
        return make_row(self.workload, schedule, draw.origin, outcome, *where, seconds)
