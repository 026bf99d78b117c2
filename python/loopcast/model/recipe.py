"""The settings of `loopcast train`. docs/model.md describes them."""

import dataclasses

from loopcast.config import require_at_least
from loopcast.errors import InputError


@dataclasses.dataclass(frozen=True)
class Recipe:
    data: list[str]
    out: str
    start_from: str = ""
    validation: float = 0.15
    steps: int = 6000
    learning_rate: float = 0.003
    weight_decay: float = 0.2
    time_weight: float = 0.15
    top_focus: float = 0.5
    restraint: float = 0.01
    jitter: float = 0.2
    seed: int = 0

    def __post_init__(self) -> None:
        require_at_least(0, **self.options())
        if not 1 <= self.steps <= 10**9:
            raise InputError(f"'steps' must be from 1 to 1e9, not {self.steps}.")
        if not 0 <= self.validation < 1:
            raise InputError(f"'validation' is a share, from 0 to below 1; not {self.validation}.")

    def options(self) -> dict[str, float]:
        return {name: value for name, value in vars(self).items() if isinstance(value, int | float)}
