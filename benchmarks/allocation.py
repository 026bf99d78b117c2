"""Trials that each policy needs for ResNet-18's convolutions to come within 5% of the best total.

Each policy drives real searches, on one thread. A program is timed once, and any run that proposes
it again is charged a trial and told that time. Last, every program that ever led a run is timed
again beside the others of its task, and the totals are of those times.
"""

import argparse
import dataclasses
import json
import math
import statistics

import tensor_suite as suite
from common import ROOT, publish, table

from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.timing import CAREFUL, FINAL, Stopwatch, race
from loopcast.measure.trials import Built, build_candidates, time_batch
from loopcast.model.network import Network
from loopcast.search.allocation import POLICIES, Allocator, Share, spent_share, turn_size
from loopcast.search.searcher import Proposal, Settings
from loopcast.search.space import make_searcher
from loopcast.targets.hardware import cpu_target
from loopcast.workloads.program import Program
from loopcast.workloads.workload import load_workload

TARGET = cpu_target(threads=1)
BUDGETS = {"gain": 128, "uniform": 256, "gta": 256}
NEAR = 1.05
TABLES = ROOT / "tests" / "tables" / "resnet18.json"


@dataclasses.dataclass
class Layer:
    name: str
    calls: int

    def __post_init__(self) -> None:
        self.module = load_workload(self.name).module
        self.operations = sum(Program(self.module).counts().operations.values())
        self.watch = Stopwatch(1, CAREFUL, 5)
        self.programs: dict[int, tuple[Built, float | None]] = {}

    def measure(self, proposals: list[Proposal]) -> list[int]:
        """Builds and times the new ones, and returns every proposal's key in `programs`."""
        keys = [Program(each.candidate).fingerprint for each in proposals]
        fresh = {
            key: each.candidate
            for key, each in zip(keys, proposals, strict=True)
            if key not in self.programs
        }
        batch = build_candidates([*fresh.values()], TARGET, 10)
        for key, built, outcome in zip(fresh, batch, time_batch(batch, self.watch), strict=True):
            self.programs[key] = built, outcome.seconds
        return keys

    def seconds(self, key: int | None) -> float:
        return (key and self.programs[key][1]) or math.inf

    def time_again(self, keys: set[int]) -> dict[int, float]:
        kernels = [self.programs[key][0].kernel for key in keys]
        races = [race(kernels, 1, FINAL._replace(loser_seconds=0.1), 5) for _ in range(2)]
        return {
            key: statistics.geometric_mean(each.seconds for each in own)
            for key, *own in zip(keys, *races, strict=True)
        }


def run(layers: list[Layer], policy: str, seed: int) -> tuple[list[list[int | None]], list]:
    """Returns each layer's best program after each trial, and each arm's prediction and times."""
    budget, settings = BUDGETS[policy], Settings(Network.for_target(TARGET, None))
    searchers = [make_searcher(layer.module, TARGET, seed, settings) for layer in layers]
    prospects = [searcher.prospects() for searcher in searchers]
    shares = [
        Share(layer.calls, layer.operations, len(arms))
        for layer, arms in zip(layers, prospects, strict=True)
    ]
    allocator = Allocator(
        policy, shares, budget, turn_size(min(BUDGETS.values()), len(layers)), seed
    )
    tables = [[{"predicted": seconds, "seconds": []} for seconds, _ in arms] for arms in prospects]
    for number, arms in enumerate(prospects):
        allocator.offer(number, arms)
    leaders: list[int | None] = [None] * len(layers)
    curve: list[list[int | None]] = []
    while turn := allocator.next_turn():
        layer, searcher = layers[turn.task], searchers[turn.task]
        proposals = searcher.propose(
            turn.trials, spent_share(len(curve), budget, len(layers)), turn.restriction
        )
        if not proposals:
            allocator.close(turn.task, turn.restriction)
        for proposal, key in zip(proposals, layer.measure(proposals), strict=True):
            seconds = layer.programs[key][1]
            searcher.tell(proposal, seconds)
            allocator.charge(turn.task, proposal.arm, seconds)
            tables[turn.task][proposal.arm]["seconds"].append(seconds)
            leaders[turn.task] = min(leaders[turn.task], key, key=layer.seconds)
            curve.append([*leaders])
        allocator.offer(turn.task, searcher.prospects())
    return curve, tables


def record_tables(layers: list[Layer], tables: list) -> None:
    """For the tests of the policies. The uniform run has the most of every arm."""
    tasks = [
        {
            "workload": layer.name,
            "weight": layer.calls,
            "operations": layer.operations,
            "arms": arms,
        }
        for layer, arms in zip(layers, tables, strict=True)
    ]
    rounded = json.loads(json.dumps(tasks), parse_float=lambda text: float(f"{float(text):.4g}"))
    TABLES.parent.mkdir(exist_ok=True)
    TABLES.write_text("[\n" + ",\n".join(map(json.dumps, rounded)) + "\n]\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = range(parser.parse_args().seeds)
    layers = [Layer(name, calls) for name, calls in suite.CONVOLUTIONS.items() if calls]
    runs = {(policy, seed): run(layers, policy, seed) for seed in seeds for policy in POLICIES}
    record_tables(layers, runs["uniform", 0][1])
    times = [
        layer.time_again(
            {leaders[number] for curve, _ in runs.values() for leaders in curve} - {None}
        )
        for number, layer in enumerate(layers)
    ]
    best = sum(layer.calls * min(own.values()) for layer, own in zip(layers, times, strict=True))
    marks = (16, 32, 64, 128, 256)
    rows = []
    for (policy, seed), (curve, _) in sorted(runs.items()):
        totals = [
            sum(
                layer.calls * own.get(key, math.inf)
                for layer, own, key in zip(layers, times, leaders, strict=True)
            )
            / best
            for leaders in curve
        ]
        needed = next(
            (n for n, total in enumerate(totals, 1) if total <= NEAR), f"over {len(totals)}"
        )
        shown = [
            f"{totals[n - 1]:.3f}" if n <= len(totals) and totals[n - 1] < math.inf else ""
            for n in marks
        ]
        rows.append([policy, seed, needed, *shown])
    for layer in layers:
        for built, _ in layer.programs.values():
            remove_artifact(built.build.path)
    publish(
        "allocation",
        "Sharing trials among ResNet-18's convolutions",
        f"The best total, with each layer's fastest program of any run, is {best * 1e3:.1f} ms. "
        "The later columns give a run's total over that, once all of its layers have a time.",
        table(["Policy", "Seed", "Trials to come within 5%", *(f"After {n}" for n in marks)], rows),
    )


if __name__ == "__main__":
    main()
