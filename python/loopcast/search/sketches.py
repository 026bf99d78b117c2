"""A task's sketches: applied in C where it can, and replayed by TVM."""

import dataclasses
import enum
import json
import weakref
from collections.abc import Sequence
from typing import Any

import tvm
from tvm.s_tir import Schedule
from tvm.s_tir import meta_schedule as ms
from tvm.s_tir.schedule import Trace

from loopcast.base.errors import TvmError, tvm_errors
from loopcast.base.native import library
from loopcast.lowering.stock_rules import gpu_check
from loopcast.targets.devices import Device, describe_device
from loopcast.tensorize.intrinsics import available
from loopcast.tensorize.traces import apply_transcript
from loopcast.workloads.program import Program

# In TVM's JSON form: pairs of an instruction's position and its decision. At position -1 is the
# seed from which TVM draws the decisions that C cannot take.
Decisions = Sequence[Any]


class Breadth(enum.IntEnum):
    """Which mappings are searched. See src/tensorize/mapping.h."""

    PRUNED = 0
    UNPRUNED = 1
    WHOLE = 2


@dataclasses.dataclass(frozen=True)
class Task:
    """What the search needs of a TuneContext. `threads` are the search's own."""

    module: tvm.IRModule
    target: tvm.target.Target
    postprocs: list[ms.Postproc]
    threads: int

    @staticmethod
    def of(context: ms.TuneContext) -> "Task":
        postprocs = [*(context.space_generator.postprocs or [])]
        return Task(context.mod, context.target, postprocs, context.num_threads)


def _postprocessor_names(task: Task) -> list[str]:
    """RewriteLayout does nothing to a function with no `layout_free_buffers`."""
    repacks = any("layout_free_buffers" in each.attrs for each in task.module.functions.values())
    idle = () if repacks else (ms.postproc.RewriteLayout,)
    return [type(each).__name__ for each in task.postprocs if not isinstance(each, idle)]


class Sketches:
    """TVM's sketches (`schedules`), then those that C generates: mappings, or those by rows."""

    def __init__(
        self,
        task: Task,
        schedules: Sequence[Schedule],
        breadth: Breadth | None = None,
        device: Device = None,
        checked_on_device: bool = False,
    ) -> None:
        self._module, self._postprocs = task.module, task.postprocs
        is_checked = any(isinstance(each, ms.postproc.VerifyGPUCode) for each in task.postprocs)
        self._checks = [gpu_check(task.target)] if is_checked else []
        self._traces = [each.trace.simplified(True).as_json()[0] for each in schedules]
        keys = ("max_threads_per_block", "max_shared_memory_per_block")
        limits = (int(task.target.attrs.get(key, 0)) for key in keys)
        request = None
        if breadth is not None:
            intrinsics = available(task.target, checked_on_device)
            request = [intrinsics, int(breadth), describe_device(device), task.target]
        self.handle = library.create_space(
            self._module, self._traces, _postprocessor_names(task), *limits, request
        )
        weakref.finalize(self, library.destroy_space, self.handle)
        self.descriptions = json.loads(str(library.describe_sketches(self.handle)))
        self.mappings: dict[str, Any] = json.loads(str(library.describe_mappings(self.handle)))
        self.mappings["kept"] = [each["mapping"] for each in self.descriptions if "mapping" in each]

    def __len__(self) -> int:
        return len(self.descriptions)

    def is_mapped(self, sketch: int) -> bool:
        """Whether C generates the sketch, and not TVM's rules."""
        return self.descriptions[sketch]["generated"]

    def transcript(self, sketch: int, decisions: Decisions) -> dict[str, Any] | None:
        """Of a mapping's program: its `trace`, and `notes` on its tile and layouts."""
        text = library.transcribe(self.handle, sketch, decisions)
        return text and json.loads(str(text))

    def _replay_mapped(self, sketch: int, decisions: Decisions) -> Schedule | None:
        transcript = self.transcript(sketch, decisions)
        schedule = transcript and apply_transcript(
            self._module, self.mappings.get("block"), transcript["trace"]
        )
        return schedule if schedule and all(each.apply(schedule) for each in self._checks) else None

    def obstacles(self) -> list[str | None]:
        """For each sketch, why TVM has to replay its candidates."""
        return [each.get("obstacle") for each in self.descriptions]

    def apply(self, sketch: int, decisions: Decisions, seed: int) -> tuple[Decisions, Any]:
        """Applies the sketch in C. Returns the decisions taken, and the Program if it is valid."""
        taken, nest = library.apply_sketch(self.handle, sketch, decisions, seed)
        return taken, nest and object.__new__(Program)._own(nest)

    def replay(self, sketch: int, decisions: Decisions, seed: int = 1) -> Schedule | None:
        """Replays in TVM, which draws any missing decisions. None if TVM rejects the result."""
        seed = next((value + 1 for position, value in decisions if position < 0), seed)
        decisions = [pair for pair in decisions if pair[0] >= 0]
        try:
            with tvm_errors():
                if self.is_mapped(sketch):
                    return self._replay_mapped(sketch, decisions)
                schedule = Schedule(
                    self._module, seed=seed, debug_mask=0, error_render_level="none"
                )
                Trace.apply_json_to_schedule([self._traces[sketch], decisions], schedule)
                schedule.enter_postproc()
                return schedule if all(each.apply(schedule) for each in self._postprocs) else None
        except TvmError:
            return None
