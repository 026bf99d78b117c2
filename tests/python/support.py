"""Helpers that the tests share."""

import subprocess
import sys
from pathlib import Path

import pytest
import tvm
from tvm.s_tir import meta_schedule as ms
from tvm.script import tirx as T

from loopcast.base.cleanup import scratch_folder
from loopcast.lowering.stock_rules import without_intrinsics
from loopcast.targets.hardware import cpu_target
from loopcast.workloads.workload import load_workload

ROOT = Path(__file__).resolve().parents[2]
CASES = ROOT / "tests" / "cases"
RELEASED = ROOT / "tests" / "released"
CPU = cpu_target(threads=1)
# For tests whose outcome must not depend on the machine that they run on.
HASWELL = {"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "haswell", "num-cores": 2}
ZEN3 = ROOT / "configs" / "devices" / "zen3.yaml"
GPU = tvm.target.Target("nvidia/geforce-rtx-3070")

needs_gpu = pytest.mark.skipif(not tvm.cuda().exist, reason="needs a CUDA GPU")
needs_no_gpu = pytest.mark.skipif(tvm.cuda().exist, reason="is about a machine with no GPU")


def module_of(source):
    return load_workload(source).module


def case(name):
    return module_of(CASES / f"{name}.py")


def calling(function, argument=11):
    """A kernel that calls a function of the C library."""

    @T.prim_func(s_tir=True)
    def main(x: T.Buffer((8,), "float32")):
        x[0] = T.Cast("float32", T.call_extern("int32", function, argument))

    return module_of(main)


def context_for(module, target=CPU, rules=None, seed=1):
    kind = "cuda" if target.kind.name == "cuda" else "llvm"
    with without_intrinsics():
        return ms.TuneContext(
            module,
            target=target,
            space_generator=ms.space_generator.PostOrderApply(
                sch_rules=rules or kind, postprocs=kind, mutator_probs=kind
            ),
            search_strategy="replay-trace",
            rand_state=seed,
            num_threads=1,
        )


def sample(context, count):
    context.pre_tuning(count, count)
    return list(context.generate_measure_candidates())


def as_candidate(program):
    schedule = program if isinstance(program, tvm.s_tir.Schedule) else tvm.s_tir.Schedule(program)
    return ms.MeasureCandidate(schedule, [])


def tune_tir(module, folder, trials, **pieces):
    """Stock tune_tir, with a search small enough for a test."""
    pieces.setdefault(
        "strategy",
        ms.search_strategy.EvolutionarySearch(
            population_size=16, init_min_unmeasured=8, genetic_num_iters=1
        ),
    )
    space = ms.space_generator.PostOrderApply(
        sch_rules="llvm", postprocs="llvm", mutator_probs="llvm"
    )
    with without_intrinsics():
        return ms.tune_tir(
            module, CPU, str(folder), trials, num_trials_per_iter=4, space=space, seed=1, **pieces
        )


def scratch_entries():
    """But for what TVM's own export leaves when a build is stopped."""
    return {each for each in scratch_folder().iterdir() if not each.name.startswith("tmp")}


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def cli(*arguments, **options):
    return python("-m", "loopcast", *arguments, **options)
