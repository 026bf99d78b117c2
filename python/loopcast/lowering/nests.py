"""A function that is a row of plain loop nests, as operators' definitions are."""

from typing import Any, NamedTuple

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from loopcast.formats.modules import nodes_of
from loopcast.workloads.sizes import extent_of


class Nests(NamedTuple):
    """`scratch` has the buffers that are not parameters."""

    blocks: list[Any]
    scratch: list[Any]


def buffers_of(function: tirx.PrimFunc) -> list[Any]:
    """Its parameters that are no scalars."""
    return [each for each in function.params if isinstance(each.ty, tirx.BufferType)]


def stores_of(block: Any) -> list[Any]:
    return [block.body] + ([] if block.init is None else [block.init])


def loads_of(block: Any) -> list[Any]:
    return [load for each in stores_of(block) for load in nodes_of(each.value, tvm.ir.TensorLoad)]


def spatial_axes(block: Any) -> list[Any]:
    return [each for each in block.iter_vars if each.iter_type == tirx.IterVar.DataPar]


def reduced_axes(block: Any) -> list[Any]:
    return [each for each in block.iter_vars if each.iter_type == tirx.IterVar.CommReduce]


def is_number(expression: Any, value: int) -> bool:
    return isinstance(expression, tirx.IntImm) and expression.value == value


def is_same_extent(a: Any, b: Any) -> bool:
    """For all sizes, whatever their types."""
    known = extent_of(a)
    return tvm_ffi.structural_equal(a, b) if known is None else known == extent_of(b)


def _plain_block(statement: Any) -> Any:
    """The block of a nest that runs one store over its whole domain, or None."""
    extents = {}
    while isinstance(statement, tirx.For):
        if not is_number(statement.min, 0) or statement.step is not None:
            return None
        extents[statement.loop_var] = statement.extent
        statement = statement.body
    if not isinstance(statement, s_tir.SBlockRealize):
        return None
    block, values = statement.block, [*statement.iter_values]
    domains = [each.dom for each in block.iter_vars]
    is_whole = len(extents) == len({*values}) == len(values) and all(
        is_number(domain.min, 0)
        and value in extents
        and is_same_extent(extents[value], domain.extent)
        for value, domain in zip(values, domains, strict=True)
    )
    is_unguarded = isinstance(statement.predicate, tirx.IntImm) and statement.predicate.value
    stores = stores_of(block)
    is_one_store = all(
        isinstance(each, tirx.BufferStore) and each.buffer.same_as(stores[0].buffer)
        for each in stores
    )
    has_no_views = not (block.alloc_buffers or block.match_buffers)
    return block if is_whole and is_unguarded and is_one_store and has_no_views else None


def _is_elementwise(block: Any) -> bool:
    """Whether each element of its result is computed on its own."""
    spatial, stores = spatial_axes(block), stores_of(block)
    own = [*stores, *(each for each in loads_of(block) if each.source.same_as(block.body.buffer))]
    place = [*block.body.indices]
    return (
        len(spatial) + len(reduced_axes(block)) == len(block.iter_vars)
        and len(place) == len(spatial)
        and {*place} == {each.var for each in spatial}
        and all(a.same_as(b) for each in own for a, b in zip(each.indices, place, strict=True))
    )


def plain_nests(function: tirx.PrimFunc) -> Nests | None:
    body, scratch = function.body, []
    if isinstance(body, s_tir.SBlockRealize) and not body.block.iter_vars:
        body, scratch = body.block.body, [*body.block.alloc_buffers]
    statements = [*body.seq] if isinstance(body, tirx.SeqStmt) else [body]
    blocks = [_plain_block(_without_dummy_axis(each)) for each in statements]
    is_plain = all(each is not None and _is_elementwise(each) for each in blocks)
    return Nests(blocks, scratch) if is_plain else None


def _without_dummy_axis(statement: Any) -> Any:
    """TVM gives the block of a single number one axis, which no loop runs over."""
    block = statement.block if isinstance(statement, s_tir.SBlockRealize) else None
    if block is None or len(block.iter_vars) != 1 or not is_number(statement.iter_values[0], 0):
        return statement
    body = substituted(block.body, {block.iter_vars[0].var: statement.iter_values[0]})
    parts = block.name_hint, body, block.init, block.alloc_buffers, block.match_buffers
    return s_tir.SBlockRealize([], statement.predicate, s_tir.SBlock([], [], [], *parts))


def sequence(statements: list[Any]) -> Any:
    return tirx.SeqStmt(statements) if statements[1:] else statements[0]


def looped(axes: list[Any], body: Any) -> Any:
    for axis in reversed(axes):
        body = tirx.For(axis.var, axis.dom.min, axis.dom.extent, tirx.ForKind.SERIAL, body)
    return body


def substituted(root: Any, values: dict[Any, Any]) -> Any:
    """Variables and buffers alike."""
    return tvm_ffi.structural_map(root, (tirx.Var, lambda each: values.get(each, each)))
