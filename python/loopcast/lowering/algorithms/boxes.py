"""Cuts the results of a kernel with no sum into boxes, within which its indices are linear.

A concatenation gets a box for each part, and a shuffle of two halves one for the even places and
one for the odd. A box's value is always the kernel's own expression, simplified for its ranges. So
where the cuts fall decides only the speed.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tvm
import tvm_ffi
from tvm import sym, tirx

from loopcast.formats.modules import nodes_of
from loopcast.lowering.algorithms.stages import (
    Element,
    Port,
    Problem,
    at,
    fixed_nests,
    flattened,
    is_float,
    require,
    shape_of,
    unflattened,
    variables_of,
)
from loopcast.lowering.algorithms.vectors import is_branch
from loopcast.lowering.nests import reduced_axes
from loopcast.lowering.strides import FREE_STRIDES

# As LC_MOST_BOXES.
_MOST_BOXES = 64
# Of stages that are inlined into one box's value. Each may double it.
_MOST_INLINED = 64
_TESTS = {
    tirx.LT: np.less,
    tirx.LE: np.less_equal,
    tirx.GT: np.greater,
    tirx.GE: np.greater_equal,
    tirx.EQ: np.equal,
    tirx.NE: np.not_equal,
}
_OPERATIONS = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Div, tirx.Min, tirx.Max, tirx.Select, tvm.ir.Call)


class Digit(NamedTuple):
    """It adds `scale` times each of its `values` to a result's index along `axis`."""

    axis: int
    scale: int
    values: range


class Box(NamedTuple):
    """`loops` has the variable and the extent of each digit with several values."""

    digits: list[Digit]
    loops: dict[Any, int]
    element: Element


class _Inliner:
    """Of one candidate box. If it must be cut further, `parts` has the digits of those."""

    def __init__(self, producers: dict[Any, Any], block: Any, digits: list[Digit]) -> None:
        self._producers, self._digits, self._inlined = producers, digits, 0
        self._analyzer, self.parts = sym.Analyzer(), list[list[Digit]]()
        self._places: dict[Any, int] = {}
        dtype = str(block.iter_vars[0].var.ty.dtype)
        indices = [tirx.const(0, dtype) for _ in block.body.indices]
        for place, (axis, scale, values) in enumerate(digits):
            variable = tirx.Var("index", dtype) if values[1:] else 0
            if values[1:]:
                self._places[variable] = place
                ends = (tirx.const(each, dtype) for each in (0, len(values)))
                self._analyzer.bind(variable, tvm.ir.Range(*ends))
            indices[axis] = indices[axis] + (variable + values[0]) * scale
        loops = {variable: len(digits[place].values) for variable, place in self._places.items()}
        indices = [*map(self._analyzer.simplify, indices)]
        self.box = Box(digits, loops, Element(block.body.buffer, indices, self._at(block, indices)))

    def _at(self, block: Any, indices: Sequence[Any]) -> Any:
        self._inlined += 1
        require(self._inlined <= _MOST_INLINED)
        value = at(block.body.value, dict(zip(block.body.indices, indices, strict=True)))
        value = tvm_ffi.structural_map(value, ((tvm.ir.Call, tirx.Select), self._decided))
        return tvm_ffi.structural_map(value, (tvm.ir.TensorLoad, self._loaded))

    def _decided(self, node: Any) -> Any:
        if isinstance(node, tirx.Select):
            condition, first, second = node.condition, node.true_value, node.false_value
        elif is_branch(node):
            condition, first, second = node.args
        else:
            return node
        if self.parts or not _is_of_indices(condition):
            return node
        condition = self._linear(condition)
        if isinstance(condition, tirx.IntImm):
            return first if condition.value else second
        for test in nodes_of(condition, (*_TESTS,)):
            self._cut_at(test)
        return node

    def _loaded(self, load: Any) -> Any:
        if self.parts:
            return load
        indices = [self._linear(each) if _is_of_indices(each) else each for each in load.indices]
        block = self._producers.get(load.source)
        return self._at(block, indices) if block else tirx.BufferLoad(load.source, indices)

    def _terms(self, index: Any) -> dict[Any, int]:
        """Each variable's factor, and the constant under None. Empty if it is not linear."""
        terms = [*sym.detect_linear_equation(index, [*self._places])]
        if not (terms and all(isinstance(each, tirx.IntImm) for each in terms)):
            return {}
        return dict(zip([*self._places, None], map(int, terms), strict=True))

    def _replace(self, variable: Any, *replacements: list[Digit]) -> None:
        before, after = self._places[variable], self._places[variable] + 1
        parts = [[*self._digits[:before], *each, *self._digits[after:]] for each in replacements]
        self.parts = self.parts or parts

    def _linear(self, index: Any) -> Any:
        """Simplified. A digit that a division cuts through becomes two."""
        index = self._analyzer.simplify(index)
        for division in nodes_of(index, (tirx.FloorDiv, tirx.FloorMod, tirx.Div, tirx.Mod)):
            terms = self._terms(division.a) if isinstance(division.b, tirx.IntImm) else {}
            for variable, place in self._places.items():
                (axis, scale, values), factor = self._digits[place], terms.get(variable, 0)
                base = int(division.b) // factor if factor > 0 else 0
                divides = base > 1 and base * factor == int(division.b) and base < len(values)
                if divides and values.start % base == values.stop % base == 0:
                    high = range(values.start // base, values.stop // base)
                    both = [Digit(axis, scale * base, high), Digit(axis, scale, range(base))]
                    self._replace(variable, both)
        return index

    def _cut_at(self, test: Any) -> None:
        """Along its weightiest digit, if that decides it whatever the others are."""
        if self.parts or not (terms := self._terms(test.a - test.b)):
            return
        variable = max(self._places, key=lambda each: abs(terms[each]))
        reaches = {v: terms[v] * (len(self._digits[n].values) - 1) for v, n in self._places.items()}
        others = [reach for each, reach in reaches.items() if not each.same_as(variable)]
        axis, scale, values = self._digits[self._places[variable]]
        own = terms[None] + terms[variable] * np.arange(len(values))
        lows, highs = (own + sum(pick(each, 0) for each in others) for pick in (min, max))
        holds = _TESTS[type(test)](lows, 0)
        is_decided = (holds == _TESTS[type(test)](highs, 0)).all()
        if is_decided and (turn := int(np.argmax(holds != holds[0]))):
            halves = values[:turn], values[turn:]
            self._replace(variable, *([Digit(axis, scale, each)] for each in halves))


def _is_of_indices(expression: Any) -> bool:
    """Floats are never simplified, as that may round otherwise."""
    has_floats = any(map(is_float, variables_of(expression)))
    return not (has_floats or nodes_of(expression, (tvm.ir.TensorLoad, tirx.FloatImm)))


def _cut(producers: dict[Any, Any], block: Any, digits: list[Digit]) -> Iterator[Box]:
    inliner = _Inliner(producers, block, digits)
    for part in inliner.parts:
        yield from _cut(producers, block, part)
    if not inliner.parts:
        yield inliner.box


def boxes_of(function: tirx.PrimFunc) -> list[Box]:
    """Raises Unfit for a kernel with a sum, with sizes that vary, or with too many boxes."""
    nests = fixed_nests(function)
    producers = {each.body.buffer: each for each in nests.blocks}
    require(len(producers) == len(nests.blocks) and not any(map(reduced_axes, nests.blocks)))
    boxes: list[Box] = []
    for block in nests.blocks:
        # A stage must fill its buffer, from those that are already written.
        extents = {each.var: int(each.dom.extent) for each in block.iter_vars}
        shape = shape_of(block.body.buffer)
        require([extents[each] for each in block.body.indices] == shape)
        if block.body.buffer in {*function.params}:
            require(shape)
            whole = [Digit(axis, 1, range(size)) for axis, size in enumerate(shape)]
            for box in _cut(producers, block, whole):
                require(len(boxes) < _MOST_BOXES)
                boxes.append(box)
    require(boxes)
    return boxes


def _stride(buffer: Any, indices: Sequence[Any], variable: Any) -> int | None:
    """None if the access is not linear in the variable."""
    if variable not in variables_of(*indices):
        return 0
    terms = sym.detect_linear_equation(flattened(indices, shape_of(buffer)), [variable])
    return int(terms[0]) if terms and isinstance(terms[0], tirx.IntImm) else None


def _as_port(box: Box) -> tuple[Port, dict[str, int]]:
    """With the fields of its lc_box."""
    element, loops = box.element, [*box.loops]
    loads = nodes_of(element.value, tvm.ir.TensorLoad)
    calls = nodes_of(element.value, (tvm.ir.Call, tirx.Div))
    calls = [each for each in calls if is_branch(each) or not _is_of_indices(each)]
    # What is costly and then broadcast would be computed again for each of its copies.
    require(all({*loops} <= variables_of(each) or is_branch(each) for each in calls))
    spare = [tirx.Var("index", element.indices[0].ty.dtype) for _ in range(3)]
    *outer, across = loops or spare[:1]
    strides = [_stride(each.source, each.indices, across) for each in loads]
    scattered = [each for each, stride in zip(loads, strides, strict=True) if stride not in (0, 1)]
    along = [v for v in outer if any(_stride(x.source, x.indices, v) == 1 for x in scattered)]
    down = (along or outer or spare[1:2])[-1]
    rows = [each for each in outer if not each.same_as(down)]
    extents = [box.loops[each] for each in rows]
    steps = [*zip(rows, unflattened(spare[2], extents), strict=True)]
    is_dense = _stride(element.buffer, element.indices, across) == 1
    return Port([spare[2], down, across], _with_rows(element, dict(steps))), {
        "rows": math.prod(extents),
        "down": box.loops.get(down, 1),
        "across": box.loops.get(across, 1),
        "loads": len(loads),
        "operations": sum(map(is_float, nodes_of(element.value, _OPERATIONS))),
        "is_contiguous": int(is_dense and not scattered and not any(map(is_branch, calls))),
        "is_transposed": int(bool(along)),
    }


def _with_rows(element: Element, rows: dict[Any, Any]) -> Element:
    indices = [at(each, rows) for each in element.indices]
    return Element(element.buffer, indices, at(element.value, rows))


def boxes_problem(function: tirx.PrimFunc) -> Problem:
    """A kernel that works on views needs it too: a search's vectors may run from row to row."""
    boxes, has_views = boxes_of(function), FREE_STRIDES in function.attrs
    wholes = ([len(d.values) for d in e.digits] == shape_of(e.element.buffer) for e in boxes)
    widest = max(tvm.DataType(str(each.element.buffer.ty.dtype)).itemsize for each in boxes)
    sizes = {"batch": 1, "box_count": len(boxes), "element_bytes": widest}
    sizes["needs_boxes"] = int(has_views or not all(wholes))
    dtype = str(boxes[0].element.indices[0].ty.dtype)
    ports: dict[str, Any] = {"index": lambda number: tirx.const(number, dtype)}
    for number, box in enumerate(boxes):
        ports[f"box{number}"], fields = _as_port(box)
        sizes |= {f"box{number}.{name}": size for name, size in fields.items()}
    return Problem("boxes", sizes, ports, has_views)
