"""Cuts a kernel whose sizes are in ranges into pieces of fixed sizes, which can be tuned.

src/pieces/pieces.h describes how they run.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from loopcast.formats.modules import nodes_of
from loopcast.lowering.nests import (
    Nests,
    is_number,
    loads_of,
    plain_nests,
    reduced_axes,
    sequence,
    spatial_axes,
    stores_of,
    substituted,
)
from loopcast.lowering.strides import FREE_STRIDES
from loopcast.workloads.sizes import Extent, Size, bounds_of, extent_of

# The limits of src/pieces/pieces.h, and its numbers for a dimension that is on no axis.
_MOST_AXES, _MOST_RANK, _MOST_OPERANDS = 4, 8, 32
FIXED, JOINED = 0, -1
# Rows fill register tiles of 6 or 12. At 48, reading the other operands again costs little.
_ROWS = (1, 6, 12, 48)
_ROWS_AMONG_AXES = (1, 12, 48)
# Along vectors or along a sum, where less than a vector saves nothing.
_LANES = (16, 64, 256)
_SUMMABLE = ("float32", "float64", "int32", "int64")


@dataclasses.dataclass(frozen=True)
class Axis:
    """`sizes` are those of its pieces, rising."""

    extent: Extent
    sizes: tuple[int, ...]
    is_summed: bool


@dataclasses.dataclass(frozen=True)
class Operand:
    """`axes` has FIXED, JOINED, or an axis's position from 1, for each dimension."""

    argument: int
    is_result: bool
    axes: tuple[int, ...]
    free_strides: int  # So many of its first dimensions have strides that vary with the sizes.


def _is_ranged(extent: Any) -> bool:
    return not isinstance(extent, tirx.IntImm)


def _accesses(block: Any) -> list[tuple[Any, Any]]:
    loads = [(each.source, each.indices) for each in loads_of(block)]
    return [(block.body.buffer, block.body.indices), *loads]


def _is_contraction(block: Any) -> bool:
    """Whether it sums products of two tensors."""
    total = block.body.value
    term = total.b if isinstance(total, tirx.Add) and reduced_axes(block) else None
    if not isinstance(term, tirx.Mul):
        return False
    a, b = (nodes_of(factor, tvm.ir.TensorLoad) for factor in (term.a, term.b))
    return bool(a and b) and not a[0].source.same_as(b[0].source)


def _is_bare_sum(nests: Nests) -> bool:
    """Then zeros past the end add nothing, and neither does a new start in each piece."""

    def vanishes(term: Any) -> bool:
        if isinstance(term, tirx.Mul):
            return vanishes(term.a) and vanishes(term.b)
        return (
            vanishes(term.value)
            if isinstance(term, tirx.Cast)
            else isinstance(term, tvm.ir.TensorLoad)
        )

    block, total = nests.blocks[0], nests.blocks[0].body.value
    return (
        len(nests.blocks) == 1
        and str(total.ty.dtype) in _SUMMABLE
        and isinstance(total, tirx.Add)
        and isinstance(total.a, tvm.ir.TensorLoad)
        and total.a.source.same_as(block.body.buffer)
        and vanishes(total.b)
        and getattr(getattr(block.init, "value", None), "value", None) == 0
    )


def _groups(nests: Nests) -> list[set[Any]] | None:
    """Blocks' axes and buffers' dimensions, as (buffer, position), that run together.

    None if a ranged size serves for anything else, as in a shifted index or as a value.
    """
    groups: list[set[Any]] = []
    for block in nests.blocks:
        extents = {each.var: extent_of(each.dom.extent) for each in block.iter_vars}
        ranged = {variable for variable, extent in extents.items() if not isinstance(extent, int)}
        pairs = []
        for buffer, indices in _accesses(block):
            for place, (index, size) in enumerate(zip(indices, buffer.ty.shape, strict=True)):
                if _is_ranged(size):
                    if index not in ranged or extents[index] != extent_of(size):
                        return None
                    pairs.append({index, (buffer, place)})
        if None in extents.values() or not ranged <= set().union(*pairs):
            return None
        if any(_uses_sizes(each.value, ranged, {*extents}) for each in stores_of(block)):
            return None
        for pair in pairs:
            joined = pair.union(*(each for each in groups if each & pair))
            groups = [*(each for each in groups if not each & pair), joined]
    return groups


def _uses_sizes(value: Any, ranged: set[Any], axes: set[Any]) -> bool:
    """Anywhere but as the whole index of a ranged dimension."""

    def hidden(load: Any) -> Any:
        pairs = zip(load.indices, load.source.ty.shape, strict=True)
        found.extend(index for index, size in pairs if not _is_ranged(size))
        return tirx.const(0, str(load.ty.dtype))

    found: list[Any] = []
    found.append(tvm_ffi.structural_map(value, (tvm.ir.TensorLoad, hidden)))
    variables = [each for part in found for each in tirx.analysis.undefined_vars(part)]
    return any(each in ranged or each not in axes for each in variables)


class Pieces:
    """Its `axes` are in the order in which they are walked, and its `operands` are the tensors."""

    def __init__(self, function: tirx.PrimFunc, nests: Nests, groups: list[set[Any]]) -> None:
        self._function, self._nests = function, nests
        self._buffers = [each for each in function.params if isinstance(each.ty, tirx.BufferType)]
        summed = {each.var for block in nests.blocks for each in reduced_axes(block)}
        written = {each.body.buffer for each in nests.blocks}
        places = [(each, i) for each in self._buffers for i in range(len(each.ty.shape))]
        groups = sorted(
            groups, key=lambda g: (bool(g & summed), [each not in g for each in places])
        )
        joined = [
            a
            for a in groups
            if not a & summed and any(self._joins(a, b) and not b & summed for b in groups)
        ]
        groups = [each for each in groups if each not in joined]
        self._numbers = {member: JOINED for group in joined for member in group}
        self._numbers |= {member: n for n, group in enumerate(groups, 1) for member in group}
        self.operands = [
            Operand(place, each in written, self._dimensions(each), self._free_strides(each))
            for place, each in enumerate(function.params)
            if each in {*self._buffers}
        ]
        self.axes = [
            self._axis(number, bool(group & summed), len(groups))
            for number, group in enumerate(groups, 1)
        ]

    @staticmethod
    def _joins(outer: set[Any], inner: set[Any]) -> bool:
        """Whether the one lies just before the other in all buffers, as a batch before a length."""
        own, next_ones = (
            [each for each in group if isinstance(each, tuple)] for group in (outer, inner)
        )
        return {(buffer, place + 1) for buffer, place in own} == {*next_ones}

    def _dimensions(self, buffer: Any) -> tuple[int, ...]:
        return tuple(self._numbers.get((buffer, i), FIXED) for i in range(len(buffer.ty.shape)))

    def _free_strides(self, buffer: Any) -> int:
        numbers = self._dimensions(buffer)
        last = max((place for place, each in enumerate(numbers) if each > FIXED), default=0)
        before = zip(numbers[:last], buffer.ty.shape, strict=False)
        return last * any(each != JOINED and not is_number(size, 1) for each, size in before)

    def _extent(self, number: int) -> Any:
        buffer, numbers = next(
            (b, n) for b in self._buffers if number in (n := self._dimensions(b))
        )
        first = last = numbers.index(number)
        while first and numbers[first - 1] == JOINED:
            first -= 1
        return math.prod(map(extent_of, buffer.ty.shape[first : last + 1]))

    def _axis(self, number: int, is_summed: bool, count: int) -> Axis:
        result = next(each for each in self.operands if each.is_result)
        if is_summed or (result.axes[-1] == number and len(result.axes) > 1):
            sizes: tuple[int, ...] = _LANES
        else:
            # One step along a convolution's batch already has all the rows of an image.
            shape = [*self._function.params[result.argument].ty.shape][:-1]
            rows = math.prod(n.value for n in shape if not _is_ranged(n)) if count == 1 else 1
            sizes = _ROWS if count == 1 else _ROWS_AMONG_AXES
            sizes = sizes[: 1 + sum(each * rows < _ROWS[-1] for each in sizes[:-1])]
            if count > 1 and all(
                number in each.axes for each in self.operands if len(each.axes) > 1
            ):
                sizes = sizes[:1]  # Its steps share nothing, as those of attention's batch.
        high = bounds_of(extent := self._extent(number)).high
        return Axis(extent, sizes[: 1 + sum(2 * each < high for each in sizes[:-1])], is_summed)

    @property
    def choices(self) -> list[tuple[int, ...]]:
        """The sizes of each program, in the order of the table."""
        return [*itertools.product(*(each.sizes for each in self.axes))]

    @property
    def are_worthwhile(self) -> bool:
        """For a product, or for whole images. Other kernels do so little for each byte that a
        general program is as fast.
        """
        are_whole = self.choices == [(1,)] and not any(each.free_strides for each in self.operands)
        return are_whole or any(map(_is_contraction, self._nests.blocks))

    def program(self, sizes: Sequence[int]) -> tirx.PrimFunc:
        """The definition with these sizes along its axes. It takes only the tensors."""

        def fixed(member: Any, extent: Any) -> Any:
            number = self._numbers.get(member, FIXED)
            size = 1 if number == JOINED else sizes[number - 1]
            return tirx.const(size, str(extent.ty.dtype)) if number else extent

        def declared(buffer: Any) -> Any:
            shape = [fixed((buffer, place), size) for place, size in enumerate(buffer.ty.shape)]
            return tirx.decl_buffer(shape, buffer.ty.dtype, buffer.name)

        def nest(block: Any) -> Any:
            axes = [
                tirx.IterVar(
                    tvm.ir.Range.from_min_extent(each.dom.min, fixed(each.var, each.dom.extent)),
                    each.var,
                    each.iter_type,
                )
                for each in block.iter_vars
            ]
            loops = [tirx.Var(each.var.name.removeprefix("v_"), each.var.ty.dtype) for each in axes]
            regions = block.reads, block.writes
            own = s_tir.SBlock(
                axes,
                *regions,
                block.name_hint,
                block.body,
                block.init,
                annotations=block.annotations,
            )
            body = s_tir.SBlockRealize(loops, True, own)
            for loop, axis in reversed([*zip(loops, axes, strict=True)]):
                body = tirx.For(loop, axis.dom.min, axis.dom.extent, tirx.ForKind.SERIAL, body)
            return body

        buffers = {each: declared(each) for each in (*self._buffers, *self._nests.scratch)}
        body = substituted(sequence([*map(nest, self._nests.blocks)]), buffers)
        root = s_tir.SBlock(
            [], [], [], "root", body, None, [buffers[each] for each in self._nests.scratch]
        )
        parts = [buffers[each] for each in self._buffers], s_tir.SBlockRealize([], True, root)
        program = s_tir.renew_defs(tirx.PrimFunc(*parts, attrs=self._function.attrs))
        counts = [each.free_strides for each in self.operands]
        return program.with_attr(FREE_STRIDES, counts) if any(counts) else program


def has_ranges(function: tirx.PrimFunc) -> bool:
    types = (each.ty for each in function.params)
    sizes = [size for each in types for size in getattr(each, "shape", ())] + [*function.params]
    return any(isinstance(extent_of(each), Size) for each in sizes)


def cut_into_pieces(function: tirx.PrimFunc) -> Pieces | None:
    """None unless each piece of the results comes from the same piece of the inputs."""
    if (nests := plain_nests(function)) is None or not (groups := _groups(nests)):
        return None
    buffers = [each for each in function.params if isinstance(each.ty, tirx.BufferType)]
    written = [each.body.buffer for each in nests.blocks]
    results = {*buffers} & {*written}
    summed = {each.var for block in nests.blocks for each in reduced_axes(block)}
    for place, block in enumerate(nests.blocks):
        made = {*written[: place + (block.init is not None)]}
        if any(each.source in {*written} - made for each in loads_of(block)):
            return None  # It updates a buffer in place.
        extents = [extent_of(each.dom.extent) for each in spatial_axes(block)]
        if sorted(map(str, extents)) != sorted(str(extent_of(n)) for n in written[place].ty.shape):
            return None
    for group in groups:
        owners = {each[0] for each in group if isinstance(each, tuple)}
        if not (_is_bare_sum(nests) if group & summed else results <= owners):
            return None
        if any(
            len(
                [m for m in group if not isinstance(m, tuple) and m in {a.var for a in b.iter_vars}]
            )
            > 1
            for b in nests.blocks
        ):
            return None  # Two axes of one block are one, as in x + x.T.
    is_small = len(buffers) <= _MOST_OPERANDS and all(
        len(b.ty.shape) <= _MOST_RANK for b in buffers
    )
    if not (results and is_small) or any(each.ty.strides for each in buffers):
        return None
    pieces = Pieces(function, nests, groups)
    return pieces if len(pieces.axes) <= _MOST_AXES else None
