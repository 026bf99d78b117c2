"""Traces in JSON form."""

from typing import Any

import numpy as np
from tvm.s_tir import Schedule

# Today's defaults, for attributes that an instruction gained after 0.9.
_ATTRIBUTES = {"Split": [1, 0], "Fuse": [1], "ComputeAt": [1, -1], "ReverseComputeAt": [1, -1]}


def _upgrade(instruction: list[Any]) -> list[Any]:
    kind, inputs, attributes, outputs = instruction
    inputs, attributes = [*inputs], [*attributes]
    if kind in _ATTRIBUTES:
        attributes = [*map(int, attributes), *_ATTRIBUTES[kind][len(attributes) :]]
    if kind in ("CacheRead", "CacheWrite") and len(inputs) == 1:
        inputs = [*inputs, []]  # No named consumers.
    return ["GetSBlock" if kind == "GetBlock" else kind, inputs, attributes, outputs]


def upgraded(steps: Any) -> list[Any]:
    instructions, decisions = steps
    return [[*map(_upgrade, instructions)], decisions]


def changed_decision(schedule: Schedule, steps: Any) -> str | None:
    """Describes the first decision that changed in replay, if any.

    TVM silently repairs a decision that does not fit, and the stored time is then another
    program's.
    """
    replayed, decisions = schedule.trace, steps[1]
    instructions = replayed.insts
    if len(replayed.decisions) != len(decisions):
        return "one is missing, and TVM draws it"
    for position, stored in decisions:
        decision = replayed.get_decision(instructions[position])
        taken = [*map(int, decision)] if np.iterable(stored) else int(decision)
        if taken != stored:
            return f"{stored} becomes {taken}"
    return None
