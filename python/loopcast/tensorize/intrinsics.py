"""Registers loopcast's intrinsics with TVM.

A trace names an intrinsic as `loopcast.RECORD.` and then:
- on a CPU `FIRST.SECOND.N`: the factors' types as they are written, and which has the lanes;
- for WMMA `fill`, `store`, `load.AXES` or `sum.AXES.N`, with m for rows, n for lanes, k for depth;
- for `mma.sync` `fill.BLOCKS`, `take`, `load.AXES.DTYPE.LAYOUT` or `sum.AXES.FIRST.N`;
- for `wgmma` the number of lanes, and then the same but for the loads.
"""

import functools
import threading
from collections.abc import Callable, Collection, Iterable
from typing import Any

import tvm
from tvm.s_tir import TensorIntrin
from tvm.target import Target

from loopcast.formats.modules import INTRINSIC_PREFIX, named_in
from loopcast.tensorize import bodies, mma, wgmma
from loopcast.tensorize.records import INTRINSICS, Intrinsic

_BODIES: dict[str, Callable[..., tuple[str, str]]] = {
    "vectors": bodies.dot,
    "wmma": bodies.wmma,
    "mma": mma.functions,
    "wgmma": wgmma.functions,
}
_registering = threading.Lock()


def available(target: Target, checked_on_device: bool = False) -> int:
    """A bit mask of the intrinsics that the target has, in the order of INTRINSICS."""
    return sum(
        (each.runs_on(target) and (checked_on_device or each.is_confirmed)) << bit
        for bit, each in enumerate(INTRINSICS.values())
    )


def functions_of(name: str) -> tuple[tvm.tirx.PrimFunc, tvm.tirx.PrimFunc]:
    """The description, which is also a portable body; and the implementation."""
    record, *variant = name.removeprefix(INTRINSIC_PREFIX).split(".")
    intrinsic = INTRINSICS.get(record)
    if not intrinsic or ".".join(variant) not in intrinsic.variants():
        raise ValueError(f"This version of loopcast has no intrinsic {name}.")
    description, body = _BODIES[intrinsic.family](intrinsic, *variant)
    return tvm.script.from_source(description), tvm.script.from_source(body)


@functools.cache
def _register(name: str) -> None:
    with _registering:  # TVM's table of intrinsics has no lock of its own.
        TensorIntrin.register(name, *functions_of(name), override=True)


def register_named(instructions: Iterable[Any]) -> None:
    for name in named_in(instructions):
        _register(name)


def _register_records(intrinsics: Iterable[Intrinsic]) -> None:
    for intrinsic in intrinsics:
        for variant in intrinsic.variants():
            _register(f"{INTRINSIC_PREFIX}{intrinsic.name}.{variant}")


def register_usable(target: Target, dtypes: Collection[str]) -> None:
    """Registers the intrinsics that fit the target and these types. All would take seconds."""
    fitting = (each for each in INTRINSICS.values() if {*each.factors} <= {*dtypes})
    _register_records(each for each in fitting if each.runs_on(target) and each.is_confirmed)


def register_intrinsics() -> None:
    """Lets this process replay traces, and open databases, that name loopcast's intrinsics."""
    _register_records(INTRINSICS.values())
