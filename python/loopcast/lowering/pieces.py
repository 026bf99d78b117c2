"""Cuts a kernel whose sizes are in ranges into pieces of fixed sizes, which can be tuned.

In out[b, i, j] = sum over k of x[b, i, k] * w[k, j], with b and i in ranges, there are two groups
of loop axes and dimensions that run together: that of b, and that of i. As b lies just before i in
every buffer, it is joined to it, and one axis of b * i rows is left. Each size of its pieces gets a
program: the same definition, with 1 for b and that size for i.

src/pieces/pieces.h describes how they run.
"""

import dataclasses
import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from loopcast.formats.modules import nodes_of
from loopcast.lowering.nests import (
    Nests,
    buffers_of,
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
_MOST_AXES, MOST_RANK, MOST_OPERANDS = 4, 8, 32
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


class _Dimension(NamedTuple):
    buffer: Any
    place: int


# The variables of blocks' axes, and the `_Dimension`s that they index.
Group = set[Any]


def _dimensions_in(group: Group) -> set[_Dimension]:
    return {each for each in group if isinstance(each, _Dimension)}


def _lies_before(outer: Group, inner: Group) -> bool:
    """Just before it, and in all buffers, as a batch does before a length."""
    following = {_Dimension(buffer, place + 1) for buffer, place in _dimensions_in(outer)}
    return following == _dimensions_in(inner)


def _summed_axes(nests: Nests) -> set[Any]:
    return {each.var for block in nests.blocks for each in reduced_axes(block)}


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
        if isinstance(term, tirx.Cast):
            return vanishes(term.value)
        return isinstance(term, tvm.ir.TensorLoad)

    block, total = nests.blocks[0], nests.blocks[0].body.value
    return (
        len(nests.blocks) == 1
        and str(total.ty.dtype) in _SUMMABLE
        and isinstance(total, tirx.Add)
        and isinstance(total.a, tvm.ir.TensorLoad)
        and total.a.source.same_as(block.body.buffer)
        and vanishes(total.b)
        and sum(each.source.same_as(block.body.buffer) for each in loads_of(block)) == 1
        and getattr(getattr(block.init, "value", None), "value", None) == 0
    )


def _groups(nests: Nests) -> list[Group] | None:
    """None if a ranged size serves for anything else, as in a shifted index or as a value."""
    groups: list[Group] = []
    for block in nests.blocks:
        extents = {each.var: extent_of(each.dom.extent) for each in block.iter_vars}
        ranged = {variable for variable, extent in extents.items() if not isinstance(extent, int)}
        pairs = []
        for buffer, indices in _accesses(block):
            for place, (index, size) in enumerate(zip(indices, buffer.ty.shape, strict=True)):
                if _is_ranged(size):
                    if index not in ranged or extents[index] != extent_of(size):
                        return None
                    pairs.append({index, _Dimension(buffer, place)})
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

    def __init__(self, function: tirx.PrimFunc, nests: Nests, groups: list[Group]) -> None:
        self._function, self._nests, self._buffers = function, nests, buffers_of(function)
        summed = _summed_axes(nests)
        written = {each.body.buffer for each in nests.blocks}
        dimensions = [_Dimension(b, i) for b in self._buffers for i in range(len(b.ty.shape))]
        # Sums come last. The others are in the order of their first dimensions.
        groups = sorted(
            groups, key=lambda g: (bool(g & summed), [each not in g for each in dimensions])
        )
        spatial = [each for each in groups if not each & summed]
        joined = [a for a in spatial if any(_lies_before(a, b) for b in spatial)]
        groups = [each for each in groups if each not in joined]
        self._numbers = {member: JOINED for group in joined for member in group}
        self._numbers |= {member: n for n, group in enumerate(groups, 1) for member in group}
        self.operands = [
            Operand(place, each in written, self._numbers_of(each), self._free_strides(each))
            for place, each in enumerate(function.params)
            if each in {*self._buffers}
        ]
        self.axes = [
            self._axis(number, bool(group & summed), len(groups) == 1)
            for number, group in enumerate(groups, 1)
        ]

    def _numbers_of(self, buffer: Any) -> tuple[int, ...]:
        """An operand's `axes`."""
        places = range(len(buffer.ty.shape))
        return tuple(self._numbers.get(_Dimension(buffer, each), FIXED) for each in places)

    def _free_strides(self, buffer: Any) -> int:
        """A piece is contiguous if all is 1 before the last dimension that is cut."""
        numbers = self._numbers_of(buffer)
        last = max((place for place, each in enumerate(numbers) if each > FIXED), default=0)
        before = zip(numbers[:last], buffer.ty.shape, strict=False)
        is_contiguous = all(each == JOINED or is_number(size, 1) for each, size in before)
        return 0 if is_contiguous else last

    def _extent(self, number: int) -> Any:
        """With the dimensions that are joined to it."""
        buffer = next(each for each in self._buffers if number in self._numbers_of(each))
        numbers = self._numbers_of(buffer)
        first = last = numbers.index(number)
        while first and numbers[first - 1] == JOINED:
            first -= 1
        return math.prod(map(extent_of, buffer.ty.shape[first : last + 1]))

    def _ladder(self, number: int, is_summed: bool, is_only_axis: bool) -> tuple[int, ...]:
        """The sizes that an axis of its kind may need."""
        result = next(each for each in self.operands if each.is_result)
        if is_summed or (result.axes[-1] == number and len(result.axes) > 1):
            return _LANES
        if is_only_axis:
            # One step along a convolution's batch already has all the rows of an image.
            shape = [*self._function.params[result.argument].ty.shape][:-1]
            rows = math.prod(each.value for each in shape if not _is_ranged(each))
            return _ROWS[: 1 + sum(each * rows < _ROWS[-1] for each in _ROWS[:-1])]
        if all(number in each.axes for each in self.operands if len(each.axes) > 1):
            return (1,)  # Its steps share nothing, as those of attention's batch.
        return _ROWS_AMONG_AXES

    def _axis(self, number: int, is_summed: bool, is_only_axis: bool) -> Axis:
        """A size is left out if two pieces of the one before it cover the range."""
        sizes, extent = self._ladder(number, is_summed, is_only_axis), self._extent(number)
        count = 1 + sum(2 * each < bounds_of(extent).high for each in sizes[:-1])
        return Axis(extent, sizes[:count], is_summed)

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
            shape = [fixed(_Dimension(buffer, i), size) for i, size in enumerate(buffer.ty.shape)]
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


def _writes_each_buffer_anew(nests: Nests) -> bool:
    """Whether each block fills its whole buffer, and reads none before that is written."""
    written = [each.body.buffer for each in nests.blocks]
    for place, block in enumerate(nests.blocks):
        # A sum may read its own buffer, which its start has written.
        unwritten = {*written} - {*written[: place + (block.init is not None)]}
        if any(each.source in unwritten for each in loads_of(block)):
            return False
        extents = Counter(extent_of(each.dom.extent) for each in spatial_axes(block))
        if extents != Counter(map(extent_of, block.body.buffer.ty.shape)):
            return False
    return True


def _can_cut(group: Group, nests: Nests, results: set[Any]) -> bool:
    if any(sum(each.var in group for each in block.iter_vars) > 1 for block in nests.blocks):
        return False  # Two axes of one block are one, as in x + x.T.
    if group & _summed_axes(nests):
        return _is_bare_sum(nests)
    return results <= {each.buffer for each in _dimensions_in(group)}


def cut_into_pieces(function: tirx.PrimFunc) -> Pieces | None:
    """None unless each piece of the results comes from the same piece of the inputs."""
    if (nests := plain_nests(function)) is None or not (groups := _groups(nests)):
        return None
    buffers = buffers_of(function)
    results = {*buffers} & {each.body.buffer for each in nests.blocks}
    fits_table = (
        len(buffers) <= MOST_OPERANDS
        and all(len(each.ty.shape) <= MOST_RANK and not each.ty.strides for each in buffers)
        and all(each.ty.shape for each in results)
    )
    if not (results and fits_table and _writes_each_buffer_anew(nests)):
        return None
    if not all(_can_cut(each, nests, results) for each in groups):
        return None
    pieces = Pieces(function, nests, groups)
    return pieces if len(pieces.axes) <= _MOST_AXES else None
