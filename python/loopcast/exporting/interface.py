"""What a folder's library takes and gives, in the order of an export's parameters."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from loopcast.base.errors import InputError
from loopcast.base.terminal import escaped
from loopcast.database.storage import read_database
from loopcast.exporting.formulas import Formula
from loopcast.formats.summary import is_kernel
from loopcast.loading.arguments import Argument
from loopcast.lowering.marks import unmarked
from loopcast.workloads.signature import describe_arguments
from loopcast.workloads.sizes import Range
from loopcast.workloads.workload import Workload

Point = dict[str, int]

# A size that was given one value may have any other. TVM's sizes may be 32 bits wide.
_FREE = Range(0, 2**31 - 1)
# How a model's program names an input, for its own messages.
_INPUT = re.compile(
    rb"ErrorContext\(fn=main, loc=param\[(\d+)\], param=(.*?), "
    rb'annotation=R\.Tensor\(\(([\d, ]*)\), dtype="(\w+)"'
)


@dataclasses.dataclass(frozen=True)
class Interface:
    """`arguments` are in the library's order. Only a model has `results`.

    `values` are a kernel's from `--value`, and `points` the sizes at which an export is run.
    """

    workload: str
    is_kernel: bool
    arguments: list[Argument]
    results: list[Argument]
    sizes: dict[str, Range]
    values: Mapping[str, Any]
    points: list[Point]
    is_of_first_release: bool

    @property
    def operands(self) -> list[Argument]:
        return [*self.arguments, *self.results]

    def is_size(self, operand: Argument) -> bool:
        return operand.shape is None and operand.name in self.sizes

    @property
    def order(self) -> list[int]:
        """The places among the `operands` of the parameters that come before the sizes."""
        operands = self.operands
        places = [place for place, each in enumerate(operands) if not self.is_size(each)]
        return sorted(places, key=lambda place: operands[place].use != "input")

    def formulas(self, operand: Argument) -> list[Formula]:
        return [Formula(each, [*self.sizes]) for each in operand.shape or ()]

    def shape_at(self, operand: Argument, point: Point) -> list[int]:
        return [each.at(point) for each in self.formulas(operand)]


def _unlisted_arguments(folder: Path, summary: dict[str, Any]) -> list[dict[str, Any]]:
    """A summary of the first release lists none."""
    if not is_kernel(summary):
        found = {int(m[1]): m for m in _INPUT.finditer((folder / "module.so").read_bytes())}
        return [
            {
                "name": match[2].decode(errors="replace"),
                "dtype": match[4].decode(),
                "shape": [*map(int, re.findall(rb"\d+", match[3]))],
                "use": "input",
            }
            for _, match in sorted(found.items())
        ]
    for each in read_database(folder).workloads.values():
        if Workload("", unmarked(each.module)).digest == summary["digest"]:
            return describe_arguments(each.module["main"])
    raise InputError(f"{folder} is of loopcast 0.1.0, and has lost its database. Tune again.")


def _results(folder: Path, summary: dict[str, Any]) -> list[Argument]:
    if summary.get("ranges") and not is_kernel(summary) and "results" not in summary:
        raise InputError(f"{folder} does not list the model's results. Tune again.")
    results = [Argument(**each, use="output") for each in summary.get("results", ())]
    if unknown := [each.name for each in results if each.shape is None]:
        raise InputError(
            f"The shape of the output '{escaped(unknown[0])}' depends on the inputs' values, and "
            "the caller of an export must know it ahead."
        )
    return results


def read_interface(folder: Path, summary: dict[str, Any]) -> Interface:
    """A model of the first release has no `results` here. They are found by running it."""
    is_listed = "arguments" in summary
    entries = summary["arguments"] if is_listed else _unlisted_arguments(folder, summary)
    arguments, values = [Argument(**each) for each in entries], summary.get("values", {})
    if odd := [each.name for each in arguments if each.dtype in ("handle", "", "void")]:
        raise InputError(f"The parameter '{escaped(odd[0])}' is neither a buffer nor a number.")
    ranges = {name: Range(*ends) for name, ends in summary.get("ranges", {}).items()}
    formulas = [Formula(n, [*ranges, *values]) for each in arguments for n in each.shape or ()]
    free = [name for name in values if any(name in each.names for each in formulas)]
    ends = [{name: each[end] for name, each in ranges.items()} for end in (1, 0)]
    points = [
        {**{name: each[name] for name in ranges}, **{name: values[name] for name in free}}
        for each in [*ends, *summary.get("checked_sizes", ())]
    ]
    return Interface(
        summary["workload"],
        is_kernel(summary),
        arguments,
        _results(folder, summary),
        ranges | dict.fromkeys(free, _FREE),
        values,
        [*{(*each.values(),): each for each in points}.values()],
        not is_listed,
    )
