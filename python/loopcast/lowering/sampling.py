"""A definition that computes only chosen elements of its results.

Unscheduled, a product that a GPU finishes in a millisecond takes minutes on a CPU. This is the same
definition with a mask on each buffer that it writes. A pass from its last block to its first marks
what the chosen elements are computed from, and then each block computes only what is marked.
"""

import dataclasses
import functools
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from loopcast.formats.modules import nodes_of


@dataclasses.dataclass(frozen=True)
class Sampled:
    """It takes the definition's arguments, and then a mask of bytes for each of its `outputs`.

    It may set more of a mask's bytes, and the results there mean nothing.
    """

    function: tirx.PrimFunc
    outputs: list[int]


def _stores(block: Any) -> list[Any]:
    return [block.body] + ([] if block.init is None else [block.init])


def _is_number(expression: Any, value: int) -> bool:
    return isinstance(expression, tirx.IntImm) and expression.value == value


def _plain_block(statement: Any) -> Any:
    """The block of a nest that runs one store over its whole domain, or None."""
    extents = {}
    while isinstance(statement, tirx.For):
        if not _is_number(statement.min, 0) or statement.step is not None:
            return None
        extents[statement.loop_var] = statement.extent
        statement = statement.body
    if not isinstance(statement, s_tir.SBlockRealize):
        return None
    block, values = statement.block, [*statement.iter_values]
    domains = [each.dom for each in block.iter_vars]
    is_whole = len(extents) == len({*values}) == len(values) and all(
        _is_number(domain.min, 0)
        and isinstance(domain.extent, tirx.IntImm)
        and _is_number(extents.get(value), domain.extent.value)
        for value, domain in zip(values, domains, strict=True)
    )
    is_unguarded = isinstance(statement.predicate, tirx.IntImm) and statement.predicate.value
    stores = _stores(block)
    is_one_store = all(
        isinstance(each, tirx.BufferStore) and each.buffer.same_as(stores[0].buffer)
        for each in stores
    )
    has_no_views = not (block.alloc_buffers or block.match_buffers)
    return block if is_whole and is_unguarded and is_one_store and has_no_views else None


def _axes(block: Any, kind: int) -> list[Any]:
    return [each for each in block.iter_vars if each.iter_type == kind]


def _loads(block: Any) -> list[Any]:
    return [load for each in _stores(block) for load in nodes_of(each.value, tvm.ir.TensorLoad)]


def _is_separable(block: Any) -> bool:
    """Whether each element is computed on its own, from places that do not depend on data."""
    spatial = _axes(block, tirx.IterVar.DataPar)
    stores = _stores(block)
    own = [*stores, *(each for each in _loads(block) if each.source.same_as(block.body.buffer))]
    place = [*block.body.indices]
    return (
        len(spatial) + len(_axes(block, tirx.IterVar.CommReduce)) == len(block.iter_vars)
        and len(place) == len(spatial)
        and {*place} == {each.var for each in spatial}
        and all(a.same_as(b) for each in own for a, b in zip(each.indices, place, strict=True))
        and not any(
            nodes_of(index, tvm.ir.TensorLoad) for each in _loads(block) for index in each.indices
        )
        and not any(nodes_of(store.value, tirx.Let) for store in stores)
    )


def _sequence(statements: list[Any]) -> Any:
    return tirx.SeqStmt(statements) if statements[1:] else statements[0]


def _looped(axes: list[Any], body: Any) -> Any:
    for axis in reversed(axes):
        body = tirx.For(axis.var, axis.dom.min, axis.dom.extent, tirx.ForKind.SERIAL, body)
    return body


def _where_marked(block: Any, masks: dict[Any, Any], first: list[Any], summed: list[Any]) -> Any:
    """For each marked element it runs `first`, and then `summed` over the reduction."""
    is_marked = tirx.BufferLoad(masks[block.body.buffer], block.body.indices) != 0
    inner = [*first, _looped(_axes(block, tirx.IterVar.CommReduce), _sequence(summed))]
    guarded = tirx.IfThenElse(is_marked, _sequence(inner), None)
    # A block's axes are used by two nests, and each needs variables of its own.
    fresh = {each.var: tirx.Var(each.var.name, each.var.ty.dtype) for each in block.iter_vars}
    nest = _looped(_axes(block, tirx.IterVar.DataPar), guarded)
    return tvm_ffi.structural_map(nest, (tirx.Var, lambda each: fresh.get(each, each)))


def _mark(load: Any, mask: Any) -> Any:
    """A load under a condition, as of padding, may be out of range where that does not hold."""
    pairs = zip(load.indices, mask.shape, strict=True)
    bounds = [tirx.all(index >= 0, index < extent) for index, extent in pairs]
    store = tirx.BufferStore(mask, tirx.const(1, "uint8"), load.indices)
    return tirx.IfThenElse(functools.reduce(tirx.And, bounds), store, None) if bounds else store


def _cleared(mask: Any) -> Any:
    places = [tirx.Var("i", each.ty.dtype) for each in mask.shape]
    body = tirx.BufferStore(mask, tirx.const(0, "uint8"), places)
    for place, extent in reversed([*zip(places, mask.shape, strict=True)]):
        body = tirx.For(place, tirx.const(0, place.ty.dtype), extent, tirx.ForKind.SERIAL, body)
    return body


def sampled(function: tirx.PrimFunc) -> Sampled | None:
    """None unless it is a sequence of plain blocks, as operators' definitions are."""
    body, scratch = function.body, []
    if isinstance(body, s_tir.SBlockRealize) and not body.block.iter_vars:
        body, scratch = body.block.body, [*body.block.alloc_buffers]
    blocks = [*map(_plain_block, body.seq if isinstance(body, tirx.SeqStmt) else [body])]
    if not all(each is not None and _is_separable(each) for each in blocks):
        return None
    masks = {
        buffer: tirx.decl_buffer(buffer.shape, "uint8", f"{buffer.name}_mask")
        for buffer in dict.fromkeys(each.body.buffer for each in blocks)
    }
    own_masks = [masks[each] for each in scratch if each in masks]
    statements = [*map(_cleared, own_masks)]
    for block in reversed(blocks):
        sources = [each for each in _loads(block) if not each.source.same_as(block.body.buffer)]
        if marks := [_mark(each, masks[each.source]) for each in sources if each.source in masks]:
            statements.append(_where_marked(block, masks, [], marks))
    for block in blocks:
        statements.append(_where_marked(block, masks, _stores(block)[1:], [block.body]))
    outputs = [place for place, each in enumerate(function.params) if each in masks]
    parameters = [*function.params, *(masks[function.params[place]] for place in outputs)]
    root = s_tir.SBlock([], [], [], "root", _sequence(statements), None, scratch + own_masks)
    whole = tirx.PrimFunc(parameters, s_tir.SBlockRealize([], True, root), attrs=function.attrs)
    return Sampled(whole, outputs)
