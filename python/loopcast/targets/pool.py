"""TVM's thread pool. Each thread that calls kernels has one of its own."""

import os

import tvm

from loopcast.targets.host import cpu_quota, preferred_cpus

# Modes of runtime.config_threadpool. Its default takes only the cores with the highest clock, the
# first few by number, whatever the process is allowed.
_ONE_CPU_EACH, _SHARING_CPUS = -2, -3


def size_pool(threads: int, is_pinned: bool = False) -> int:
    """Gives how many it has then: a pool that this thread has used before cannot grow.

    Unless it `is_pinned`, the calling thread keeps its own affinity.
    """
    # Under a quota the CPUs are shared with other containers, which would all pin to the first.
    is_pinned = is_pinned and cpu_quota() >= len(os.sched_getaffinity(0))
    cpus = preferred_cpus()[:threads] if is_pinned else sorted(os.sched_getaffinity(0))
    mode = _ONE_CPU_EACH if is_pinned else _SHARING_CPUS
    tvm.get_global_func("runtime.config_threadpool")(mode, threads, [*map(str, cpus)])
    return tvm.get_global_func("runtime.NumThreads")()
