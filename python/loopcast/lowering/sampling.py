"""A definition that computes only chosen elements of its results.

Unscheduled, a product that a GPU finishes in a millisecond takes minutes on a CPU. This is the same
definition with a mask on each buffer that it writes. A pass from its last block to its first marks
what the chosen elements are computed from, and then each block computes only what is marked.
"""

import dataclasses
import functools
from typing import Any

import tvm
from tvm import s_tir, tirx

from loopcast.formats.modules import nodes_of
from loopcast.lowering.nests import (
    loads_of,
    looped,
    plain_nests,
    reduced_axes,
    sequence,
    spatial_axes,
    stores_of,
    substituted,
)


@dataclasses.dataclass(frozen=True)
class Sampled:
    """It takes the definition's arguments, and then a mask of bytes for each of its `outputs`.

    It may set more of a mask's bytes, and the results there mean nothing.
    """

    function: tirx.PrimFunc
    outputs: list[int]


def _is_fixed(block: Any) -> bool:
    """Whether the places that an element is computed from depend on no data and no unknown size."""
    indices = [index for each in loads_of(block) for index in each.indices]
    return (
        all(isinstance(each.dom.extent, tirx.IntImm) for each in block.iter_vars)
        and not any(nodes_of(index, tvm.ir.TensorLoad) for index in indices)
        and not any(nodes_of(store.value, tirx.Let) for store in stores_of(block))
    )


def _where_marked(block: Any, masks: dict[Any, Any], first: list[Any], summed: list[Any]) -> Any:
    """For each marked element it runs `first`, and then `summed` over the reduction."""
    is_marked = tirx.BufferLoad(masks[block.body.buffer], block.body.indices) != 0
    inner = [*first, looped(reduced_axes(block), sequence(summed))]
    guarded = tirx.IfThenElse(is_marked, sequence(inner), None)
    # A block's axes are used by two nests, and each needs variables of its own.
    fresh = {each.var: tirx.Var(each.var.name, each.var.ty.dtype) for each in block.iter_vars}
    nest = looped(spatial_axes(block), guarded)
    return substituted(nest, fresh)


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
    if (nests := plain_nests(function)) is None or not all(map(_is_fixed, nests.blocks)):
        return None
    blocks, scratch = nests
    masks = {
        buffer: tirx.decl_buffer(buffer.shape, "uint8", f"{buffer.name}_mask")
        for buffer in dict.fromkeys(each.body.buffer for each in blocks)
    }
    own_masks = [masks[each] for each in scratch if each in masks]
    statements = [*map(_cleared, own_masks)]
    for block in reversed(blocks):
        sources = [each for each in loads_of(block) if not each.source.same_as(block.body.buffer)]
        if marks := [_mark(each, masks[each.source]) for each in sources if each.source in masks]:
            statements.append(_where_marked(block, masks, [], marks))
    for block in blocks:
        statements.append(_where_marked(block, masks, stores_of(block)[1:], [block.body]))
    outputs = [place for place, each in enumerate(function.params) if each in masks]
    parameters = [*function.params, *(masks[function.params[place]] for place in outputs)]
    root = s_tir.SBlock([], [], [], "root", sequence(statements), None, scratch + own_masks)
    whole = tirx.PrimFunc(parameters, s_tir.SBlockRealize([], True, root), attrs=function.attrs)
    return Sampled(whole, outputs)
