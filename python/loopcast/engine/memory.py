"""Refuses a workload whose check would not fit in memory."""

import math

import tvm
from tvm import tirx

from loopcast.base.errors import InputError
from loopcast.targets.host import memory_bytes
from loopcast.workloads.workload import Workload

# A check holds the arguments, a copy of them, and one more of the largest.
_COPIES_OF_ARGUMENTS = 4


def require_memory(workload: Workload) -> None:
    types = (each.ty for each in workload.module["main"].params)
    needed = sum(
        tvm.DataType(str(each.dtype)).itemsize
        * math.prod(size.value for size in each.shape if isinstance(size, tirx.IntImm))
        for each in types
        if isinstance(each, tirx.BufferType)
    )
    if needed > (most := memory_bytes() / _COPIES_OF_ARGUMENTS):
        raise InputError(
            f"The arguments of {workload.name} take {needed / 1e9:,.1f} GB. The limit is a quarter "
            f"of the memory here, {most / 1e9:.1f} GB. Tune a smaller size."
        )
