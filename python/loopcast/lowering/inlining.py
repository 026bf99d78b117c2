"""Keeps the inlining of a chain of blocks from growing without bound.

TVM's rule inlines every elementwise block. Where each step reads the last one twice, as x * x does,
the expression then doubles with every step.
"""

from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from loopcast.formats.modules import nodes_of

# No rule at all may take such a block, as a random compute location may also inline it. The second
# key tells our own marks from a user's.
_KEPT = {"schedule_rule": "None", "loopcast.not_inlined": 1}
_MOST_LOADS = 32


def with_annotations(block: s_tir.SBlock, annotations: dict[str, Any]) -> s_tir.SBlock:
    parts = block.iter_vars, block.reads, block.writes, block.name_hint, block.body, block.init
    return s_tir.SBlock(*parts, block.alloc_buffers, block.match_buffers, annotations)


def limit_inlining(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """Marks each block that would load too much, were all before it inlined, to stay a block."""
    loads_in: dict[Any, int] = {}

    def limit(block: s_tir.SBlock) -> s_tir.SBlock:
        if block.init is not None or not isinstance(store := block.body, tirx.BufferStore):
            return block
        loads = nodes_of(store.value, tvm.ir.TensorLoad)
        total = sum(loads_in.get(each.source, 1) for each in loads)
        if total <= _MOST_LOADS:
            loads_in[store.buffer] = total
        if total <= max(_MOST_LOADS, len(loads)) or "schedule_rule" in block.annotations:
            return block
        return with_annotations(block, {**block.annotations, **_KEPT})

    return tvm_ffi.structural_map(function, (s_tir.SBlock, limit))


def without_inlining_limit(function: tirx.PrimFunc) -> tirx.PrimFunc:
    def lift(block: s_tir.SBlock) -> s_tir.SBlock:
        if not all(key in block.annotations for key in _KEPT):
            return block
        others = {key: value for key, value in block.annotations.items() if key not in _KEPT}
        return with_annotations(block, others)

    return tvm_ffi.structural_map(function, (s_tir.SBlock, lift))
