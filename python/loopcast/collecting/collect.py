"""Measures a sweep into a folder: one Parquet file for each batch, so that a run can resume."""

import collections
import functools
import hashlib
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import tvm
from tvm.s_tir import meta_schedule as ms

from loopcast.base.errors import TvmError, gist, tvm_errors
from loopcast.base.files import writing_to
from loopcast.base.progress import Progress
from loopcast.collecting.sweep import Sweep
from loopcast.formats.measurements import Measurement, read_measurements, write_measurements
from loopcast.formats.outcome import Outcome
from loopcast.lowering.schedules import as_candidate, replay
from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.builder import default_build_timeout
from loopcast.measure.machine import Machine, find_machine
from loopcast.measure.rows import make_row
from loopcast.measure.timing import SURVEY, Stopwatch
from loopcast.measure.trials import build_candidates, time_batch
from loopcast.model.network import Network
from loopcast.search.searcher import Settings
from loopcast.search.space import make_searcher, mapped_candidates, random_candidates
from loopcast.targets.hardware import target_threads
from loopcast.workloads.program import Program
from loopcast.workloads.workload import Workload, load_workload

# Small enough that one round of timing is over before the machine has drifted far.
_BATCH = 24
# Draws in a row that bring nothing new, after which a space counts as used up.
_PATIENCE = 2
_NO_GPU_ADVICE = "Collect on a machine that has it, or reach one with"


def _stable_hash(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:6], "big")


class _Collector:
    """Measures one workload. Each program is built once and timed at every thread count."""

    def __init__(
        self, workload: Workload, sweep: Sweep, machine: Machine, out: Path, progress: Progress
    ) -> None:
        self.workload, self.sweep, self.out, self.progress = workload, sweep, out, progress
        self.machine = machine
        self.targets = {target_threads(target): target for target in machine.targets}
        executor = machine.require_executor(_NO_GPU_ADVICE)
        self.stopwatches = {
            n: Stopwatch(n, SURVEY, sweep.run_timeout, executor) for n in self.targets
        }
        self.groups = {
            n: make_row(workload, None, "", Outcome(), target, n, machine.hardware).group
            for n, target in self.targets.items()
        }
        stored = read_measurements(sorted(out.glob(f"{workload.digest}-*.parquet")))
        self.rows = [row for row in stored if row.group == self.groups.get(row.threads)]
        self.seen: set[int] = set()

    def _missing(self, origin: str) -> dict[int, int]:
        """How many rows each thread count lacks, where it lacks any."""
        wanted = self.sweep.wanted()[origin]
        done = collections.Counter(row.threads for row in self.rows if row.origin == origin)
        return {n: wanted - done[n] for n in self.targets if done[n] < wanted}

    def _resume(self) -> None:
        """Notes the programs already measured, and makes the fastest the timing reference."""
        for row in {row.trace: row for row in self.rows}.values():
            self.seen.add(Program(row.nest or replay(row.module, row.trace)).fingerprint)
        for threads, watch in self.stopwatches.items():
            timed = [row for row in self.rows if row.threads == threads]
            best = min(timed, key=lambda row: row.seconds or math.inf, default=None)
            if best is not None and best.seconds:
                candidate = as_candidate(replay(best.module, best.trace))
                (built,) = build_candidates([candidate], self.targets[threads], math.inf)
                if not built.build.failure:
                    watch.set_reference(built.kernel, best.seconds)
                    remove_artifact(built.build.path)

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

    def _best_predicted(
        self, target: tvm.target.Target, count: int, seed: int
    ) -> list[ms.MeasureCandidate]:
        settings = Settings(Network.for_target(target, self.sweep.weights), self.machine.device)
        searcher = make_searcher(self.workload.module, target, seed, settings)
        searcher.exclude(self.seen)
        candidates = [each.candidate for each in searcher.propose(count)]
        self.seen.update(Program(each).fingerprint for each in candidates)
        return candidates

    def _propose(
        self, origin: str, target: tvm.target.Target, count: int, seed: int
    ) -> list[ms.MeasureCandidate]:
        try:
            with tvm_errors():
                if origin == "model":
                    return self._best_predicted(target, count, seed)
                return self._draw(origin, target, count, seed)
        except TvmError as error:
            self.progress.line(f"{self.workload.name}: TVM cannot schedule it: {gist(error)}")
            return []

    def _measure(
        self, candidates: Sequence[ms.MeasureCandidate], origin: str, target: tvm.target.Target
    ) -> list[Measurement]:
        timeout = self.sweep.build_timeout or default_build_timeout(target)
        batch = build_candidates(candidates, target, timeout)
        try:
            timed = {n: time_batch(batch, self.stopwatches[n]) for n in self._missing(origin)}
        finally:
            for each in batch:
                remove_artifact(each.build.path)
        hardware = self.machine.hardware
        return [
            make_row(
                self.workload,
                each.candidate.sch,
                origin,
                outcome,
                target,
                n,
                hardware,
                each.build.seconds,
            )
            for n, outcomes in timed.items()
            for each, outcome in zip(batch, outcomes, strict=True)
        ]

    def batches(self) -> Iterator[list[Measurement]]:
        if any(map(self._missing, self.sweep.wanted())):
            self._resume()
        for origin in self.sweep.wanted():
            while missing := self._missing(origin):
                seed = _stable_hash(self.sweep.seed, self.workload.digest, origin, len(self.seen))
                # The space depends on the target's thread count, so batches take one by chance.
                target = self.machine.targets[seed % len(self.machine.targets)]
                candidates = self._propose(origin, target, min(*missing.values(), _BATCH), seed)
                if not candidates:
                    break
                rows = self._measure(candidates, origin, target)
                name = _stable_hash(self.groups, [row.trace for row in rows])
                write_measurements(self.out / f"{self.workload.digest}-{name:012x}.parquet", rows)
                self.rows += rows
                yield rows


def collect(sweep: Sweep, sources: Sequence[str], out: Path, progress: Progress) -> dict[str, int]:
    """Measures what `out` still lacks, and counts what was added."""
    workloads = [load_workload(source) for source in sources]
    machine = find_machine(sweep.target, sweep.device, [*sweep.threads], sweep.rpc, sweep.rpc_key)
    machine.require_executor(_NO_GPU_ADVICE)
    added = {"workloads": len(workloads), "measurements": 0, "failures": 0}
    with writing_to(out):
        for number, workload in enumerate(workloads, 1):
            progress.stage("Collecting", number - 1, len(workloads))
            for rows in _Collector(workload, sweep, machine, out, progress).batches():
                failures = sum(row.failure is not None for row in rows)
                added["measurements"] += len(rows)
                added["failures"] += failures
                progress.line(
                    f"[{number}/{len(workloads)}] {workload.name}: {len(rows)} {rows[0].origin} "
                    f"measurements, {failures} failed"
                )
    return added
