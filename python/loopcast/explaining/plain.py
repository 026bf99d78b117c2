"""Takes a schedule off a function: each block gets plain loops over its own axes."""

from typing import Any

import tvm
from tvm import s_tir, tirx

from loopcast.base.errors import TvmError, tvm_errors
from loopcast.workloads.program import Program


def _leaves(statement: Any) -> list[Any]:
    if isinstance(statement, tirx.For):
        return _leaves(statement.body)
    if isinstance(statement, tirx.SeqStmt):
        return [leaf for each in statement.seq for leaf in _leaves(each)]
    return [statement]


def _can_stand_alone(leaves: list[Any]) -> bool:
    """Whether each block can get a loop nest of its own.

    One that reads what a later block writes cannot: it depends on the loops that they share.
    """
    if not all(isinstance(each, s_tir.SBlockRealize) for each in leaves):
        return False
    kinds = (tirx.IterVar.DataPar, tirx.IterVar.CommReduce)
    for place, block in enumerate(each.block for each in leaves):
        later = [region.source for each in leaves[place + 1 :] for region in each.block.writes]
        if any(region.source.same_as(buffer) for region in block.reads for buffer in later):
            return False
        if block.match_buffers or any(axis.iter_type not in kinds for axis in block.iter_vars):
            return False
    return True


def _plain_nest(block: Any) -> Any:
    counters = [tirx.Var(axis.var.name.removeprefix("v"), axis.var.ty) for axis in block.iter_vars]
    nest = s_tir.SBlockRealize(counters, True, block)
    for counter, axis in reversed([*zip(counters, block.iter_vars, strict=True)]):
        nest = tirx.For(counter, axis.dom.min, axis.dom.extent, tirx.ForKind.SERIAL, nest)
    return nest


def _in_global_memory(function: tirx.PrimFunc, blocks: list[Any]) -> tvm.IRModule:
    schedule = s_tir.Schedule(tvm.IRModule({"main": function}), debug_mask=0)
    for block in blocks:
        for position, region in enumerate(block.writes):
            if region.source.scope() != "global":
                schedule.set_scope(schedule.get_sblock(block.name_hint), position, "global")
    return schedule.mod


def _operations(module: tvm.IRModule) -> float:
    return sum(Program(module).counts().operations.values())


def unscheduled(module: tvm.IRModule) -> tvm.IRModule | None:
    """The function with its loops rebuilt from its blocks, or None if that could change it.

    Blocks that a schedule added, such as cache copies, stay.
    """
    function = module["main"]
    root = function.body.block if isinstance(function.body, s_tir.SBlockRealize) else None
    leaves = _leaves(root.body) if root else []
    if not root or not _can_stand_alone(leaves):
        return None
    blocks = [each.block for each in leaves]
    nests = [*map(_plain_nest, blocks)]
    body = tirx.SeqStmt(nests) if nests[1:] else nests[0]
    root = s_tir.SBlock([], [], [], "root", body, None, root.alloc_buffers, root.match_buffers)
    function = function.with_body(s_tir.SBlockRealize([], True, root))
    if not s_tir.analysis.verify_well_formed(function, assert_mode=False):
        return None  # A block uses a loop's own variable.
    try:
        with tvm_errors():
            plain = _in_global_memory(function, blocks)
    except TvmError:
        return None
    # A predicate may do more than trim a split to the block's axes, as after an uneven rfactor.
    is_guarded = not all(isinstance(each.predicate, tirx.IntImm) for each in leaves)
    return None if is_guarded and _operations(plain) > _operations(module) else plain
