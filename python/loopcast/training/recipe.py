"""The settings of `loopcast train`. docs/training.md describes them."""

import dataclasses

from loopcast.base.errors import InputError, unknown_name
from loopcast.base.settings import require_at_least

_ENCODERS = ["terms", "node-mlp", "r-gat"]


@dataclasses.dataclass(frozen=True)
class Recipe:
    data: list[str]
    out: str = ""
    start_from: str = ""
    encoder: str = "node-mlp"
    test: float = 0.0
    validation: float = 0.15
    steps: int = 6000
    learning_rate: float = 0.003
    weight_decay: float = 0.2
    time_weight: float = 0.15
    drift: float = 0.0
    top_focus: float = 0.5
    sharpness: float = 4.0
    spread: float = 0.5
    hard_negatives: float = 0.3
    ansor_weight: float = 1.0
    restraint: float = 0.01
    jitter: float = 0.2
    seed: int = 0

    def __post_init__(self) -> None:
        require_at_least(0, **self.options())
        if not 1 <= self.steps <= 10**9:
            raise InputError(f"'steps' must be from 1 to 1e9, not {self.steps}.")
        if self.seed >= 2**32:
            raise InputError(f"'seed' must be below 2^32, not {self.seed}.")
        if self.test + self.validation >= 1:
            raise InputError("'test' and 'validation' are shares, and must add up to below 1.")
        for name in ("spread", "hard_negatives", "drift"):
            if getattr(self, name) > 1:
                raise InputError(f"'{name}' must be from 0 to 1, not {getattr(self, name)}.")
        if self.encoder_name not in _ENCODERS:
            raise unknown_name("encoder", self.encoder, _ENCODERS)

    @property
    def encoder_name(self) -> str:
        return self.encoder.lower().replace("_", "-")

    def options(self) -> dict[str, float]:
        return {name: value for name, value in vars(self).items() if isinstance(value, int | float)}
