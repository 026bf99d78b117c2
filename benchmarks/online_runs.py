"""The online benchmark's runs: which there are, where each is kept, and how it is made."""

import dataclasses
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from common import RESULTS, ROOT, our_runs, with_empty_cache

from loopcast.base.errors import unknown_name
from loopcast.base.settings import read_yaml, settings_from
from loopcast.targets.hardware import describe_local, usable_cores

OURS = "loopcast"
ARMS = [OURS, "stock", "stock-our-model", "post-optimization", "random"]


@dataclasses.dataclass(frozen=True)
class Config:
    workloads: list[str]
    arms: list[Any]


@dataclasses.dataclass(frozen=True)
class Arm:
    name: str
    trials: list[int]
    seeds: list[int] = dataclasses.field(default_factory=lambda: [0])
    workloads: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Run:
    arm: str
    workload: str
    trials: int
    seed: int

    @property
    def path(self) -> Path:
        """A run that uses nothing of ours is kept across versions, for each kind of machine."""
        folder = RESULTS / "stock" / f"{describe_local()['mcpu']}-{usable_cores()}-core"
        if self.arm in (OURS, "stock-our-model"):
            folder = our_runs("online") / f"{usable_cores()}-core"
        name = re.sub(r"\W+", "-", f"{self.arm}-{self.workload}-{self.trials}-{self.seed}")
        return folder / f"{name}.json"

    def points(self) -> list[dict[str, Any]]:
        """Each has `trials` and `wall_seconds`, and a `trace` or a `library`."""
        return json.loads(self.path.read_text())["points"]

    def _tune(self, out: Path) -> None:
        folder = self.path.with_suffix("")
        command = [sys.executable, "-m", "loopcast", "tune", self.workload, "--threads=1", "--json"]
        command += [f"--trials={self.trials}", f"--seed={self.seed}", f"--out={folder}"]
        shutil.rmtree(folder, ignore_errors=True)  # Resuming would shorten the wall time.
        environment, start = with_empty_cache(), time.monotonic()
        run = subprocess.run(command, check=True, capture_output=True, env=environment)
        summary = json.loads(run.stdout)
        point = {"trials": self.trials, "wall_seconds": time.monotonic() - start}
        point |= {"library": str(folder / "module.so"), "summary": summary}
        out.write_text(json.dumps({"points": [point]}))

    def make(self) -> None:
        """A run that is cut off leaves nothing that counts."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        partial = self.path.with_suffix(".partial")
        if self.arm == OURS:
            self._tune(partial)
        else:
            arguments = [self.arm, self.workload, self.trials, self.seed, partial]
            command = [sys.executable, ROOT / "benchmarks" / "stock.py", *arguments]
            subprocess.run([*map(str, command)], check=True, capture_output=True)
        os.replace(partial, self.path)


def plan(path: Path) -> list[Run]:
    config = settings_from(Config, read_yaml(path))
    arms = [settings_from(Arm, each) for each in config.arms]
    for arm in arms:
        if arm.name not in ARMS:
            raise unknown_name("arm", arm.name, ARMS)
    return [
        Run(arm.name, workload, trials, seed)
        for arm in arms
        for workload in arm.workloads or config.workloads
        for trials in arm.trials
        for seed in arm.seeds
    ]
