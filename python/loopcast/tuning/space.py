"""TVM's default CPU search space, without the minute that its intrinsics take to import."""

import contextlib
import logging
import sys
import types
from collections.abc import Iterator

import tvm
from tvm.s_tir import meta_schedule as ms

_INTRINSICS = "tvm.s_tir.tensor_intrin"
_LOGGER = logging.getLogger("loopcast.search")
_LOGGER.addHandler(logging.NullHandler())


@contextlib.contextmanager
def without_intrinsics() -> Iterator[None]:
    """Every TuneContext imports them. The stand-in leaves again, so that a real import works."""
    stand_in = types.ModuleType(_INTRINSICS)
    sys.modules.setdefault(_INTRINSICS, stand_in)
    try:
        yield
    finally:
        if sys.modules.get(_INTRINSICS) is stand_in:
            del sys.modules[_INTRINSICS]


def make_context(
    module: tvm.IRModule,
    target: tvm.target.Target,
    strategy: ms.SearchStrategy,
    seed: int,
    cores: int = 1,
) -> ms.TuneContext:
    # RewriteLayout assumes that weights are repacked ahead of time. Our library keeps the
    # workload's own signature, so it would repack them in every call, unmeasured.
    postprocs = [
        postproc
        for postproc in ms.postproc.Postproc.create("llvm")
        if not isinstance(postproc, ms.postproc.RewriteLayout)
    ]
    # TVM's defaults leave unrolling and locations alone for too long for a short search.
    mutators = {
        ms.mutator.MutateTileSize(): 0.75,
        ms.mutator.MutateComputeLocation(): 0.13,
        ms.mutator.MutateUnroll(): 0.1,
        ms.mutator.MutateParallel(max_jobs_per_core=16): 0.02,
    }
    # Named rules, because "from-target" picks ones that need intrinsics on AVX-512 and Arm.
    space = ms.space_generator.PostOrderApply(
        sch_rules="llvm", postprocs=postprocs, mutator_probs=mutators
    )
    with without_intrinsics():
        return ms.TuneContext(
            module,
            target=target,
            space_generator=space,
            search_strategy=strategy,
            rand_state=seed % (2**31 - 2) + 1,
            num_threads=cores,
            logger=_LOGGER,
        )


def random_candidates(
    module: tvm.IRModule, target: tvm.target.Target, count: int, seed: int
) -> list[ms.MeasureCandidate]:
    """Independent draws, so some may be equal."""
    context = make_context(module, target, ms.search_strategy.ReplayTrace(), seed)
    context.pre_tuning(count, count)
    return list(context.generate_measure_candidates() or [])
