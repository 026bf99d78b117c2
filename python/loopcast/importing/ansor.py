"""Reads the log of TVM's auto-scheduler, Ansor."""

import functools
import json
import re
from pathlib import Path
from typing import Any

from loopcast.base.native import library
from loopcast.importing.ansor_steps import WIDEST_FETCH_BYTES, Tensor, translate
from loopcast.importing.ansor_workloads import normal_workload_key, read_definitions
from loopcast.importing.logs import FAILED, Dropped, Record, valid_times
from loopcast.importing.metaschedule import replayed_nest
from loopcast.workloads.workload import Workload

# Ansor's usual GPU sketch, whose nest C builds some hundred times faster than TVM replays it.
_TILED = re.compile(
    "(CI |CHW )*(SP )+RE (FSP )+RE CA CHR CA CHR CA (CI )?(FU AN ){3}(FU SP AN FFSP AN ){2}PR"
)
# Grid blocks, virtual threads and threads; then vectors and threads for each fetch.
_TILED_MARKS = [5, 4, 6, 2, 6, 2, 6]


def _target(text: str, cores: int) -> dict[str, Any]:
    """From the old spelling, as in `cuda -keys=cuda,gpu -arch=sm_80`."""
    kind, *flags = text.split()
    target: dict[str, Any] = {"kind": kind, **({"num-cores": cores} if kind == "llvm" else {})}
    for flag in flags:
        name, _, value = flag.lstrip("-").partition("=")
        is_list = name in ("keys", "mattr", "libs")
        target[name] = value.split(",") if is_list else int(value) if value.isdigit() else value
    return target


def _is_tiled(steps: list[Any], main: Tensor) -> bool:
    """Whether the steps make the schedule that src/schedule/gpu_tiling.h describes."""
    if not _TILED.fullmatch(" ".join(step[0] for step in steps)):
        return False
    s, r = len(main.shape), len(main.reduction)
    spatial = [range(level, 5 * s, 5) for level in range(5)]
    reduction = [range(5 * s + level, 5 * s + 3 * r, 3) for level in range(3)]
    levels = [*spatial[:3], *reduction[:2], spatial[3], reduction[2], spatial[4]]

    def last_of(kind: str) -> list[Any]:
        return [step[-1] for step in steps if step[0] == kind]

    return (
        last_of("RE")[0] == [loop for level in levels for loop in level]
        and last_of("CA") == [3 * s - 1, 3 * s + r - 1, 3 * s + r - 1]
        and last_of("FU")[:3] == [[*range(level, level + s)] for level in range(3)]
        and last_of("AN") == _TILED_MARKS
    )


class Log:
    def __init__(self, table: Path) -> None:
        self._table = table
        self._workloads = {
            key: (each.workload, [*map(Tensor.describe, each.tensors)])
            for key, each in read_definitions(table).items()
        }
        self._unscheduled: dict[str, bytes] = {}

    def _tiled_nest(self, workload: Workload, steps: list[Any], trace: str) -> bytes:
        *splits, second, first = (step[4] for step in steps if step[0] == "SP")
        if workload.name not in self._unscheduled:
            self._unscheduled[workload.name] = bytes(library.pack_nest(workload.module))
        unroll_limit = int(steps[-1][3].partition("$")[2])
        plan = (splits, first + second, WIDEST_FETCH_BYTES, unroll_limit)
        try:
            return bytes(library.tile_for_gpu(self._unscheduled[workload.name], *plan))
        except ValueError:  # Tiles that leave a remainder.
            return replayed_nest(workload, trace)

    def parse(self, line: Any) -> Record:
        (key, target, hardware, *_), (_, steps) = line["i"]
        times, error, *_ = line["r"]
        if int(error):
            raise Dropped(FAILED)
        samples = valid_times(times)
        if (known := self._workloads.get(normal_workload_key(key))) is None:
            raise Dropped(f"its key is not in {self._table.name}", key)
        workload, tensors = known
        settings = _target(target, hardware[0])
        trace = json.dumps(
            translate(tensors, steps, settings["kind"] != "llvm"), separators=(",", ":")
        )
        make_nest = functools.partial(replayed_nest, workload, trace)
        if _is_tiled(steps, next(each for each in tensors if each.reduction)):
            make_nest = functools.partial(self._tiled_nest, workload, steps, trace)
        return Record(workload, trace, samples, settings, "", make_nest)
