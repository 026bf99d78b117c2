"""How many candidates the search gets through, and how good its first choice is."""

import dataclasses
import statistics
import subprocess
import sys
import time

import tvm
from common import SUITE, publish, table
from networks import SHAPES, network_file
from tvm.s_tir import meta_schedule as ms

from loopcast.graph.onnx_file import read_onnx
from loopcast.graph.prepare import prepare
from loopcast.graph.tasks import extract_kernels
from loopcast.lowering.algorithms.programs import Algorithms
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
NETWORKS = ["resnet18", "mobilenet_v2", "minilm"]
SEEDS = range(3)
LONG_EFFORT = 10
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
    cpu_seconds: float
    best: float


def first_round(context, sketches, threads: int, seed: int, **changes) -> Round:
    device = "a100" if context.target.kind.name == "cuda" else None
    settings = Settings(Network.for_target(context.target), device, **changes)
    task = dataclasses.replace(Task.of(context), threads=threads)
    searcher = Searcher(task, sketches, seed, settings)
    start = time.process_time()
    best = min(seconds for seconds, _ in searcher.prospects() if seconds)
    cpu_seconds = time.process_time() - start
    report = searcher.report()
    return Round(report["scored"], report["seconds"], cpu_seconds, best)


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
    rounds = [  # In turn, so that drift falls on both alike.
        [first_round(context, sketches, threads, seed) for threads in (1, min(usable_cores(), 2))]
        for seed in SEEDS
    ]
    one, two = (
        statistics.median(each.candidates / each.seconds for each in own)
        for own in zip(*rounds, strict=True)
    )
    best = statistics.geometric_mean(each.best for each, _ in rounds)
    longer = first_round(context, sketches, 1, len(SEEDS), effort=LONG_EFFORT)
    stock = stock_rate(context, sketches) if target is CPU else float("nan")
    return [one, one / stock, two / one, best / longer.best]


def rates(target: tvm.target.Target) -> str:
    rows = {f"`{name}`": figures(name, target) for name in WORKLOADS}
    rows["**Geometric mean**"] = [
        statistics.geometric_mean(column) if column[0] == column[0] else column[0]
        for column in zip(*rows.values(), strict=True)
    ]
    styles = [",.0f", ",.0f", ".2f", ".3f"]
    header = ["Workload", "Candidates a second", "Against stock's search"]
    header += ["Two threads against one", "First choice against ten times the effort"]
    lines = [
        [name, *(format(x, style).replace("nan", "") for x, style in zip(row, styles, strict=True))]
        for name, row in rows.items()
    ]
    return table(header, lines)


def network(name: str) -> list[object]:
    target = cpu_target(threads=2)
    module = read_onnx(network_file(name), SHAPES.get(name, {}))
    plain = prepare(module, target, algorithms=Algorithms(are_allowed=False))
    tasks = extract_kernels(plain, approximate=True)
    tasks = [each for each in tasks if not each.obstacle]
    usual, longer = [], []
    for task in tasks:
        context = make_context(task.workload.module, target)
        sketches = context.generate_design_space()
        usual.append(first_round(context, sketches, 1, 0))
        longer.append(first_round(context, sketches, 1, 1, effort=LONG_EFFORT))
    totals = [
        sum(task.calls * each.best for task, each in zip(tasks, rounds, strict=True))
        for rounds in (usual, longer)
    ]
    worst = max(ours.best / other.best for ours, other in zip(usual, longer, strict=True))
    seconds = [sum(each.cpu_seconds for each in rounds) for rounds in (usual, longer)]
    cells = [f"{each:.1f}" for each in seconds] + [f"{totals[0] / totals[1]:.3f}", f"{worst:.3f}"]
    return [name, len(tasks), *cells]


def networks() -> str:
    header = ["Model", "Tasks", "CPU seconds", "At ten times the effort"]
    header += ["Predicted time against that", "The same, of the worst task"]
    return table(header, map(network, NETWORKS))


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
        "The first round on one thread, for this CPU:",
        rates(CPU),
        "For an A100:",
        rates(GPU),
        "The first rounds of all the tasks of a model, with no algorithms:",
        networks(),
        "At ten times the extents:",
        scaling(),
    )
