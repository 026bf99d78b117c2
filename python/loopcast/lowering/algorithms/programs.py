"""A kernel's algorithm, its plans, and the program of one."""

import contextlib
import json
import math
from typing import Any, NamedTuple

import tvm
from tvm import tirx
from tvm.script import tirx as T
from tvm.target import Target

from loopcast.base.native import library
from loopcast.formats.modules import nodes_of
from loopcast.lowering.algorithms.attention import attention_problem
from loopcast.lowering.algorithms.boxes import boxes_problem
from loopcast.lowering.algorithms.convolutions import convolution_problem
from loopcast.lowering.algorithms.script import body_of
from loopcast.lowering.algorithms.stages import IN_CALL, Problem, Stages, Unfit
from loopcast.lowering.algorithms.vectors import with_safe_vectors
from loopcast.lowering.marks import constant_places
from loopcast.lowering.nests import reduced_axes
from loopcast.lowering.prefetching import prefetch
from loopcast.targets.devices import Device, describe_device

Plan = dict[str, Any]


class Algorithms(NamedTuple):
    """Which may be used, and on what. Winograd's rounds otherwise than a plain sum does."""

    device: Device = None
    are_allowed: bool = True
    may_approximate: bool = True


class Plans(NamedTuple):
    """Each with its predicted seconds, the fastest first.

    `plain_seconds` are those of the definition's best schedules, with a kernel for each sum.
    """

    ranked: list[tuple[Plan, float]]
    plain_seconds: float

    @property
    def gain(self) -> float:
        return self.plain_seconds / self.ranked[0][1]


def problem_of(function: tirx.PrimFunc, constants: Any = None) -> Problem | None:
    """`constants` are the parameters whose values are known, if the function has no such mark."""
    with contextlib.suppress(Unfit):
        if not any(map(reduced_axes, nodes_of(function, tvm.s_tir.SBlock))):
            return boxes_problem(function)
        stages, marked = Stages(function), [function.params[n] for n in constant_places(function)]
        if any(isinstance(each.body.value, tirx.Max) for each in stages.sums):
            problem = attention_problem(stages)
        else:
            problem = convolution_problem(stages, marked if constants is None else constants)
        problem.ports["index"] = lambda number: tirx.const(number, stages.index_type)
        return problem
    return None


def plans_for(problem: Problem | None, target: Target, algorithms: Algorithms) -> Plans | None:
    if problem is None or target.kind.name != "llvm" or not algorithms.are_allowed:
        return None
    if problem.algorithm == "winograd" and not algorithms.may_approximate:
        return None
    device = describe_device(algorithms.device)
    text = library.rank_plans(problem.algorithm, problem.sizes, device, target)
    found = json.loads(str(text))
    told = {IN_CALL: 1} if problem.sizes.get(IN_CALL) else {}
    ranked = [(plan | told, seconds) for plan, seconds in found["plans"]]
    return Plans(ranked, found["plain_seconds"]) if ranked else None


def packing_of(plan: Plan) -> list[int]:
    """Plans of one kernel that agree in this pack its constant alike."""
    return [plan[each] for each in ("lanes", "vectors", "step_down", "step_across")]


def plans_for_piece(
    problem: Problem | None, target: Target, algorithms: Algorithms
) -> Plans | None:
    """For any size of a batch that is in a range. All share one packed constant, so it is decided
    by one image.
    """
    if problem is None or problem.algorithm != "winograd" or problem.sizes[IN_CALL]:
        return None
    alone = plans_for(problem._replace(sizes=problem.sizes | {"batch": 1}), target, algorithms)
    if alone is None or alone.gain <= 1:
        return None
    batch, shared = problem.sizes["batch"], packing_of(alone.ranked[0][0])
    ranked = [(plan, batch * time) for plan, time in alone.ranked if packing_of(plan) == shared]
    return Plans(ranked, math.inf)


def written(function: tirx.PrimFunc, plan: Plan) -> tirx.PrimFunc:
    """With the function's own parameters and marks."""
    # A database does not tell which parameters were constants, so the plan does.
    problem = problem_of(function, [] if plan.get(IN_CALL) else [*function.params])
    if problem is None or problem.algorithm != plan["algorithm"]:
        raise ValueError(f"It is no kernel for {plan['algorithm']}.")
    source = str(library.write_algorithm(problem.algorithm, problem.sizes, plan))
    body = body_of(source, {"prefetch": _prefetch, **problem.ports})
    return function.with_body(with_safe_vectors(body))


def _prefetch(buffer: Any, offset: Any) -> None:
    T.evaluate(prefetch(buffer[0], offset * 4))
