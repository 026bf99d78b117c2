"""The `device` argument: a name from the table, a YAML description, or None for this machine."""

import dataclasses
import functools
import os
import re
from pathlib import Path
from typing import Any

from loopcast.base.errors import InputError, unknown_name
from loopcast.base.native import library
from loopcast.base.settings import normal_key, read_yaml, settings_from

Description = dict[str, Any]
Device = str | os.PathLike[str] | Description | None

# The key of a device's measured costs, in nanoseconds.
CALIBRATION = "calibration"


@dataclasses.dataclass(frozen=True)
class _CpuCosts:
    """See lc_cpu_costs. One that is 0 has its nominal value."""

    cycle: float
    multiply_add: float = 0
    dependent_sum: float = 0
    division: float = 0
    math_call: float = 0
    shuffle: float = 0
    load: float = 0
    store: float = 0
    l2_line: float = 0
    l3_line: float = 0
    memory_line: float = 0
    launch: float = 0


@dataclasses.dataclass(frozen=True)
class _GpuCosts:
    """See lc_gpu_costs."""

    multiply_add: float = 0
    division: float = 0
    shared_pass: float = 0
    l2_sector: float = 0
    memory_sector: float = 0
    dependent_sum: float = 0
    shared_wait: float = 0
    global_wait: float = 0
    barrier: float = 0
    block_start: float = 0
    launch: float = 0


@dataclasses.dataclass(frozen=True)
class _Cpu:
    """See include/loopcast/device.h. The thread count comes from the target."""

    name: str
    clock_hz: float
    vector_bytes: int
    vector_registers: int
    l1_bytes: int
    l2_bytes: int
    l3_bytes: int
    line_bytes: int = 64


@dataclasses.dataclass(frozen=True)
class _Gpu:
    name: str
    arch: str
    sms: int
    clock_hz: float
    warp_size: int
    fp32_lanes: int
    fp64_lanes: int
    tensor_lanes: int
    threads_per_sm: int
    blocks_per_sm: int
    registers_per_sm: int
    shared_bytes_per_sm: int
    l1_bytes: int
    l2_bytes: int
    memory_bytes_per_second: float


def _calibration(costs: Any, is_gpu: bool) -> Description:
    if costs is None:
        return {}
    if not isinstance(costs, dict):
        raise InputError(f"'{CALIBRATION}' takes a cost on each line below it, not {costs}.")
    named = {normal_key(str(name)): cost for name, cost in costs.items()}
    return {CALIBRATION: vars(settings_from(_GpuCosts if is_gpu else _CpuCosts, named))}


def uncalibrated(device: Device) -> Description | None:
    described = describe_device(device)
    return described and {key: value for key, value in described.items() if key != CALIBRATION}


def _described_gpu(values: Any) -> Description:
    return {"kind": "gpu", **vars(settings_from(_Gpu, {str(k): v for k, v in values.items()}))}


@functools.cache
def gpu_table() -> dict[str, Description]:
    return {each["name"]: each for each in map(_described_gpu, library.gpu_table())}


def nearest_gpu(arch: str) -> Description:
    return _described_gpu(library.nearest_gpu(arch))


def local_gpu() -> Description | None:
    """Starts CUDA in this process, which must not fork afterwards."""
    found = library.local_gpu()
    return None if found is None else _described_gpu(found)


def _words(name: str) -> list[str]:
    return re.split("[_ /]", normal_key(name))


def _named(name: str) -> Description:
    """The maker may be left out, and so may the start of the model's name: `a100`, `rtx-4090`."""
    table, wanted = gpu_table(), "_".join(_words(name))
    endings = {
        "_".join(_words(known)[start:]): known
        for known in reversed(table)
        for start in range(len(_words(known)))
    }
    if wanted not in endings:
        raise unknown_name("device", name, table, endings)
    return table[endings[wanted]]


def _from_file(path: Path) -> Description:
    """`like` names a GPU of the table that gives whatever the file leaves out.

    A CPU's `target` stands for the option of that name.
    """
    values = {"name": path.stem, **read_yaml(path)}
    base = _named(str(values.pop("like"))) if "like" in values else {}
    values = base | values
    kind = str(values.pop("kind", "gpu" if {"arch", "sms"} & set(values) else "cpu")).lower()
    if kind not in ("cpu", "gpu"):
        raise unknown_name("kind of device", kind, ["cpu", "gpu"])
    target = values.pop("target", None) if kind == "cpu" else None
    calibration = _calibration(values.pop(CALIBRATION, None), kind == "gpu")
    nominal = _described_gpu(values) if kind == "gpu" else vars(settings_from(_Cpu, values))
    description = nominal | calibration
    if target is not None:
        if not isinstance(target, str):
            raise InputError(f"{path}: write the target as for --target, as JSON within quotes.")
        description["target"] = target
    try:
        library.check_device(description)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    return description


def describe_device(device: Device) -> Description | None:
    if device is None or isinstance(device, dict):
        return device
    path = Path(device)
    return _from_file(path) if path.suffix.lower() in (".yaml", ".yml") else _named(str(device))
