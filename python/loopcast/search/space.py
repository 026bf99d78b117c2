"""A kernel's space of schedules: random draws from it, and a search over it."""

import dataclasses

import tvm
from tvm.s_tir import meta_schedule as ms

from loopcast.lowering.marks import has_constants
from loopcast.lowering.schedules import as_candidate
from loopcast.lowering.stock_rules import make_context
from loopcast.search.searcher import Searcher, Settings
from loopcast.search.sketches import Breadth, Sketches, Task
from loopcast.targets.devices import Device
from loopcast.targets.hardware import usable_cores
from loopcast.workloads.program import Program

# Of draws that replace those which the search would leave out too.
_HAZARD_ROUNDS = 16


def random_candidates(
    module: tvm.IRModule, target: tvm.target.Target, count: int, seed: int
) -> list[ms.MeasureCandidate]:
    """Independent draws, so some may be equal. Each is tried up to 100 times, until it is valid."""
    context = make_context(module, target, seed)
    context.pre_tuning(_HAZARD_ROUNDS * count, count)
    found: list[ms.MeasureCandidate] = []
    for _ in range(_HAZARD_ROUNDS):
        drawn = [*(context.generate_measure_candidates() or [])]
        safe = [each for each in drawn if target.kind.name == "llvm" or not Program(each).hazard]
        found += safe
        if len(safe) == len(drawn) or len(found) >= count:
            break
    return found[:count]


def mapped_candidates(
    module: tvm.IRModule, target: tvm.target.Target, count: int, seed: int, device: Device = None
) -> list[ms.MeasureCandidate]:
    """Random draws from each of the sketches that C generates, in turn. There may be none.

    They are for measuring on the device, so `wgmma`'s are among them.
    """
    sketches = Sketches(
        Task(module, target, [], 1), [], Breadth.PRUNED, device, checked_on_device=True
    )
    candidates = []
    for number in range(seed, seed + count) if len(sketches) else ():
        sketch = number % len(sketches)
        draws = (sketches.apply(sketch, [], hash((seed, number, i))) for i in range(100))
        decisions = next((taken for taken, program in draws if program), None)
        if schedule := decisions and sketches.replay(sketch, decisions):
            candidates.append(as_candidate(schedule))
    return candidates


def make_searcher(
    module: tvm.IRModule, target: tvm.target.Target, seed: int, settings: Settings
) -> Searcher:
    context = make_context(module, target, seed, usable_cores())
    task = dataclasses.replace(Task.of(context), target=target)  # With all its shared memory.
    is_exclusive = (
        has_constants(module)
        and Sketches(task, [], settings.mappings, settings.device).mappings["is_exclusive"]
    )
    return Searcher(task, [] if is_exclusive else context.generate_design_space(), seed, settings)
