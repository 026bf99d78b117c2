"""Spares stock MetaSchedule, and its workers, the import of TVM's tensor intrinsics for GPUs.

That takes a minute each time, and with it stock's builder times out on every candidate.
"""

import functools
import importlib.util
import sys

import cloudpickle
from tvm.s_tir import meta_schedule as ms

from loopcast.targets.hardware import usable_cores


def _skip_intrinsics() -> None:
    """The package stands there without having run, so that its modules import one by one."""
    spec = importlib.util.find_spec("tvm.s_tir.tensor_intrin")
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)


def relieve_stock() -> None:
    cloudpickle.register_pickle_by_value(sys.modules[__name__])  # Workers cannot import this file.
    _skip_intrinsics()
    importlib.import_module("tvm.s_tir.tensor_intrin.x86")  # The rules for AVX-512 name them.
    # Replaced where they stand, since the post-optimization makes its own.
    ms.builder.LocalBuilder = functools.partial(
        ms.builder.LocalBuilder, max_workers=usable_cores(), initializer=_skip_intrinsics
    )
    ms.runner.LocalRunner = functools.partial(ms.runner.LocalRunner, initializer=_skip_intrinsics)
