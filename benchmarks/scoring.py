"""The speed of scoring on one thread, and of the AVX2 forward pass against the plain one."""

import os
import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import tvm_ffi
from common import SUITE, publish, spread, table
from tvm.s_tir import meta_schedule as ms

import loopcast
from loopcast.base.native import library
from loopcast.lowering.stock_rules import make_context
from loopcast.model.corpus import Corpus
from loopcast.model.network import SHIPPED_WEIGHTS, Network
from loopcast.search.space import random_candidates
from loopcast.targets.hardware import cpu_target
from loopcast.workloads.workload import load_workload

CANDIDATES = 64
ROUNDS = 5
PLAIN, AVX2 = 1, 2  # lc_kernel_choice


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def forward_pass(corpus: Corpus) -> str:
    count = 20000
    numbers = tvm_ffi.Array([i % (CANDIDATES * len(SUITE)) for i in range(count)])
    network = Network.load(SHIPPED_WEIGHTS["cpu"])
    run = partial(library.predict, network.handle, corpus.handle, numbers, *np.zeros((2, count)))

    def time_each(kernels: int) -> float:
        library.use_kernels(network.handle, kernels)
        return seconds(run) / count

    pairs = [[time_each(PLAIN), time_each(AVX2)] for _ in range(3 * ROUNDS)]
    plain, avx2 = (1e6 * statistics.median(times) for times in zip(*pairs, strict=True))
    ratios = spread([slow / fast for slow, fast in pairs], ".1f")
    return table(
        ["Plain, us a graph", "AVX2, us a graph", "Speed-up"],
        [[f"{plain:.1f}", f"{avx2:.1f}", ratios]],
    )


def main() -> None:
    target = cpu_target(threads=1)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    model, stock = loopcast.CostModel(threads=1), ms.feature_extractor.PerStoreFeature()
    corpus, lines, medians = Corpus(), [], []
    for name in SUITE:
        module = load_workload(name).module
        context = make_context(module, target)
        candidates = random_candidates(module, target, CANDIDATES, 0)
        nests = [library.pack_nest(candidate) for candidate in candidates]
        library.add_programs(corpus.handle, target, None, nests, [], 1)
        # In turn, so that each finds the candidates as cold in cache as the other left them.
        pairs = [
            [
                seconds(partial(score, context, candidates)) / CANDIDATES
                for score in (stock.extract_from, model.predict)
            ]
            for _ in range(ROUNDS)
        ]
        ratios = [theirs / ours for theirs, ours in pairs]
        medians.append(statistics.median(ratios))
        times = (f"{1e6 * statistics.median(each):.0f}" for each in zip(*pairs, strict=True))
        lines.append([f"`{name}`", *times, spread(ratios, ".0f")])
    lines.append(["**Geometric mean**", "", "", f"**{statistics.geometric_mean(medians):.0f}**"])
    header = [
        "Workload",
        "`PerStoreFeature`, us a candidate",
        "`CostModel.predict`, us",
        "Speed-up",
    ]
    publish(
        "scoring",
        "Speed of scoring",
        table(header, lines),
        "The forward pass alone, over the same candidates:",
        forward_pass(corpus),
    )


if __name__ == "__main__":
    main()
