"""Translates Ansor's transform steps into a trace of today's schedule primitives.

Ansor names a stage by its position among the tensors, and a loop by its position in the stage.
A trace names both by variables. So each stage keeps its loops' variables, in Ansor's order.
"""

import dataclasses
import itertools
import math
from typing import Any

from tvm import DataType, te

from loopcast.importing.logs import Dropped

UNKNOWN_STEP = "it has a step that we cannot translate"
# By Ansor's IteratorAnnotation.
_MARKS = {1: "Unroll", 2: "Vectorize", 3: "Parallel"}
_BINDINGS = {4: "vthread.x", 5: "blockIdx.x", 6: "threadIdx.x", 7: "blockIdx.y", 8: "threadIdx.y"}
# A wider fetch ran as scalar code, and today's TVM refuses to vectorize it.
_WIDEST_FETCH_BYTES = 16


@dataclasses.dataclass(frozen=True)
class Tensor:
    """What the steps need to know of a stage. An input has no name."""

    name: str
    shape: list[int]
    reduction: list[int]
    element_bytes: int

    @staticmethod
    def describe(tensor: te.Tensor) -> "Tensor":
        is_input = isinstance(tensor.op, te.PlaceholderOp)
        reduction = [] if is_input else [int(axis.dom.extent) for axis in tensor.op.reduce_axis]
        name = "" if is_input else str(tensor.op.name)
        element_bytes = DataType(str(tensor.dtype)).itemsize
        return Tensor(name, [*map(int, tensor.shape)], reduction, element_bytes)


@dataclasses.dataclass(eq=False)
class _Stage:
    tensor: Tensor
    block: str = ""
    loops: list[str] | None = None  # Looked up when they are first needed.
    attach_at: str = ""
    is_fetch: bool = False


class _Translator:
    def __init__(self, tensors: list[Tensor], steps: list[Any], is_gpu: bool) -> None:
        self.instructions: list[Any] = []
        self._steps, self._is_gpu = steps, is_gpu
        self._numbers = itertools.count()
        self._stages = [_Stage(tensor) for tensor in tensors]
        for stage in self._stages:
            if stage.tensor.name:
                (stage.block,) = self._emit("GetSBlock", [], [stage.tensor.name, "main"], "b")
        self._main = next(stage for stage in self._stages if stage.tensor.reduction)
        self._is_cached = False
        self._shared_loops = 0  # Loops that the main stage shares with its consumer.
        self._fused_into: dict[str, str] = {}
        axes, rank = self._loops(self._main), len(self._main.tensor.shape)
        sizes = self._main.tensor.shape + self._main.tensor.reduction
        self._extents = dict(zip(axes, sizes, strict=True))
        self._reductions = set(axes[rank:])

    def _emit(self, kind: str, inputs: list[Any], attributes: list[Any], made: str = "") -> Any:
        outputs = [f"{letter}{next(self._numbers)}" for letter in made]
        self.instructions.append([kind, inputs, attributes, outputs])
        return outputs

    def _current(self, loop: str) -> str:
        while loop in self._fused_into:
            loop = self._fused_into[loop]
        return loop

    def _own_loops(self, stage: _Stage, under: str) -> list[str]:
        around = [*dict.fromkeys(map(self._current, self._loops(self._main)))] if under else []
        depth = around.index(under) + 1 if under else 0
        count = depth + len(stage.tensor.shape) + len(stage.tensor.reduction)
        return self._emit("GetLoops", [stage.block], [], "l" * count)[depth:]

    def _loops(self, stage: _Stage) -> list[str]:
        """The stage's loops. Its `compute_at` is emitted only now, when they are first needed.

        A shared-memory tile spans only the threads that are bound at that moment.
        """
        if stage.loops is None:
            under = self._current(stage.attach_at)
            if under:
                self._emit("ComputeAt", [stage.block, under], [1, -1])
            stage.loops = self._own_loops(stage, under)
        return stage.loops

    def _split(self, stage: _Stage, position: int, lengths: list[int]) -> None:
        loops = self._loops(stage)
        loop = loops[position]
        parts = self._emit("Split", [loop, "None", *lengths], [1, 0], "l" * (len(lengths) + 1))
        self._extents.update(zip(parts[1:], lengths, strict=True))
        self._reductions.update(parts if loop in self._reductions else ())
        loops[position : position + 1] = parts

    def step_sp(self, stage: _Stage, position: int, extent: int, lengths: Any, inner: int) -> None:
        if not inner or not all(isinstance(length, int) and length > 0 for length in lengths):
            raise Dropped(UNKNOWN_STEP, f"a split by {lengths}")
        # The extent in a fetch's split is not that of its tile.
        known = (
            extent if stage.is_fetch else self._extents.get(self._loops(stage)[position], extent)
        )
        if known != extent:
            raise Dropped("its sizes differ from the table's", f"a loop of {extent}, not {known}")
        self._split(stage, position, lengths)

    def step_ffsp(self, stage: _Stage, position: int, sources: Any, level: int, _: int) -> None:
        self._split(stage, position, [math.prod(self._steps[i][4][level] for i in sources)])

    def step_fsp(self, stage: _Stage, *_: int) -> None:
        """The consumer gets its tiles by moving under the main stage's loops, in `step_ca`."""

    def step_re(self, stage: _Stage, order: list[int]) -> None:
        if stage is self._main:
            stage.loops = [self._loops(stage)[position] for position in order]
            self._emit("Reorder", [*stage.loops], [])

    def step_chw(self, stage: _Stage, _: str) -> None:
        scope = "local" if self._is_gpu else "global"
        (block,) = self._emit("CacheWrite", [stage.block, []], [0, scope], "b")
        copy = _Stage(dataclasses.replace(stage.tensor, reduction=[]), block)
        self._stages.insert(self._stages.index(stage) + 1, copy)
        self._is_cached = True

    def step_chr(self, stage: _Stage, scope: str, _: list[int]) -> None:
        position, main = self._stages.index(stage), self._stages.index(self._main)
        # The second operand, and any copy of it, stands just before the main stage.
        is_second = all(each.is_fetch for each in self._stages[position + 1 : main])
        (block,) = self._emit("CacheRead", [self._main.block, []], [int(is_second), scope], "b")
        self._stages.insert(position + 1, _Stage(stage.tensor, block, is_fetch=True))

    def step_ca(self, stage: _Stage, target: int, position: int) -> None:
        loops, consumer = self._loops(self._main), self._stages[target]
        if stage is not self._main:
            if consumer is not self._main:
                raise Dropped(UNKNOWN_STEP, "a stage computed at another than the main one")
            stage.attach_at = loops[max(position, self._shared_loops - 1)]
            return
        self._emit("ReverseComputeAt", [consumer.block, loops[position]], [1, -1])
        if self._is_gpu and not self._is_cached:
            self._emit("SetScope", [stage.block], [0, "local"])
        self._shared_loops = position + 1
        consumer.loops = loops[: position + 1] + self._own_loops(consumer, loops[position])

    def step_ci(self, stage: _Stage) -> None:
        self._emit("ComputeInline", [stage.block], [])

    def step_cr(self, stage: _Stage) -> None:
        stage.attach_at = ""

    def step_fu(self, stage: _Stage, positions: list[int]) -> None:
        loops = self._loops(stage)
        parts = [loops[position] for position in positions]
        (fused,) = self._emit("Fuse", parts, [1], "l")
        self._fused_into.update(dict.fromkeys(parts, fused))
        self._reductions.update([fused] if parts[0] in self._reductions else ())
        loops[positions[0] : positions[-1] + 1] = [fused]

    def step_an(self, stage: _Stage, position: int, mark: int) -> None:
        loop = self._loops(stage)[position]
        if mark in _BINDINGS:
            self._emit("Bind", [loop], [_BINDINGS[mark]])
            if loop in self._reductions:  # A reduction across threads keeps its init.
                self._reductions.clear()
            return
        width = self._extents.get(loop, 0) * stage.tensor.element_bytes
        if not (stage.is_fetch and width > _WIDEST_FETCH_BYTES):
            self._emit(_MARKS[mark], [loop], [])

    def step_pr(self, stage: _Stage, position: int, pragma: str) -> None:
        name, _, limit = pragma.partition("$")
        if name != "auto_unroll_max_step":
            raise Dropped(UNKNOWN_STEP, f"the pragma {name}")
        # Ansor's pragma covers its own stage, and not the consumer whose loops it shares.
        first_own = self._shared_loops if stage is self._main else 0
        loop = self._loops(stage)[max(position, first_own)]
        self._emit("Annotate", [loop, int(limit)], ["pragma_auto_unroll_max_step"])
        self._emit("Annotate", [loop, 1], ["pragma_unroll_explicit"])

    def run(self) -> None:
        for kind, number, *arguments in self._steps:
            step = getattr(self, f"step_{kind.lower()}", None)
            if step is None:
                raise Dropped(UNKNOWN_STEP, f"the step {kind}")
            step(self._stages[number], *arguments)
        for stage in self._stages:
            if stage.attach_at:
                self._loops(stage)
        for loop in self._loops(self._main):
            if loop in self._reductions:
                self._emit("DecomposeReduction", [self._main.block, loop], [], "b")
                break


def translate(tensors: list[Tensor], steps: list[Any], is_gpu: bool) -> list[Any]:
    """A trace in TVM's JSON form. Its factors are plain numbers, so it has no decisions."""
    translator = _Translator(tensors, steps, is_gpu)
    translator.run()
    return [translator.instructions, []]
