"""The records of src/tensorize/intrinsics.c, and their registration with TVM.

A trace names an intrinsic as `loopcast.RECORD.` and then:
- on a CPU `FIRST.SECOND.N`: the factors' types as they are written, and which has the lanes;
- for WMMA `fill`, `store`, `load.AXES` or `sum.AXES.N`, with m for rows, n for lanes, k for depth.
"""

import dataclasses
import functools
import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import tvm
from tvm.s_tir import TensorIntrin
from tvm.target import Target

from loopcast.native import library
from loopcast.tensorize import bodies

_PREFIX = "loopcast."


@dataclasses.dataclass(frozen=True)
class Intrinsic:
    name: str
    gpu: bool
    needs: str
    factors: list[str]
    sum: str
    widened: str
    lanes: int
    depth: int
    callee: str
    evidence: str

    def runs_on(self, target: Target) -> bool:
        if self.gpu:
            arch = re.match(r"sm_(\d+)", str(target.attrs.get("arch", "")))
            return target.kind.name == "cuda" and int(arch[1] if arch else 0) >= int(self.needs)
        features = self.needs.split(",")
        return target.kind.name == "llvm" and tvm.target.codegen.target_has_features(
            features, target
        )

    def variants(self) -> Iterator[str]:
        """What may follow the record in a name. A plain multiply-add needs none."""
        if self.gpu:
            yield from ("fill", "store", "load.mk", "load.km", "load.kn", "load.nk")
            yield from (f"sum.{axes}.{n}" for axes in ("mkn", "mnk", "kmn") for n in "01")
        elif self.callee:
            orders = {".".join(self.factors), ".".join(self.factors[::-1])}
            yield from (f"{order}.{n}" for order in sorted(orders) for n in "01")


INTRINSICS = {each["name"]: Intrinsic(**each) for each in json.loads(str(library.intrinsics()))}


def available(target: Target) -> int:
    """As bits, by position among the records."""
    return sum(each.runs_on(target) << bit for bit, each in enumerate(INTRINSICS.values()))


def functions_of(name: str) -> tuple[tvm.tirx.PrimFunc, tvm.tirx.PrimFunc]:
    """The description, which is also a portable body; and the implementation."""
    record, *variant = name.removeprefix(_PREFIX).split(".")
    intrinsic = INTRINSICS.get(record)
    if not intrinsic or ".".join(variant) not in intrinsic.variants():
        raise ValueError(f"This version of loopcast has no intrinsic {name}.")
    description, body = (bodies.wmma if intrinsic.gpu else bodies.dot)(intrinsic, *variant)
    return tvm.script.from_source(description), tvm.script.from_source(body)


@functools.cache
def _register(name: str) -> None:
    TensorIntrin.register(name, *functions_of(name), override=True)


def named_in(instructions: Iterable[Any]) -> list[str]:
    """Those of ours that a trace's instructions, in JSON form, name."""
    names = (str(name) for each in instructions if each[0] == "Tensorize" for name in each[2][:1])
    return [name for name in names if name.startswith(_PREFIX)]


def register_named(instructions: Iterable[Any]) -> None:
    for name in named_in(instructions):
        _register(name)


def _register_records(intrinsics: Iterable[Intrinsic]) -> None:
    for intrinsic in intrinsics:
        for variant in intrinsic.variants():
            _register(f"{_PREFIX}{intrinsic.name}.{variant}")


def register_usable(target: Target, dtypes: Collection[str]) -> None:
    """Those that a kernel which loads these types may get. All of them would take seconds."""
    fitting = (each for each in INTRINSICS.values() if {*each.factors} <= {*dtypes})
    _register_records(each for each in fitting if each.runs_on(target))


def register_intrinsics() -> None:
    """Lets this process replay traces, and open databases, that name loopcast's intrinsics."""
    _register_records(INTRINSICS.values())
