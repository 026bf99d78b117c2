"""How many candidates the search gets through, and what its draft is worth."""

import dataclasses
import statistics
import subprocess
import sys
import time

import tvm
from common import SUITE, publish, table
from tvm.s_tir import meta_schedule as ms

from loopcast.lowering.stock_rules import make_context, without_intrinsics
from loopcast.model.hooks import CostModel
from loopcast.model.network import Network
from loopcast.search.searcher import Searcher, Settings
from loopcast.search.sketches import Task
from loopcast.targets.hardware import cpu_target, usable_cores
from loopcast.workloads.workload import load_workload

CPU = cpu_target(threads=1)
GPU = tvm.target.Target("nvidia/nvidia-a100")
# vecadd's space has one program.
WORKLOADS = [name for name in SUITE if name != "vecadd"]
SEEDS = range(3)
SHORT_EFFORT = 0.05
SCALES = ["gemm:m=768,n=1024,k=512", "gemm:m=7680,n=10240,k=5120"]
STEP = """
import resource, sys, time
from loopcast.targets.hardware import cpu_target
from loopcast.model.network import Network
from loopcast.search.searcher import Settings
from loopcast.search.space import make_searcher
from loopcast.workloads.workload import load_workload
target = cpu_target(threads=1)
searcher = make_searcher(
    load_workload(sys.argv[1]).module, target, 0, Settings(Network.for_target(target))
)
start = time.process_time()
searcher.propose(4)
print(time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


@dataclasses.dataclass(frozen=True)
class Round:
    candidates: int
    seconds: float
    best: float


def first_round(context, sketches, threads: int, seed: int, **changes) -> Round:
    device = "a100" if context.target.kind.name == "cuda" else None
    settings = Settings(Network.for_target(context.target), device, **changes)
    task = dataclasses.replace(Task.of(context), threads=threads)
    searcher = Searcher(task, sketches, seed, settings)
    (best,) = searcher.propose(1)
    report = searcher.report()
    return Round(report["drafted"] + report["scored"], report["seconds"], best.predicted_seconds)


def stock_rate(context, sketches) -> float:
    """Of its evolutionary search, which draws a population and scores it in each generation."""
    population, generations = 64, 2
    strategy = ms.search_strategy.EvolutionarySearch(
        population_size=population, init_min_unmeasured=population, genetic_num_iters=generations
    )
    with without_intrinsics():
        stock = ms.TuneContext(
            context.mod,
            target=context.target,
            space_generator=context.space_generator.clone(),
            search_strategy=strategy,
            num_threads=1,
        )
    stock.pre_tuning(8, 8, sketches, ms.database.MemoryDatabase(), CostModel(threads=1))
    start = time.perf_counter()
    stock.generate_measure_candidates()
    return population * (generations + 1) / (time.perf_counter() - start)


def figures(name: str, target: tvm.target.Target) -> list[float]:
    context = make_context(load_workload(name).module, target)
    sketches = context.generate_design_space()
    rates = []
    for seed in SEEDS:  # In turn, so that drift falls on all alike.
        kinds = [(1, True), (1, False), (min(usable_cores(), 2), True)]
        rounds = [first_round(context, sketches, n, seed, drafts=drafts) for n, drafts in kinds]
        rates.append([each.candidates / each.seconds for each in rounds])
    drafted, full, both = map(statistics.median, zip(*rates, strict=True))
    short = [
        [
            first_round(context, sketches, 1, seed, effort=SHORT_EFFORT, drafts=each).best
            for each in (False, True)
        ]
        for seed in range(8)
    ]
    gain = statistics.geometric_mean(without / with_it for without, with_it in short)
    stock = stock_rate(context, sketches) if target is CPU else float("nan")
    return [drafted, full, drafted / stock, both / drafted, gain]


def rates(target: tvm.target.Target) -> str:
    rows = {f"`{name}`": figures(name, target) for name in WORKLOADS}
    rows["**Geometric mean**"] = [
        statistics.geometric_mean(column) if column[0] == column[0] else column[0]
        for column in zip(*rows.values(), strict=True)
    ]
    styles = [",.0f", ",.0f", ",.0f", ".2f", ".3f"]
    header = ["Workload", "With the draft", "Full model on each", "Against stock's search"]
    header += ["Two threads against one", "Gain from the draft"]
    lines = [
        [name, *(format(x, style).replace("nan", "") for x, style in zip(row, styles, strict=True))]
        for name, row in rows.items()
    ]
    return table(header, lines)


def scaling() -> str:
    lines = []
    for name in SCALES:
        seconds, megabytes = subprocess.check_output([sys.executable, "-c", STEP, name]).split()
        lines.append([f"`{name}`", f"{float(seconds):.2f}", f"{float(megabytes):.0f}"])
    return table(
        ["Workload", "The first round, CPU seconds", "The process's peak memory, MB"], lines
    )


if __name__ == "__main__":
    publish(
        "searching",
        "Speed of the search",
        "Candidates a second on one thread, for this CPU:",
        rates(CPU),
        "For an A100:",
        rates(GPU),
        "At ten times the extents:",
        scaling(),
    )
