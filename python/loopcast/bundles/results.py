"""Reads a bundle's results, which src/bundle/results.c describes, into rows of measurements."""

import dataclasses
import functools
import json
from typing import Any

from loopcast.base.errors import InputError
from loopcast.bundles.folder import RESULTS, Batch, Bundle, hash_of
from loopcast.formats.measurements import Measurement, read_file
from loopcast.formats.outcome import Outcome


@dataclasses.dataclass(frozen=True)
class Result:
    """A kernel that has a time has passed its check, and these are that check's facts."""

    row: Measurement
    code: str | None = None  # The hash of what ran.
    error: float | None = None
    compared: float = 0.0

    @functools.cached_property
    def key(self) -> tuple[str, str, str]:
        """Its workload's digest, its trace, and its device's name."""
        return self.row.workload_digest, self.row.trace, json.loads(self.row.hardware)["name"]


def pending_rows(bundle: Bundle, batch: Batch) -> list[Measurement]:
    """Its rows as they were written, with no times."""
    return list(read_file(bundle.stored(bundle.facts(batch)["rows"])))


def _hardware(told: dict[str, Any], described: dict[str, Any]) -> dict[str, Any]:
    """The runner has no LLVM, to tell it a CPU's `mcpu`."""
    if told.get("kind") == "gpu":  # With the types that a local GPU's numbers have.
        return {key: type(described.get(key, value))(value) for key, value in told.items()}
    return told | ({"mcpu": described["mcpu"]} if "mcpu" in described else {})


class Results:
    """`measured` has each batch that is, in the bundle's order."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle, self._path = bundle, bundle.path / RESULTS
        self._damaged: list[int] = []
        self._foreign: list[int] = []
        self._seconds: dict[str, list[float | None]] = {}  # Of each batch's kernels.
        self.measured: dict[Batch, list[Result]] = {}
        reports = self._read() if self._path.exists() else {}
        for batch in bundle.batches:
            report = reports.get(batch.name)
            # One whose reference has lost its line waits until that has been measured again.
            if report and ("reference" not in report or report["reference"][0] in self._seconds):
                self.measured[batch] = self._results(batch, report)

    def _read(self) -> dict[str, Any]:
        """Each line has its own hash, so changed line ends do no harm."""
        reports: dict[str, Any] = {}
        known = {batch.name for batch in self._bundle.batches}
        for number, line in enumerate(self._path.read_bytes().splitlines(), 1):
            given, _, entry = line.partition(b" ")
            if given != hash_of(entry).encode():
                self._damaged += [number] if line else []
                continue
            name, _, report = entry.decode(errors="replace").split(" ", 2)
            if name in known:
                reports.setdefault(name, json.loads(report))
            else:
                self._foreign.append(number)
        return reports

    def _outcomes(self, report: dict[str, Any]) -> list[Outcome]:
        """What they would have been, had the reference taken as long as in its own batch."""
        outcomes = [
            Outcome(tuple(each.get("samples", ())), each.get("failure"), each.get("detail"))
            for each in report["kernels"]
        ]
        if "reference" not in report:
            return outcomes
        (name, place), beside = report["reference"], outcomes.pop()
        return [each.paired(beside, self._seconds[name][place]) for each in outcomes]

    def _results(self, batch: Batch, report: dict[str, Any]) -> list[Result]:
        facts, outcomes = self._bundle.facts(batch), self._outcomes(report)
        self._seconds[batch.name] = [each.seconds for each in outcomes]
        kernels = zip(outcomes, report["kernels"], facts["codes"], strict=False)
        compiler = {"nvrtc": report["nvrtc"]} if "nvrtc" in report else {}
        results = []
        for row in pending_rows(self._bundle, batch):
            hardware = _hardware(report["hardware"], json.loads(row.hardware))
            versions = json.loads(row.versions) | compiler
            row = dataclasses.replace(
                row, hardware=json.dumps(hardware), versions=json.dumps(versions)
            )
            if row.failure:
                results.append(Result(row))
                continue
            outcome, told, code = next(kernels)
            seconds = row.build_seconds and row.build_seconds + told["build_seconds"]
            row = dataclasses.replace(row.with_outcome(outcome), build_seconds=seconds)
            results.append(Result(row, code, told.get("error"), facts["compared"]))
        return results

    @property
    def waiting(self) -> int:
        """The batches that have yet to be measured."""
        return len(self._bundle.batches) - len(self.measured)

    @property
    def hardware(self) -> dict[str, Any] | None:
        """What the last batch was measured on."""
        last = next(reversed(self.measured.values()), None)
        return json.loads(last[0].row.hardware) if last else None

    def require_whole(self) -> None:
        """For once all that could be read has been kept."""
        kept = f"The {len(self.measured)} batches that it does hold have been taken in."
        if self._foreign:
            raise InputError(
                f"{self._path} belongs to another bundle, from line {self._foreign[0]} on. {kept} "
                "Copy it into the bundle that it was measured from."
            )
        if self._damaged and self.waiting:
            raise InputError(
                f"{self._path} is cut short, or has been edited, at line {self._damaged[0]}. "
                f"{kept} Copy it again, or run the bundle again, which measures what is missing."
            )

    def state(self) -> dict[str, Any]:
        """For a command's result."""
        counts = {"batches": len(self._bundle.batches), "waiting": self.waiting}
        return {"path": str(self._bundle.path), **counts}
