"""A block and its loops, under the names that an edit's steps give them."""

import dataclasses
import keyword
import re
from collections.abc import Iterable, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from loopcast.explaining.edits.steps import Edit, Step, Variable, step

_NAMES = ("block", "cache", "fused", "outer", "inner", "loops", "rest", "_")
BLOCK, CACHE, FUSED, OUTER, INNER, LOOPS, REST, UNUSED = map(Variable, _NAMES)
# Beside those, the names that the user's script is likely to have.
_RESERVED = {*_NAMES, "sch", "tvm", "T", "I", "Module"}
_MARKS = {
    tirx.ForKind.PARALLEL: "parallel",
    tirx.ForKind.VECTORIZED: "vectorize",
    tirx.ForKind.UNROLLED: "unroll",
}


@dataclasses.dataclass(frozen=True)
class Loop(Variable):
    extent: int  # 0 if it is no constant.
    reduces: bool
    mark: str  # "parallel", "vectorize", "unroll" or a thread axis; "" if it is serial.

    @property
    def is_bound(self) -> bool:
        return self.mark not in ("", *_MARKS.values())

    def factors(self, wanted: Iterable[int]) -> list[int]:
        """The wanted factors that divide the extent. A remainder would add a test to every step."""
        return [each for each in wanted if each < self.extent and self.extent % each == 0]


@dataclasses.dataclass(frozen=True)
class Operand:
    name: str
    position: int  # Among the block's reads.
    rank: int
    scope: str
    producer: str | None = None  # The first block that writes it, if that can be named.


@dataclasses.dataclass(frozen=True)
class Block:
    name: str
    loops: list[Loop]
    operands: list[Operand]
    element_bytes: int

    @property
    def nontrivial_loops(self) -> list[Loop]:
        """The loops with a constant extent above 1."""
        return [loop for loop in self.loops if loop.extent > 1]

    def marked(self, mark: str) -> list[Loop]:
        return [loop for loop in self.loops if loop.mark == mark]

    def after(self, loop: Loop) -> list[Loop]:
        return self.loops[self.loops.index(loop) + 1 :]

    def edit(self, kind: str, text: str, *steps: Step) -> Edit:
        head = [step("get_sblock", self.name, into=BLOCK)]
        head += [step("get_loops", BLOCK, into=self.loops)] if self.loops else []
        return Edit(kind, self.name, text, [*head, *steps])


def split(loop: Variable, factor: int) -> Step:
    return step("split", loop, [None, factor], into=(OUTER, INNER))


def fuse(loops: Sequence[Variable]) -> tuple[list[Step], Variable]:
    """The steps that make one loop of these, and that loop."""
    return ([step("fuse", *loops, into=FUSED)], FUSED) if loops[1:] else ([], loops[0])


def listed(loops: Sequence[Loop]) -> str:
    return ", ".join(map(str, loops))


def _identifier(name: str, taken: set[str]) -> str:
    name = re.sub(r"[^A-Za-z0-9_]|^(?=[0-9_])|^$", "v", name)
    while name in taken or keyword.iskeyword(name):
        name += "_"
    taken.add(name)
    return name


def realizes_in(statement: Any) -> list[Any]:
    """The block realizations in post-order: a block follows the blocks inside it."""
    found: list[Any] = []
    tvm_ffi.structural_walk(statement, (s_tir.SBlockRealize, found.append))
    return found


def _operand(position: int, region: Any, usable: list[Any]) -> Operand:
    buffer = region.source
    writers = (r.block.name_hint for r in usable if r.block.writes[0].source.same_as(buffer))
    rank, scope = len(region.region), str(buffer.scope())
    return Operand(str(buffer.name), position, rank, scope, next(map(str, writers), None))


def _describe(schedule: s_tir.Schedule, realize: Any, usable: list[Any]) -> Block:
    block = realize.block
    summed = [
        variable
        for axis, value in zip(block.iter_vars, realize.iter_values, strict=True)
        if axis.iter_type == tirx.IterVar.CommReduce
        for variable in tirx.analysis.undefined_vars(value)
    ]
    taken, loops = {*_RESERVED}, []
    for loop in map(schedule.get, schedule.get_loops(schedule.get_sblock(block.name_hint))):
        extent = loop.extent.value if isinstance(loop.extent, tirx.IntImm) else 0
        binding = loop.thread_binding
        mark = _MARKS.get(loop.kind, "") if binding is None else str(binding.thread_tag)
        reduces = any(loop.loop_var.same_as(each) for each in summed)
        loops.append(Loop(_identifier(loop.loop_var.name, taken), extent, reduces, mark))
    written = block.writes[0].source
    operands = [
        _operand(*each, usable)
        for each in enumerate(block.reads)
        if not each[1].source.same_as(written)
    ]
    element_bytes = tvm.DataType(str(written.ty.dtype)).itemsize
    return Block(str(block.name_hint), loops, operands, element_bytes)


def describe_blocks(module: tvm.IRModule) -> dict[str, Block]:
    """The blocks that can be edited, by name: each writes a buffer, and has a unique name."""
    realizes = realizes_in(module["main"].body)
    names = [each.block.name_hint for each in realizes]
    usable = [
        each for each in realizes if each.block.writes and names.count(each.block.name_hint) == 1
    ]
    schedule = s_tir.Schedule(module, debug_mask=0) if usable else None
    return {each.block.name_hint: _describe(schedule, each, usable) for each in usable}
