"""The `options` of `torch.compile`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from loopcast.base.errors import InputError, unknown_name


@dataclasses.dataclass(frozen=True)
class Options:
    trials: int | None = None
    time: float | None = None
    threads: int | None = None
    seed: int = 0
    verbose: bool = False
    fallback: bool = True


# The kinds and the least value of each number.
_NUMBERS: dict[str, tuple[Any, int]] = {
    "trials": (int, 0),
    "time": (int | float, 0),
    "threads": (int, 1),
    "seed": (int, 0),
}


def read_options(given: Mapping[str, Any], mode: str | None) -> Options:
    """With no budget nothing is measured, except in PyTorch's `max-autotune` modes."""
    names = [each.name for each in dataclasses.fields(Options)]
    for name, value in given.items():
        if name not in names:
            raise unknown_name("option", name, names)
        kinds, least = _NUMBERS.get(name, (bool, 0))
        if not (isinstance(value, kinds) and value >= least):
            number = f"{'a whole' if kinds is int else 'a'} number of at least {least}"
            wanted = "True or False" if kinds is bool else number
            raise InputError(f"The option '{name}' must be {wanted}, and is {value!r}.")
    measures = "time" in given or (mode or "").startswith("max-autotune")
    return Options(**{"trials": None if measures else 0, **given})
