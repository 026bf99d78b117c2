"""What it takes to run a function as it is."""

import contextlib
import math
import os
import resource

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from loopcast.base.errors import InputError, TvmError, tvm_errors
from loopcast.lowering.stock_rules import default_schedule
from loopcast.workloads.workload import Workload

# A check holds the arguments, a copy of them, and one more of the largest.
_COPIES_OF_ARGUMENTS = 4


def _on_one_thread(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """Its own buffers stay outside the kernel, in the GPU's memory."""
    root = function.body.block if isinstance(function.body, s_tir.SBlockRealize) else None
    is_outside = root and not (root.reads or root.writes or root.match_buffers)
    body, buffers = (root.body, root.alloc_buffers) if root and is_outside else (function.body, [])
    for name in ("threadIdx.x", "blockIdx.x"):
        axis = tirx.IterVar(None, tirx.Var("axis", "int32"), tirx.IterVar.ThreadIndex, name)
        body = tirx.For(tirx.Var("only", "int32"), 0, 1, tirx.ForKind.THREAD_BINDING, body, axis)
    block = s_tir.SBlock([], [], [], "root", body, alloc_buffers=buffers)
    return function.with_body(s_tir.SBlockRealize([], True, block))


def _with_local_scratch(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """A GPU thread cannot allocate global memory, so a block's own buffers become local."""
    local: dict[tirx.Var, tirx.Var] = {}

    def note(block: s_tir.SBlock) -> s_tir.SBlock:
        for each in block.alloc_buffers if block.iter_vars else ():
            if each.scope() == "global":
                local[each] = tirx.decl_buffer(each.shape, each.dtype, each.name, scope="local")
        return block

    tvm_ffi.structural_map(function, (s_tir.SBlock, note))
    return tvm_ffi.structural_map(function, (tirx.Var, lambda each: local.get(each, each)))


def as_runnable(module: tvm.IRModule, target: tvm.target.Target) -> tvm.IRModule:
    """For a GPU, with TVM's default thread bindings; or where it has none, on a single thread."""
    if target.kind.name != "cuda":
        return module
    module = tvm.IRModule({"main": _with_local_scratch(module["main"])})
    with contextlib.suppress(TvmError), tvm_errors():
        bound = default_schedule(module, target).mod
        if "threadIdx" in bound.script():
            return bound
    return tvm.IRModule({"main": _on_one_thread(module["main"])})


def _memory_bytes() -> float:
    cap = resource.getrlimit(resource.RLIMIT_AS)[0]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return physical if cap == resource.RLIM_INFINITY else min(physical, cap)


def require_memory(workload: Workload) -> None:
    types = (each.ty for each in workload.module["main"].params)
    needed = sum(
        tvm.DataType(str(each.dtype)).itemsize
        * math.prod(size.value for size in each.shape if isinstance(size, tirx.IntImm))
        for each in types
        if isinstance(each, tirx.BufferType)
    )
    if needed > (most := _memory_bytes() / _COPIES_OF_ARGUMENTS):
        raise InputError(
            f"The arguments of {workload.name} take {needed / 1e9:,.1f} GB. The limit is a quarter "
            f"of the memory here, {most / 1e9:.1f} GB. Tune a smaller size."
        )
