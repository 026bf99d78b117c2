"""The least schedule with which a function runs."""

import contextlib

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from loopcast.base.errors import TvmError, tvm_errors
from loopcast.formats.modules import nodes_of
from loopcast.lowering.nests import substituted
from loopcast.lowering.stock_rules import default_schedule


def binds_threads(module: tvm.IRModule) -> bool:
    return any(
        loop.kind == tirx.ForKind.THREAD_BINDING for loop in nodes_of(module["main"], tirx.For)
    )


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
    return substituted(function, local)


def as_runnable(module: tvm.IRModule, target: tvm.target.Target) -> tvm.IRModule:
    """For a GPU, with TVM's default thread bindings; or where it has none, on a single thread."""
    if target.kind.name != "cuda":
        return module
    module = tvm.IRModule({"main": _with_local_scratch(module["main"])})
    with contextlib.suppress(TvmError), tvm_errors():
        bound = default_schedule(module, target).mod
        if "threadIdx" in bound.script():
            return bound
    if binds_threads(module):
        return module
    return tvm.IRModule({"main": _on_one_thread(module["main"])})
