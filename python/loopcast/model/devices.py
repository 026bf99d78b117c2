"""The `device` argument: None for this machine, or a YAML description of a CPU."""

import dataclasses
import os
from pathlib import Path

from loopcast.config import read_yaml, require_at_least, settings_from
from loopcast.errors import InputError

Device = str | os.PathLike[str] | None


@dataclasses.dataclass(frozen=True)
class _Description:
    """The fields of include/loopcast/device.h. The thread count comes from the target."""

    clock_hz: float
    vector_bytes: int
    vector_registers: int
    l1_bytes: int
    l2_bytes: int
    l3_bytes: int
    line_bytes: int = 64


def device_numbers(device: Device) -> dict[str, float] | None:
    if device is None:
        return None
    path = Path(device)
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(
            f"There is no device table yet, so '{device}' is unknown. "
            "Leave the device out for this machine, or describe a CPU in a YAML file."
        )
    numbers = dataclasses.asdict(settings_from(_Description, read_yaml(path)))
    require_at_least(1, **numbers)
    return numbers
