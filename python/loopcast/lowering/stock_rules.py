"""TVM's default schedule rules, without the minute that its intrinsics take to import."""

import contextlib
import logging
import sys
import threading
import types
from collections.abc import Iterator

import tvm
from tvm.s_tir import meta_schedule as ms

from loopcast.targets.hardware import with_static_shared_memory

_INTRINSICS = "tvm.s_tir.tensor_intrin"
_LOGGER = logging.getLogger("loopcast.search")
_LOGGER.addHandler(logging.NullHandler())
_standing_in = threading.RLock()


@contextlib.contextmanager
def without_intrinsics() -> Iterator[None]:
    """Every TuneContext imports them. The stand-in leaves again, so that a real import works."""
    stand_in = types.ModuleType(_INTRINSICS)
    with _standing_in:
        sys.modules.setdefault(_INTRINSICS, stand_in)
        try:
            yield
        finally:
            if sys.modules.get(_INTRINSICS) is stand_in:
                del sys.modules[_INTRINSICS]


def _space(target: tvm.target.Target) -> ms.SpaceGenerator:
    """With named rules: "from-target" picks ones that need intrinsics on AVX-512, Arm and CUDA."""
    if target.kind.name == "cuda":
        return ms.space_generator.PostOrderApply(
            sch_rules="cuda", postprocs="cuda", mutator_probs="cuda"
        )
    # RewriteLayout assumes that weights are repacked ahead of time. Our library keeps the
    # workload's own signature, so it would repack them in every call, unmeasured.
    postprocs = [
        postproc
        for postproc in ms.postproc.Postproc.create("llvm")
        if not isinstance(postproc, ms.postproc.RewriteLayout)
    ]
    return ms.space_generator.PostOrderApply(
        sch_rules="llvm", postprocs=postprocs, mutator_probs="llvm"
    )


def make_context(
    module: tvm.IRModule,
    target: tvm.target.Target,
    seed: int = 0,
    cores: int = 1,
) -> ms.TuneContext:
    with without_intrinsics():
        return ms.TuneContext(
            module,
            target=with_static_shared_memory(target),
            space_generator=_space(target),
            search_strategy=ms.search_strategy.ReplayTrace(),
            rand_state=seed % (2**31 - 2) + 1,
            num_threads=cores,
            logger=_LOGGER,
        )


def gpu_check(target: tvm.target.Target) -> ms.Postproc:
    """Against the target's own limits, for programs whose shared memory may be dynamic."""
    check = ms.postproc.VerifyGPUCode()
    with without_intrinsics():
        # To count the cores itself, TVM would need psutil.
        context = ms.TuneContext(target=target, num_threads=1, logger=_LOGGER)
        check._initialize_with_tune_context(context)
    return check


def default_schedule(module: tvm.IRModule, target: tvm.target.Target) -> tvm.s_tir.Schedule:
    """The least that runs on the target: for a GPU, each block's spatial loops bound to threads."""
    schedule = tvm.s_tir.Schedule(module)
    schedule.get_sblock("root")  # Stock lookup skips a record with no instruction.
    if target.kind.name == "cuda":
        context = make_context(module, target)
        for postproc in context.space_generator.postprocs:
            if isinstance(postproc, ms.postproc.RewriteUnboundBlock):
                postproc.apply(schedule)
    return schedule
