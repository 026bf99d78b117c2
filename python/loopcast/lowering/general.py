"""A CPU program for all sizes of a kernel, written by rule.

All blocks work on one row at a time, where they can. The innermost loops are left to LLVM's
vectorizer, which adds their tails. It may not reorder a sum of floats, so that is done here.

A softmax shows the steps. `_inlined` drops the buffers that need not exist. `_shared_rank` finds
the leading axes that number its rows, and `_by_rows` puts all blocks inside one loop over those,
with scratch for one row. `_row_reduction` writes its maximum and its sum.
"""

import collections
import functools
import math
import operator
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, s_tir, tirx

from loopcast.formats.modules import nodes_of
from loopcast.lowering.approximations import APPROXIMATE, expand_approximations
from loopcast.lowering.nests import (
    Nests,
    buffers_of,
    is_number,
    is_same_extent,
    loads_of,
    looped,
    plain_nests,
    reduced_axes,
    sequence,
    spatial_axes,
    substituted,
)
from loopcast.workloads.sizes import bounds_of, extent_of

# Two vectors of AVX2. More would leave a longer tail of a short row to scalar code.
_PARTIAL_RESULTS = 16
# Inlining stops at an expression with so many loads, as each step may double it.
_MOST_LOADS = 16
_TASKS_A_THREAD = 4
_COMBINERS = (tirx.Add, tirx.Max, tirx.Min)
_FREE_CALLS = ("if_then_else", "reinterpret", "fabs")


def _loads_in(value: Any) -> list[Any]:
    return nodes_of(value, tvm.ir.TensorLoad)


def _is_cheap(value: Any) -> bool:
    calls = (str(getattr(each.op, "name", "")) for each in nodes_of(value, tvm.ir.Call))
    return all(each.endswith(_FREE_CALLS) for each in calls) and not nodes_of(value, tirx.Div)


def _depth(block: Any) -> int:
    """How many real loops it has."""
    return sum(not is_number(each.dom.extent, 1) for each in block.iter_vars)


def _inlined(nests: Nests) -> Nests:
    """A value stays in memory if it is costly, and is either read twice or broadcast."""
    reads = collections.Counter(load.source for each in nests.blocks for load in loads_of(each))
    writes = collections.Counter(each.body.buffer for each in nests.blocks)
    inline: dict[Any, Any] = {}

    def expanded(load: Any) -> Any:
        if (store := inline.get(load.source)) is None:
            return load
        pairs = zip(store.indices, load.indices, strict=True)
        return substituted(
            store.value, {own: index.astype(str(own.ty.dtype)) for own, index in pairs}
        )

    def is_broadcast(buffer: Any) -> bool:
        readers = (b for b in nests.blocks if any(x.source.same_as(buffer) for x in loads_of(b)))
        own = sum(not is_number(size, 1) for size in buffer.ty.shape)
        return any(_depth(each) > own for each in readers)

    blocks = []
    for block in nests.blocks:
        store = tvm_ffi.structural_map(block.body, (tvm.ir.TensorLoad, expanded))
        init = block.init and tvm_ffi.structural_map(block.init, (tvm.ir.TensorLoad, expanded))
        buffer, loads = store.buffer, _loads_in(store.value)
        if (
            buffer in {*nests.scratch}
            and writes[buffer] == 1
            and not reduced_axes(block)
            and len(loads) * reads[buffer] <= _MOST_LOADS
            and not any(writes[each.source] > 1 for each in loads)
            and (_is_cheap(store.value) or not (reads[buffer] > 1 or is_broadcast(buffer)))
        ):
            inline[buffer] = store
        else:
            blocks.append(s_tir.SBlock(block.iter_vars, [], [], block.name_hint, store, init))
    return Nests(blocks, [each for each in nests.scratch if each not in inline])


def _vector_place(axes: list[Any]) -> int:
    """The position of the last real loop, which LLVM will vectorize."""
    return max((n for n, each in enumerate(axes) if not is_number(each.dom.extent, 1)), default=0)


def _shared_rank(nests: Nests) -> int:
    """How many leading axes all blocks run over alike, in all that they write."""
    written, last = {each.body.buffer for each in nests.blocks}, nests.blocks[-1]

    def is_shared(block: Any, place: int) -> bool:
        if place >= len(axes := spatial_axes(block)):
            return False
        indices = [block.body.indices, *(x.indices for x in loads_of(block) if x.source in written)]
        extent = axes[place].dom.extent
        return is_same_extent(extent, spatial_axes(last)[place].dom.extent) and all(
            place < len(each) and (each[place].same_as(axes[place].var) or is_number(extent, 1))
            for each in indices
        )

    def is_innermost(block: Any, place: int) -> bool:
        is_largest = _depth(block) == max(map(_depth, nests.blocks))
        return (
            is_largest and place == _vector_place(spatial_axes(block)) and not _reduces_rows(block)
        )

    rank = 0
    while all(is_shared(each, rank) for each in nests.blocks[::-1]):
        if any(is_innermost(each, rank) for each in nests.blocks):
            break
        rank += 1
    return rank


def _reduces_rows(block: Any) -> bool:
    """Whether its last reduced axis is the one along which all its operands are contiguous."""
    reduced = [each for each in reduced_axes(block) if not is_number(each.dom.extent, 1)]
    loads = [each for each in loads_of(block) if not each.source.same_as(block.body.buffer)]

    def runs_along(load: Any, places: slice) -> bool:
        pairs = zip(load.indices, load.source.ty.shape, strict=True)
        indices = [index for index, size in pairs if not is_number(size, 1)][places]
        return any(reduced[-1].var in {*tirx.analysis.undefined_vars(each)} for each in indices)

    return bool(reduced) and not any(runs_along(each, slice(-1)) for each in loads)


def _loop(extent: Any, body: Any, kind: int = tirx.ForKind.SERIAL) -> Any:
    """`body(variable)` gives its statement."""
    extent = tirx.const(extent, "int64") if isinstance(extent, int) else extent.astype("int64")
    variable = tirx.Var("step", "int64")
    return tirx.For(variable, tirx.const(0, "int64"), extent, kind, body(variable))


def _has_partial_results(block: Any) -> bool:
    """Whether it is a sum, a maximum or a minimum of floats, whose start may be counted again."""
    total, start = block.body.value, getattr(block.init, "value", None)
    return (
        isinstance(total, _COMBINERS)
        and isinstance(total.a, tvm.ir.TensorLoad)
        and total.a.source.same_as(block.body.buffer)
        and not any(each.source.same_as(block.body.buffer) for each in _loads_in(total.b))
        and isinstance(start, tirx.FloatImm)
        and (start.value == 0 or not isinstance(total, tirx.Add))
    )


def _row_reduction(block: Any) -> Any:
    """For one element of the result, in a vector of partial results and one more for the tail."""
    store, total, (*outer, row) = block.body, block.body.value, reduced_axes(block)
    if not _has_partial_results(block):
        return sequence([*filter(None, [block.init]), looped([*outer, row], store)])
    start, dtype = block.init.value, str(total.ty.dtype)
    parts = tirx.decl_buffer([_PARTIAL_RESULTS + 1], dtype, "parts")
    lanes, tail = _PARTIAL_RESULTS, tirx.const(_PARTIAL_RESULTS, "int64")
    vector = functools.partial(_loop, kind=tirx.ForKind.VECTORIZED)

    def combined(lane: Any, term: Any) -> Any:
        return tirx.BufferStore(parts, type(total)(parts[lane], term), [lane])

    def term(place: Any) -> Any:
        return substituted(total.b, {row.var: place.astype(str(row.var.ty.dtype))})

    whole = row.dom.extent.astype("int64") // lanes
    terms = [
        _loop(whole, lambda i: vector(lanes, lambda lane: combined(lane, term(i * lanes + lane)))),
        _loop(row.dom.extent % lanes, lambda i: combined(tail, term(whole * lanes + i))),
    ]
    halves = (lanes >> n for n in range(1, int(math.log2(lanes)) + 1))
    return sequence(
        [
            tirx.AllocBuffer(parts),
            vector(lanes, lambda lane: tirx.BufferStore(parts, start, [lane])),
            tirx.BufferStore(parts, start, [tail]),
            looped(outer, sequence(terms)),
            *(vector(n, lambda lane, n=n: combined(lane, parts[lane + n])) for n in halves),
            tirx.BufferStore(store.buffer, type(total)(parts[0], parts[tail]), store.indices),
        ]
    )


def _nest(block: Any, shared: int) -> Any:
    """Its loops inside the `shared` ones. A sum across rows has the vector loop innermost."""
    spatial = spatial_axes(block)[shared:]
    if _reduces_rows(block):
        return looped(spatial, _row_reduction(block))
    if not reduced_axes(block):
        return looped(spatial, block.body)
    last = _vector_place(spatial)
    parts = [looped(spatial[last:], each) for each in filter(None, (block.init, block.body))]
    return looped(spatial[:last], sequence([*parts[:-1], looped(reduced_axes(block), parts[-1])]))


def _over_rows(axes: list[Any], body: Any, threads: int) -> Any:
    """A division for each task costs as much as a short row, so few axes are fused."""
    if threads == 1 or all(is_number(each.dom.extent, 1) for each in axes):
        return looped(axes, body)
    least = [bounds_of(extent_of(each.dom.extent) or 1).low for each in axes]
    enough = (n for n in range(len(axes)) if math.prod(least[:n]) >= _TASKS_A_THREAD * threads)
    count = next(enough, len(axes))
    extents = [each.dom.extent.astype("int64") for each in axes[:count]]

    def task(number: Any) -> Any:
        binds = []
        for axis, extent in reversed([*zip(axes, extents, strict=False)]):
            binds.append(tirx.Bind(axis.var, (number % extent).astype(str(axis.var.ty.dtype))))
            number //= extent
        return sequence([*binds, looped(axes[count:], body)])

    return _loop(functools.reduce(operator.mul, extents), task, tirx.ForKind.PARALLEL)


def _by_rows(nests: Nests, threads: int) -> Any:
    shared = _shared_rank(nests)
    rows = spatial_axes(nests.blocks[-1])[:shared]
    own = {
        b: tirx.decl_buffer(b.ty.shape[shared:], b.ty.dtype, b.name, layout=None)
        for b in nests.scratch
    }

    def load(each: Any) -> Any:
        return (
            tirx.BufferLoad(own[each.source], each.indices[shared:]) if each.source in own else each
        )

    def store(each: Any) -> Any:
        is_own = each.buffer in own
        return (
            tirx.BufferStore(own[each.buffer], each.value, each.indices[shared:])
            if is_own
            else each
        )

    statements = [*map(tirx.AllocBuffer, own.values())]
    for block in nests.blocks:
        pairs = zip(spatial_axes(block), rows, strict=False)
        nest = substituted(
            _nest(block, shared), {a.var: b.var.astype(str(a.var.ty.dtype)) for a, b in pairs}
        )
        statements.append(
            tvm_ffi.structural_map(nest, [(tvm.ir.TensorLoad, load), (tirx.BufferStore, store)])
        )
    return _over_rows(rows, sequence(statements), threads)


def _renewed(loop: Any) -> Any:
    """A sum's start and its terms have two loops over one axis, and each needs its own variable."""
    own = tirx.Var(loop.loop_var.name, loop.loop_var.ty.dtype)
    return tirx.For(
        own, loop.min, loop.extent, loop.kind, substituted(loop.body, {loop.loop_var: own})
    )


def _flat_copy(source: Any, result: Any) -> Any:
    count = functools.reduce(operator.mul, result.ty.shape, tirx.const(1, "int64"))
    old, new = (
        tirx.decl_buffer([count], each.ty.dtype, "flat", layout=None) for each in (source, result)
    )
    views = [tirx.DeclBuffer(old, data=source.data), tirx.DeclBuffer(new, data=result.data)]
    return sequence([*views, _loop(count, lambda i: tirx.BufferStore(new, old[i], [i]))])


def general_program(function: tirx.PrimFunc, threads: int) -> tirx.PrimFunc:
    """What is no row of plain nests, such as a scatter, keeps its own loops."""
    buffers = buffers_of(function)
    if (nests := plain_nests(function)) is None:
        return expand_approximations(function)
    if len(buffers) == 2 and relax.analysis.has_reshape_pattern(function):
        source, result = sorted(buffers, key=nests.blocks[0].body.buffer.same_as)
        body = _flat_copy(source, result)
    else:
        body = tvm_ffi.structural_map(_by_rows(_inlined(nests), threads), (tirx.For, _renewed))
    root = s_tir.SBlockRealize([], True, s_tir.SBlock([], [], [], "root", body))
    program = function.with_body(root).with_attr("tirx.is_scheduled", True)
    return expand_approximations(program).without_attr(APPROXIMATE)
