"""Builds CUDA programs and checks them on the PTX interpreter, as `tune` does for an absent GPU."""

import contextlib
import dataclasses
import math
import re
from collections.abc import Iterator, Sequence

import tvm
from tvm.s_tir import Schedule

from loopcast.engine.original import Original
from loopcast.engine.verify import Check
from loopcast.lowering.schedules import as_candidate
from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.machine import Machine, find_machine
from loopcast.measure.trials import Built, build_candidates
from loopcast.workloads.workload import Workload


def absent_gpu(device: str) -> Machine:
    """Also where that GPU is present."""
    return dataclasses.replace(find_machine(None, device, [None], None, None), executor=None)


@dataclasses.dataclass(frozen=True)
class Executed:
    """`failure` is None only if it was verified. The counts are ptxas's, of the worst kernel."""

    failure: str | None
    check: Check | None = None
    source: str = ""
    registers: int = 0
    stack_bytes: int = 0
    spilled_bytes: int = 0


def most_in(log: str, pattern: str) -> int:
    return max(map(int, re.findall(pattern, log)), default=0)


class Checker:
    """For programs of one workload. `stack` owns the reference's files."""

    def __init__(self, workload: Workload, machine: Machine, stack: contextlib.ExitStack) -> None:
        assert machine.checker
        self._target, self._stack = machine.targets[0], stack
        self.original = Original(workload, self._target, stack)
        self.verifier = self.original.run(machine.checker)

    def build(self, programs: Sequence[Schedule | tvm.IRModule]) -> list[Built]:
        schedules = [each if isinstance(each, Schedule) else Schedule(each) for each in programs]
        batch = build_candidates([*map(as_candidate, schedules)], self._target, math.inf)
        for built in batch:
            self._stack.callback(remove_artifact, built.build.path)
        return batch

    def execute(self, programs: Sequence[Schedule | tvm.IRModule]) -> Iterator[Executed]:
        for built in self.build(programs):
            if built.build.failure:
                yield Executed(f"it does not build: {built.build.failure.detail}")
                continue
            check, path = self.verifier.check(built.kernel), built.build.path
            log = path.with_suffix(".log").read_text()
            yield Executed(
                check.fault or check.failure(self.verifier.tolerance),
                check,
                path.with_suffix(".cu").read_text(),
                most_in(log, r"Used (\d+) registers"),
                most_in(log, r"(\d+) bytes stack frame"),
                most_in(log, r"(\d+) bytes spill stores"),
            )
