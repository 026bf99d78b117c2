"""TVM's modules and traces as they are stored and told apart."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from loopcast.base.errors import InputError

INTRINSIC_PREFIX = "loopcast."
# A trace that only puts this mark on the root stands for an algorithm's program. The value is the
# algorithm and its decisions, as in "winograd version=1 rows=6 ...".
PLAN, PLAN_VERSION = "loopcast.plan", 1


def nodes_of(root: Any, kind: type | tuple[type, ...]) -> list[Any]:
    """Those of this class in a function, a statement or an expression."""
    nodes: list[Any] = []
    tvm_ffi.structural_walk(root, (kind, nodes.append))
    return nodes


def _block_names(kernel: tvm.IRModule) -> list[str]:
    functions = kernel.functions.values()
    return [
        str(block.name_hint) for each in functions for block in nodes_of(each, tvm.s_tir.SBlock)
    ]


def identity_of(kernel: tvm.IRModule) -> object:
    """Equal for kernels that one trace serves: alike but for the names of variables."""
    return *map(tvm_ffi.StructuralKey, kernel.functions.values()), *_block_names(kernel)


def identity_digest(kernel: tvm.IRModule) -> str:
    """A hash of its identity that is the same in every process."""
    parts = [*map(tvm_ffi.structural_hash, kernel.functions.values()), *_block_names(kernel)]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def as_main(source: Any, name: str) -> tvm.IRModule:
    """The module that stock TVM would make of this kernel, so that its database lookups hit."""
    functions = list(source.functions.values()) if isinstance(source, tvm.IRModule) else [source]
    if len(functions) != 1 or not isinstance(functions[0], tirx.PrimFunc):
        raise InputError(
            f"{name} must hold exactly one PrimFunc; it has {len(functions)} functions."
        )
    return tvm.IRModule({"main": functions[0].with_attr("global_symbol", "main")})


def _plain(value: Any) -> Any:
    return value.value if isinstance(value, tvm.tirx.IntImm | tvm.tirx.FloatImm) else list(value)


def json_text(value: Any) -> str:
    """Compact JSON text of what TVM's `as_json` returns."""
    return json.dumps(value, default=_plain, separators=(",", ":"))


def plan_text(plan: Mapping[str, Any]) -> str:
    decisions = (f"{name}={value}" for name, value in plan.items() if name != "algorithm")
    return " ".join([plan["algorithm"], f"version={PLAN_VERSION}", *decisions])


def plan_text_in(instructions: Iterable[Any]) -> str | None:
    """From a trace's instructions, in JSON form."""
    marks = (each for each in instructions if each[0] == "Annotate" and each[2] == [PLAN])
    return next((str(each[1][1]).strip('"') for each in marks), None)


def parse_plan(text: str) -> dict[str, Any]:
    algorithm, *words = text.split(" ")
    decisions = {name: int(value) for name, value in (each.split("=") for each in words)}
    if decisions.pop("version", None) != PLAN_VERSION:
        raise ValueError("Its plan is of a later version of loopcast.")
    return {"algorithm": algorithm, **decisions}


def named_in(instructions: Iterable[Any]) -> list[str]:
    """The names of loopcast's intrinsics that a trace's instructions, in JSON form, use."""
    names = (str(name) for each in instructions if each[0] == "Tensorize" for name in each[2][:1])
    return [name for name in names if name.startswith(INTRINSIC_PREFIX)]
