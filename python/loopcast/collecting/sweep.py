"""What `collect` is to measure."""

import dataclasses
import itertools
import re
from typing import Any

from loopcast.base.errors import InputError
from loopcast.base.settings import convert, require_at_least
from loopcast.workloads.spec import make_spec, split_spec

CORE_OPERATORS = ["vecadd", "gemm", "bmm", "conv2d", "depthwise", "layernorm", "softmax"]


@dataclasses.dataclass(frozen=True)
class Sweep:
    """The settings of a YAML file or of the flags. docs/training.md describes them."""

    workloads: list[Any] = dataclasses.field(default_factory=lambda: CORE_OPERATORS)
    random: int = 32
    mapped: int = 0
    guided: int = 0
    neighbours: int = 0
    planned: int = 0
    in_model: bool = False
    threads: list[int] = dataclasses.field(default_factory=lambda: [1])
    dtype: str = ""
    seed: int = 0
    target: str = ""
    device: str = ""
    rpc: str = ""
    rpc_key: str = ""
    weights: str = ""
    build_timeout: float = 0.0  # The target's default.
    run_timeout: float = 5.0

    def __post_init__(self) -> None:
        require_at_least(0, random=self.random, mapped=self.mapped, guided=self.guided)
        require_at_least(0, neighbours=self.neighbours, planned=self.planned)
        require_at_least(0, build_timeout=self.build_timeout)
        require_at_least(0.1, run_timeout=self.run_timeout)
        require_at_least(1, threads=min(self.threads, default=0))

    def wanted(self) -> dict[str, int]:
        """Schedules of each workload, by their origin."""
        drawn = {"random": self.random, "mapped": self.mapped, "model": self.guided}
        return drawn | {"neighbour": self.neighbours, "planned": self.planned}

    def _expand(self, entry: Any) -> list[str]:
        if isinstance(entry, str) and entry.lower().endswith(".py"):
            return [entry]
        if isinstance(entry, str):
            operator, texts = split_spec(entry)
            given: dict[str, Any] = {name: text.split("/") for name, text in texts.items()}
        elif isinstance(entry, dict) and "operator" in entry:
            given = dict(entry)
            operator = convert("operator", given.pop("operator"), str)
        else:
            raise InputError(
                f"Cannot read the workload {entry}. Write gemm:m=64,n=64 (no space after the "
                "colon), a .py file's path, or {operator: gemm, m: [64, 128]}."
            )
        if self.dtype:
            given.setdefault("dtype", self.dtype)
        choices = [convert(name, values, list[str]) for name, values in given.items()]
        return [
            str(make_spec(operator, dict(zip(given, values, strict=True))))
            for values in itertools.product(*choices)
        ]

    def sources(self, shard: str = "1/1") -> list[str]:
        """Every workload of this shard, once. Lists of values are crossed with each other."""
        match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", shard)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise InputError(f"The shard must be I/N with I from 1 to N, as in 1/4; not '{shard}'.")
        everything = dict.fromkeys(each for entry in self.workloads for each in self._expand(entry))
        if not everything:
            raise InputError("The sweep has no workloads.")
        return list(everything)[int(match[1]) - 1 :: int(match[2])]

    def plan(self, shard: str) -> dict[str, Any]:
        sources = self.sources(shard)
        each = sum(self.wanted().values()) * len(set(self.threads))
        return {"workloads": sources, "measurements": len(sources) * each}
