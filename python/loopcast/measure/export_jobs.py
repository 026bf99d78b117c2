"""The jobs that make and check an export for CUDA, with this machine's memory for the GPU's."""

import ctypes
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm import relax

from loopcast.base.native import library, library_path
from loopcast.lowering.tensors import arrays_of
from loopcast.measure.arguments import address_of
from loopcast.measure.array_files import read_arrays, write_arrays
from loopcast.measure.interpreter import InterpretedLibrary
from loopcast.measure.link import Link
from loopcast.measure.worker import Job
from loopcast.targets.hardware import usable_cores

# The bases of operands that are no tensors of the caller's, as in src/runtime/cuda/launcher.c.
NUMBER, WEIGHTS, WORKSPACE = -3, -2, -1
ALIGNMENT = 256
# Starts the message of a job that ended because the library has no fixed list of launches.
UNPLANNED = "unplanned: "
# Some ten seconds' worth.
_MOST_WORK = 1e10
# What the machine may do that does not depend on the tensors' values.
_STATIC = re.compile(
    r"vm\.builtin\.(alloc_|check_|match_|make_|reshape|null_|tuple_|copy|shape_of)"
)

Place = tuple[int, int]


def _aligned(count: int) -> int:
    return count + -count % ALIGNMENT


def _span(tensor: Any) -> tuple[int, int]:
    start = tensor.data_ptr()
    return start, start + math.prod(tensor.shape) * tensor.dtype.itemsize


class _Recorder:
    """Writes down a call's launches, and interprets them for as long as that is affordable.

    A model's tensors keep their distances in the workspace, so they share memory as they do in TVM.
    """

    def __init__(self, job: Job, link: Link, loaded: InterpretedLibrary, given: list[Any]) -> None:
        self._job, self._link, self._loaded = job, link, loaded
        self._given = [_span(each) for each in given]
        self._storages: set[tuple[int, int]] = set()
        self._weights: dict[tuple[int, int], int] = {}
        self.weights = bytearray()
        self.steps: list[Job] = []
        self._scratch_bytes, self.work_left = 0, _MOST_WORK

    def place_of(self, tensor: Any) -> Place:
        """One in the workspace has its present address for an offset, until `finish`."""
        start, end = span = _span(tensor)
        for number, (low, high) in enumerate(self._given):
            if low <= start and end <= high:
                return number, start - low
        if any(low <= start and end <= high for low, high in self._storages):
            return WORKSPACE, start
        if span not in self._weights:
            self._weights[span] = len(self.weights)
            self.weights += ctypes.string_at(start, end - start) + bytes(-(end - start) % ALIGNMENT)
        return WEIGHTS, self._weights[span]

    def call(self, function: Any, arguments: list[Any]) -> None:
        self._link.step(0, self._job["timeout"])
        tensors = {_span(x): x for x in arguments if isinstance(x, tvm.runtime.Tensor)}
        places = [*map(self.place_of, tensors.values())]
        head, *lines = str(library.plan_text(self._job["path"], function, arguments)).splitlines()
        scratch = 0  # A kernel's own buffers come first in the workspace, at addresses below all.
        for count in head.split()[2 + len(places) : -2]:
            places.append((WORKSPACE, scratch - 2**62))
            scratch += _aligned(int(count))
        self._scratch_bytes = max(self._scratch_bytes, scratch)
        for name, *words in map(str.split, lines):
            numbers = [*map(int, words[9:])]
            operands = [
                (NUMBER, value) if n < 0 else (places[n][0], places[n][1] + value)
                for n, value in zip(numbers[::3], numbers[2::3], strict=True)
            ]
            self.steps.append(
                {"kernel": name, "sizes": [*map(int, words[:7])], "operands": operands}
            )
        if self.work_left > 0:
            report = self._loaded.call(function, arguments, (self.work_left, 0.0, math.inf))
            is_whole = report["blocks_run"] == report["blocks"]
            self.work_left = self.work_left - report["work"] if is_whole else 0

    def watch(self, machine: relax.VirtualMachine) -> None:
        own = re.findall(r"^@(\S+):$", self._loaded.module["as_text"](), re.MULTILINE)

        def intercept(function: Any, name: str, is_before: bool, made: Any, *arguments: Any) -> int:
            is_on_gpu = any(getattr(each, "device", None) == tvm.cuda() for each in arguments)
            if name == "vm.builtin.alloc_tensor" and not is_before:
                self._storages.add(_span(made))
            if not (is_before and is_on_gpu) or name in own or _STATIC.match(name):
                return relax.VMInstrumentReturnKind.NO_OP
            if not self._loaded.is_compiled(name):
                raise RuntimeError(f"{UNPLANNED}its launches depend on its values, through {name}")
            self.call(function, [*arguments])
            return relax.VMInstrumentReturnKind.SKIP_RUN

        machine.set_instrument(intercept)

    def finish(self) -> int:
        """Packs the workspace, and gives its size."""
        runs: list[list[int]] = []  # Where each starts and ends now, and where it will start.
        for start, end in sorted(self._storages):
            if runs and start <= runs[-1][1]:
                runs[-1][1] = max(runs[-1][1], end)
            else:
                offset = _aligned(runs[-1][2] + runs[-1][1] - runs[-1][0]) if runs else 0
                runs.append([start, end, offset])

        def moved(address: int) -> int:
            if address < 0:
                return address + 2**62
            start, _, offset = next(each for each in reversed(runs) if each[0] <= address)
            return self._scratch_bytes + offset + address - start

        for step in self.steps:
            step["operands"] = [(b, moved(n) if b == WORKSPACE else n) for b, n in step["operands"]]
        return self._scratch_bytes + (runs[-1][2] + runs[-1][1] - runs[-1][0] if runs else 0)


def _flattened(result: Any) -> list[Any]:
    if isinstance(result, tvm.runtime.Tensor):
        return [result]
    if isinstance(result, tvm.runtime.ShapeTuple | int | float):
        raise RuntimeError(f"{UNPLANNED}it gives a size, which is not on the GPU")
    return [tensor for each in result for tensor in _flattened(each)]


def _record(job: Job, link: Link) -> Job:
    """The plan of a call on the file "before". If it "is_whole", "after" gets all the operands."""
    loaded, folder = InterpretedLibrary(job["path"], job["shared_bytes"]), Path(job["folder"])
    images = [*map(bytes, library.device_images(job["path"]))]
    if not all(b".entry " in each or b"__global__" not in each for each in images):
        raise RuntimeError(f"{UNPLANNED}it was tuned with no CUDA compiler, and so never checked")
    values = read_arrays(job["before"])[: job["count"]]
    passed = [
        each.item() if place in job["scalars"] else tvm.runtime.tensor(each, link.device)
        for place, each in enumerate(values)
    ]
    tensors = [each for each in passed if isinstance(each, tvm.runtime.Tensor)]
    recorder = _Recorder(job, link, loaded, tensors)
    if job["is_kernel"]:
        recorder.call(loaded.module["main"], passed)
    else:
        recorder.watch(machine := relax.VirtualMachine(loaded.module, link.device))
        for each in _flattened(machine["main"](*passed)):
            start, end = _span(each)
            operands = [(len(tensors), 0), recorder.place_of(each), (NUMBER, end - start)]
            recorder.steps += [{"kernel": None, "sizes": [0] * 7, "operands": operands}] * (
                end > start
            )
            tensors.append(each)
    write_arrays(job["after"], arrays_of(tensors))
    (folder / "weights").write_bytes(recorder.weights)
    for number, each in enumerate(images):
        (folder / f"image-{number}").write_bytes(each)
    plan = {"workspace_bytes": recorder.finish(), "steps": recorder.steps, "images": len(images)}
    return plan | {"is_whole": recorder.work_left > 0}


def _check(job: Job, link: Link) -> None:
    """Calls the export at "path" on the tensors of "before", and writes them to "after"."""
    link.step(0, job["timeout"])
    driver, export = ctypes.CDLL(str(library_path())), ctypes.CDLL(job["path"])
    stream, threads = ctypes.c_void_p(0xC0FFEE), usable_cores() * job["is_whole"]
    driver.lc_interpreted_prepare(ctypes.c_int64(job["shared_bytes"]), threads, stream)
    run, sized, message = (
        export[f"{job['name']}_{each}"] for each in ("run", "workspace_bytes", "error_message")
    )
    sized.restype, message.restype = ctypes.c_size_t, ctypes.c_char_p
    arrays, addresses = [*map(np.array, read_arrays(job["before"]))], []
    workspace = np.full(sized() + 1, 0xFF, "uint8")
    for each in (*arrays, workspace):
        addresses.append(address := ctypes.c_uint64())
        size = ctypes.c_size_t(each.nbytes)
        driver.lc_interpreted_share(ctypes.byref(address), address_of(each), size)
    addresses[-1].value += 1
    if status := run(*addresses, stream):
        raise RuntimeError(message(status).decode(errors="replace"))
    write_arrays(job["after"], arrays)


EXPORT_JOBS = {"export_plan": _record, "export_check": _check}
