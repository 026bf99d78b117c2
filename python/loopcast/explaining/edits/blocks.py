"""A block and its loops, under the names that an edit's lines give them."""

import dataclasses
import keyword
import re
from collections.abc import Iterable, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

# Variable names that an edit's lines use, or that the user's script is likely to.
_RESERVED = {"sch", "block", "cache", "fused", "outer", "inner", "rest", "tvm", "T", "I", "Module"}
_MARKS = {
    tirx.ForKind.PARALLEL: "parallel",
    tirx.ForKind.VECTORIZED: "vectorize",
    tirx.ForKind.UNROLLED: "unroll",
}


@dataclasses.dataclass(frozen=True)
class Loop:
    name: str
    extent: int  # 0 if it is no constant.
    reduces: bool
    mark: str  # "parallel", "vectorize", "unroll" or a thread axis; "" if it is serial.

    def __str__(self) -> str:
        return self.name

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


@dataclasses.dataclass(frozen=True)
class Edit:
    kind: str
    block: str
    text: str
    lines: list[str]

    def apply(self, module: tvm.IRModule) -> tvm.IRModule:
        """Runs the very lines that the user is shown."""
        schedule = s_tir.Schedule(module, debug_mask=0, error_render_level="none")
        exec("\n".join(self.lines), {"sch": schedule})
        return schedule.mod


@dataclasses.dataclass(frozen=True)
class Block:
    name: str
    loops: list[Loop]
    operands: list[Operand]
    result: Operand
    element_bytes: int

    @property
    def nontrivial_loops(self) -> list[Loop]:
        """The loops with a constant extent above 1."""
        return [loop for loop in self.loops if loop.extent > 1]

    def marked(self, mark: str) -> list[Loop]:
        return [loop for loop in self.loops if loop.mark == mark]

    def after(self, loop: Loop) -> list[Loop]:
        return self.loops[self.loops.index(loop) + 1 :]

    def edit(self, kind: str, text: str, *lines: str) -> Edit:
        head = [f"block = sch.get_sblock({self.name!r})"]
        if self.loops:
            names = listed(self.loops) if self.loops[1:] else f"({self.loops[0]},)"
            head.append(f"{names} = sch.get_loops(block)")
        return Edit(kind, self.name, text, [*head, *lines])


def listed(loops: Sequence[Loop | str]) -> str:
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


def _operand(position: int, region: Any) -> Operand:
    buffer = region.source
    return Operand(str(buffer.name), position, len(region.region), str(buffer.scope()))


def _describe(schedule: s_tir.Schedule, realize: Any) -> Block:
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
        _operand(*each) for each in enumerate(block.reads) if not each[1].source.same_as(written)
    ]
    element_bytes = tvm.DataType(str(written.ty.dtype)).itemsize
    return Block(block.name_hint, loops, operands, _operand(0, block.writes[0]), element_bytes)


def describe_blocks(module: tvm.IRModule) -> dict[str, Block]:
    """The blocks that can be edited, by name: each writes a buffer, and has a unique name."""
    realizes = realizes_in(module["main"].body)
    names = [each.block.name_hint for each in realizes]
    usable = [
        each for each in realizes if each.block.writes and names.count(each.block.name_hint) == 1
    ]
    schedule = s_tir.Schedule(module, debug_mask=0) if usable else None
    return {each.block.name_hint: _describe(schedule, each) for each in usable}
