"""A database in memory. A record refers to its workload directly, and not by line number."""

import dataclasses
import functools
import hashlib
import json
import statistics
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import tvm
from tvm.s_tir import meta_schedule as ms

from loopcast.database.traces import upgraded
from loopcast.formats.modules import identity_of, json_text, named_in, plan_text_in

# What stock TVM stores for a failure, and never returns from a lookup.
FAILED_SECONDS = 1e10
# The time of a choice that was not measured. Stock lookup returns it, behind any real time.
UNMEASURED_SECONDS = 1e9

# Targets that agree in these run the same code in the same way.
_TARGET_KEYS = ("kind", "mcpu", "mattr", "arch", "num-cores")


def target_key(settings: dict[str, Any] | None) -> str:
    values = [(key, (settings or {}).get(key)) for key in _TARGET_KEYS]
    return " ".join(
        f"{key}={','.join(map(str, value)) if isinstance(value, list) else value}"
        for key, value in values
        if value
    ).removeprefix("kind=")


def schedule_digest(steps: Any) -> str:
    """Names a schedule among a workload's records."""
    return hashlib.sha256(json_text(upgraded(steps)).encode()).hexdigest()[:16]


@dataclasses.dataclass(frozen=True, eq=False)
class Stored:
    """A workload. `given_line` is its line as it was read, if stock TVM can read that."""

    module: tvm.IRModule
    given_line: str | None = None

    @functools.cached_property
    def identity(self) -> object:
        return identity_of(self.module)

    @functools.cached_property
    def line(self) -> str:
        return self.given_line or json_text(ms.database.Workload(self.module).as_json())


@dataclasses.dataclass(frozen=True, eq=False)
class Record:
    """A tuning record. `steps` (the trace), `target` and `arguments` are in TVM's JSON form."""

    workload: Stored
    steps: Any
    times: list[float] | None
    target: dict[str, Any] | None
    arguments: Any
    place: str = ""

    @property
    def seconds(self) -> float:
        """The mean time, by which stock TVM ranks records."""
        return statistics.fmean(self.times or [FAILED_SECONDS])

    @property
    def has_failed(self) -> bool:
        return self.seconds >= FAILED_SECONDS

    @property
    def task(self) -> tuple[object, str]:
        """Times compare only among records that share this."""
        return self.workload.identity, target_key(self.target)

    @property
    def plan(self) -> str | None:
        return plan_text_in(self.steps[0])

    @property
    def needs_loopcast(self) -> bool:
        """Stock TVM cannot replay our intrinsics, and would take a plan for no schedule at all."""
        return bool(named_in(self.steps[0]) or self.plan)

    @functools.cached_property
    def schedule_text(self) -> str:
        return json_text(self.steps)


class Fault(NamedTuple):
    place: str
    reason: str

    def __str__(self) -> str:
        return f"{self.place}: {self.reason}"


@dataclasses.dataclass
class Database:
    """`faults` are what was left out in reading. `old_lines` counts those that were upgraded."""

    workloads: dict[object, Stored] = dataclasses.field(default_factory=dict)
    records: list[Record] = dataclasses.field(default_factory=list)
    faults: list[Fault] = dataclasses.field(default_factory=list)
    old_lines: int = 0

    @staticmethod
    def of(records: Iterable[Record]) -> "Database":
        database = Database(records=[*records])
        for record in database.records:
            database.admit(record.workload)
        return database

    def admit(self, workload: Stored) -> Stored:
        return self.workloads.setdefault(workload.identity, workload)

    def fastest(self, target: tvm.target.Target, with_plans: bool = True) -> dict[object, Record]:
        """Each workload's fastest record for this target, by identity. Stock ignores targets."""
        wanted = target_key(json.loads(str(target)))
        own = [each for each in self.records if each.task[1] == wanted and not each.has_failed]
        own = [each for each in own if with_plans or not each.plan]
        ranked = sorted(own, key=lambda each: (each.seconds, not each.plan))
        return {each.workload.identity: each for each in reversed(ranked)}

    def file(
        self,
        module: tvm.IRModule,
        target: tvm.target.Target,
        entries: Iterable[tuple[str, Any, float | None]],
        keeps: Callable[[Record], bool],
    ) -> None:
        """Adds records. Each entry is a trace, the arguments' description and a time.

        Of the earlier records of the module for this target, those of other schedules stay if
        `keeps` says so.
        """
        workload, settings = self.admit(Stored(module)), json.loads(str(target))
        task = workload.identity, target_key(settings)
        fresh = []
        for trace, args_info, seconds in entries:
            arguments = json.loads(json_text([each.as_json() for each in args_info]))
            times = [seconds or FAILED_SECONDS]
            fresh.append(Record(workload, upgraded(json.loads(trace)), times, settings, arguments))
        known = {each.schedule_text for each in fresh}
        self.records = [
            each
            for each in self.records
            if each.task != task or (keeps(each) and each.schedule_text not in known)
        ] + fresh
