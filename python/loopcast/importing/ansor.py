"""Reads the log of TVM's auto-scheduler, Ansor."""

import functools
import json
from pathlib import Path
from typing import Any

from loopcast.base.native import library
from loopcast.importing.ansor_steps import Tensor, translate
from loopcast.importing.ansor_workloads import normal_workload_key, read_definitions
from loopcast.importing.logs import FAILED, Dropped, Record, valid_times
from loopcast.importing.metaschedule import replayed_nest
from loopcast.workloads.workload import Workload


def _target(text: str, cores: int) -> dict[str, Any]:
    """From the old spelling, as in `cuda -keys=cuda,gpu -arch=sm_80`."""
    kind, *flags = text.split()
    target: dict[str, Any] = {"kind": kind, **({"num-cores": cores} if kind == "llvm" else {})}
    for flag in flags:
        name, _, value = flag.lstrip("-").partition("=")
        is_list = name in ("keys", "mattr", "libs")
        target[name] = value.split(",") if is_list else int(value) if value.isdigit() else value
    return target


def _nest(workload: Workload, trace: str) -> bytes:
    """C applies a trace far faster than TVM does, which gets those that C cannot follow."""
    packed = library.pack_traced(workload.module, json.loads(trace)[0])
    return bytes(packed) if packed else replayed_nest(workload, trace)


class Log:
    def __init__(self, table: Path) -> None:
        self._table = table
        self._workloads = {
            key: (each.workload, [*map(Tensor.describe, each.tensors)])
            for key, each in read_definitions(table).items()
        }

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
        return Record(
            workload, trace, samples, settings, "", functools.partial(_nest, workload, trace)
        )
