"""An edit's steps: calls of a Schedule's primitives, as JSON, to apply or to spell as lines.

No text of a step is ever run. docs/formats.md describes the form.
"""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tvm
from tvm import s_tir

from loopcast.base.errors import InputError, TvmError, gist, tvm_errors

Step = dict[str, Any]

_PRIMITIVES = {
    *("get_sblock", "get_loops", "split", "fuse", "reorder"),
    *("parallel", "vectorize", "unroll", "bind"),
    *("cache_read", "cache_write", "compute_at", "reverse_compute_at"),
    *("compute_inline", "reverse_compute_inline", "decompose_reduction", "rfactor"),
    *("transform_layout", "storage_align"),
}


@dataclasses.dataclass(frozen=True)
class Variable:
    """It holds a result of an earlier step."""

    name: str

    def __str__(self) -> str:
        return self.name

    def item(self, place: int) -> dict[str, Any]:
        return {"variable": self.name, "item": place}

    def items_from(self, place: int) -> dict[str, Any]:
        """Each becomes an argument."""
        return {"variable": self.name, "from": place}


def step(
    primitive: str,
    *arguments: Any,
    into: Variable | Sequence[Variable] | None = None,
    **options: int,
) -> Step:
    """Several variables take a list of results apart."""
    return {
        "primitive": primitive,
        "arguments": [{"variable": x.name} if isinstance(x, Variable) else x for x in arguments],
        "options": options,
        "into": into.name if isinstance(into, Variable) else into and [x.name for x in into],
    }


def _values(argument: Any, variables: Mapping[str, Any]) -> list[Any]:
    match argument:
        case {"variable": name, "item": place}:
            return [variables[name][place]]
        case {"variable": name, "from": place}:
            return [*variables[name]][place:]
        case {"variable": name}:
            return [variables[name]]
        case {"tuple": items}:
            return [(*items,)]
        case {"permutation": order}:
            return [lambda *axes: [axes[each] for each in order]]
    return [argument]


def _spelled(argument: Any) -> str:
    match argument:
        case {"variable": name, "item": place}:
            return f"{name}[{place}]"
        case {"variable": name, "from": place}:
            return f"*{name}[{place}:]"
        case {"variable": name}:
            return name
        case {"tuple": items}:
            return repr((*items,))
        case {"permutation": order}:
            old, new = (", ".join(f"a{axis}" for axis in axes) for axes in (sorted(order), order))
            return f"lambda {old}: ({new})"
    return repr(argument)


def line_of(own: Step) -> str:
    """As Python, for a Schedule called `sch`."""
    options = (f"{name}={value!r}" for name, value in own["options"].items())
    call = f"sch.{own['primitive']}({', '.join([*map(_spelled, own['arguments']), *options])})"
    if isinstance(into := own["into"], list):
        into = ", ".join(into) if into[1:] else f"({into[0]},)"
    return f"{into} = {call}" if into else call


def _apply(schedule: s_tir.Schedule, steps: Iterable[Step]) -> None:
    variables: dict[str, Any] = {}
    for own in steps:
        if own["primitive"] not in _PRIMITIVES:
            raise InputError(f"An edit has no primitive {own['primitive']!r}.")
        arguments = [value for each in own["arguments"] for value in _values(each, variables)]
        result = getattr(schedule, own["primitive"])(*arguments, **own["options"])
        if isinstance(into := own["into"], list):
            variables.update(zip(into, result, strict=True))
        elif into:
            variables[into] = result


@dataclasses.dataclass(frozen=True)
class Edit:
    kind: str
    block: str
    text: str
    steps: list[Step]

    @property
    def lines(self) -> list[str]:
        return [*map(line_of, self.steps)]

    def describe(self) -> dict[str, Any]:
        return {**vars(self), "lines": self.lines}

    def apply(self, module: tvm.IRModule) -> tvm.IRModule:
        schedule = s_tir.Schedule(module, debug_mask=0, error_render_level="none")
        _apply(schedule, self.steps)
        return schedule.mod


def apply_edit(schedule: s_tir.Schedule, edit: Mapping[str, Any]) -> None:
    """Applies an entry of a result's `advice`, or of its `edits`: all of its steps, or none."""
    try:
        with tvm_errors():
            _apply(schedule.copy(), edit["steps"])
    except InputError:
        raise
    except (TvmError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"The edit does not fit this schedule: {gist(error)}") from error
    _apply(schedule, edit["steps"])
