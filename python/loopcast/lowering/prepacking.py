"""Takes the packing of a constant out of a kernel, as a function of its own."""

from typing import Any, NamedTuple

import tvm_ffi
from tvm import s_tir, tirx
from tvm.target import Target

PREPACKED = "loopcast.prepacked"


class Prepacking(NamedTuple):
    """`kernel` has the packed buffer as its parameter at `position`. `pack` fills that."""

    kernel: tirx.PrimFunc
    pack: tirx.PrimFunc
    position: int


def _unbound(loop: Any) -> Any:
    return tirx.For(loop.loop_var, loop.min, loop.extent, tirx.ForKind.SERIAL, loop.body)


def host_packer(packing: Prepacking) -> Any:
    """`pack` as a function of this process. A GPU's constants too are packed here."""
    plain = tvm_ffi.structural_map(packing.pack, (tirx.For, _unbound))
    host = Target({"kind": "llvm", "opt-level": 1})
    return tirx.build(plain.with_attr("global_symbol", "main"), host)["main"]


def _packing_block(statement: Any) -> Any:
    while isinstance(statement, tirx.For):
        statement = statement.body
    is_packing = (
        isinstance(statement, s_tir.SBlockRealize) and PREPACKED in statement.block.annotations
    )
    return statement.block if is_packing else None


def _function(
    model: tirx.PrimFunc, parameters: list[Any], statements: list[Any], buffers: list[Any]
) -> tirx.PrimFunc:
    body = tirx.SeqStmt(statements) if len(statements) > 1 else statements[0]
    root = s_tir.SBlock([], [], [], "root", body, alloc_buffers=buffers)
    return tirx.PrimFunc(parameters, s_tir.SBlockRealize([], True, root), attrs=model.attrs)


def split_packing(function: tirx.PrimFunc) -> Prepacking | None:
    """None if the search has marked no packing in it."""
    root = function.body.block if isinstance(function.body, s_tir.SBlockRealize) else None
    statements = [*root.body.seq] if root and isinstance(root.body, tirx.SeqStmt) else []
    for place, statement in enumerate(statements):
        if root and (block := _packing_block(statement)):
            source, packed = block.reads[0].source, block.writes[0].source
            parameters = [*function.params]
            position = [each.same_as(source) for each in parameters].index(True)
            parameters[position] = packed
            buffers = [each for each in root.alloc_buffers if not each.same_as(packed)]
            rest = statements[:place] + statements[place + 1 :]
            pack = _function(function, [source, packed], [statement], [])
            kernel = _function(function, parameters, rest, buffers)
            return Prepacking(kernel, s_tir.renew_defs(pack), position)
    return None
