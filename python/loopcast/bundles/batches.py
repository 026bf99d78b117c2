"""Writes built kernels into a bundle, as the batches that src/bundle/read.c reads."""

import dataclasses
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tvm.target import Target

from loopcast.base.cleanup import scratch_folder
from loopcast.bundles.folder import Bundle, hash_of
from loopcast.formats.measurements import Measurement, write_measurements
from loopcast.lowering.cuda import arch_for
from loopcast.measure.arguments import Signature
from loopcast.measure.executor import LOCAL_CPU
from loopcast.measure.timing import Effort, Kernel

# The origin of an entry that is only timed for comparison, and is no measurement to keep.
ORIGINAL = "original"
_PLAN_SECONDS = 60.0


@dataclasses.dataclass(frozen=True)
class Expectation:
    """What the runner checks a workload's kernels against.

    Each of the `rounds` has for each argument None if that must stay as it was; or else the size of
    a sample of it, whether all of it is overwritten, and the sample.
    """

    signature: Signature
    index_bound: int
    is_signed: bool
    rounds: list[list[tuple[int, bool, bytes] | None]]
    compared: float  # The samples' share of the results.
    tolerance: float


@dataclasses.dataclass(frozen=True)
class Entry:
    """`row` lacks only its outcome. If it is a failure already, the kernel is not looked at."""

    row: Measurement
    kernel: Kernel
    timeout: float  # Of a call.


def _code_path(kernel: Kernel, target: Target) -> Path:
    return kernel.path.with_suffix(".cu" if target.kind.name == "cuda" else ".o")


def code_hash(kernel: Kernel, target: Target) -> str:
    """Of what a bundle would hold of it."""
    return hash_of(_code_path(kernel, target).read_bytes())


def _tensor(dtype: str, shape: Sequence[int]) -> str:
    return " ".join(map(str, [dtype, "shape", len(shape), *shape]))


def _planned(entries: Sequence[Entry], signature: Signature) -> list[tuple[Entry, str]]:
    """Each with the launches that its host code makes, or as a failure."""
    kernels = (each.kernel for each in entries if not each.row.failure)
    built = [{**vars(each), "path": str(each.path)} for each in kernels]
    job = {"kind": "plans", "kernels": built, "signature": signature, "threads": 0}
    (reply,) = LOCAL_CPU.run([job], _PLAN_SECONDS)
    if "value" not in reply:
        raise LOCAL_CPU.unusable(reply["detail"])
    plans, planned = iter(reply["value"]), []
    for entry in entries:
        plan, fault = ("", None) if entry.row.failure else next(plans)
        if fault:
            row = dataclasses.replace(entry.row, failure="build_error", failure_detail=fault)
            entry = dataclasses.replace(entry, row=row)
        planned.append((entry, plan))
    return planned


def _kernel_line(bundle: Bundle, entry: Entry, plan: str, target: Target) -> str:
    kernel, code = entry.kernel, _code_path(entry.kernel, target)
    words: list[Any] = [entry.timeout, bundle.store(code.read_bytes(), code.suffix)]
    if target.kind.name == "cuda":
        words += [arch_for(code.read_text(), target), plan]
    elif kernel.packed is None:
        words += [kernel.symbol, -1]
    else:
        packing = bundle.store(kernel.path.with_suffix(".pack.o").read_bytes(), ".o")
        words += [kernel.symbol, kernel.packed, packing, _tensor(*kernel.signature[kernel.packed])]
    return " ".join(map(str, words))


def _check_lines(bundle: Bundle, expectation: Expectation) -> list[str]:
    lines = [
        f"tolerance {expectation.tolerance!r}",
        f"index_bound {expectation.index_bound} signed {expectation.is_signed:d}",
        f"tensors {len(expectation.signature)}",
        *(_tensor(*each) for each in expectation.signature),
        f"rounds {len(expectation.rounds)}",
    ]
    for number, samples in enumerate(expectation.rounds):
        lines.append(f"tied {number > 0:d} expected {len(samples)}")
        for each in samples:
            lines.append(f"{each[0]} {each[1]:d} {bundle.store(each[2], '.bin')}" if each else "-1")
    return lines


def _store_rows(bundle: Bundle, rows: Sequence[Measurement]) -> str:
    with tempfile.TemporaryDirectory(dir=scratch_folder()) as folder:
        write_measurements(path := Path(folder, "rows"), rows)
        return bundle.store(path.read_bytes(), ".rows")


def add_batch(
    bundle: Bundle,
    entries: Sequence[Entry],
    expectation: Expectation,
    target: Target,
    effort: Effort,
    build_timeout: float,
) -> None:
    """Its entries are of one workload and thread count. It counts once the bundle is saved."""
    first, is_gpu = entries[0].row, target.kind.name == "cuda"
    planned = (
        _planned(entries, expectation.signature) if is_gpu else [(each, "") for each in entries]
    )
    built = [(entry, plan) for entry, plan in planned if not entry.row.failure]
    facts = {
        "workload": first.workload,
        "workload_digest": first.workload_digest,
        "rows": _store_rows(bundle, [entry.row for entry, _ in planned]),
        "codes": [code_hash(entry.kernel, target) for entry, _ in built],
        "compared": expectation.compared,
    }
    lines = [
        json.dumps(facts),
        f"threads {first.threads}",
        f"effort {' '.join(map(str, effort))}",
        f"build_timeout {build_timeout}",
        *_check_lines(bundle, expectation),
        f"kernels {len(built)}",
        *(_kernel_line(bundle, entry, plan, target) for entry, plan in built),
        "",
    ]
    bundle.add("\n".join(lines), f"{first.workload_digest} {first.threads}")
