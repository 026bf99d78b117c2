"""A named kernel, from a built-in operator, a TVMScript file or an object."""

import contextlib
import dataclasses
import functools
import hashlib
import linecache
import os
import sys
import types
from pathlib import Path
from typing import Any

import tvm
from tvm import tirx

from loopcast.errors import InputError, gist
from loopcast.files import read_text
from loopcast.workloads.operators import define
from loopcast.workloads.spec import parse_spec


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    module: tvm.IRModule

    @functools.cached_property
    def serialized(self) -> str:
        return tvm.ir.save_json(self.module)

    @functools.cached_property
    def digest(self) -> str:
        """The same in every process, and wherever the source file lies."""
        return hashlib.sha256(self.module.script(show_meta=True).encode()).hexdigest()[:16]


def as_main(source: Any, name: str) -> tvm.IRModule:
    """The module that stock TVM would make of this kernel, so that its database lookups hit."""
    functions = list(source.functions.values()) if isinstance(source, tvm.IRModule) else [source]
    if len(functions) != 1 or not isinstance(functions[0], tirx.PrimFunc):
        raise InputError(
            f"{name} must hold exactly one PrimFunc; it has {len(functions)} functions."
        )
    return tvm.IRModule({"main": functions[0].with_attr("global_symbol", "main")})


def run_script(path: Path) -> dict[str, Any]:
    text = read_text(path)
    # TVMScript's decorators read their function's source again, through `inspect`.
    filename = str(path.resolve())
    script = types.ModuleType("loopcast_workload")
    script.__file__ = filename
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    sys.modules[script.__name__] = script
    try:
        with contextlib.redirect_stdout(sys.stderr):  # Standard output may be JSON.
            exec(compile(text, filename, "exec", dont_inherit=True), vars(script))
    except (Exception, SystemExit) as error:
        raise InputError(f"Cannot load {path}: {type(error).__name__}: {gist(error)}") from error
    finally:
        del sys.modules[script.__name__]
        linecache.cache.pop(filename, None)
    return vars(script)


def find_kernel(names: dict[str, Any], path: Path) -> Any:
    """Among the `names` that the script at `path` defines."""
    if isinstance(names.get("Module"), tvm.IRModule):
        return names["Module"]
    for kind in (tvm.IRModule, tirx.PrimFunc):
        found = {name: value for name, value in names.items() if isinstance(value, kind)}
        if len(found) > 1:
            raise InputError(f"{path} defines {', '.join(found)}. Keep one of them.")
        if found:
            return found.popitem()[1]
    raise InputError(f"{path} defines no TVMScript Module or PrimFunc.")


def load_workload(source: Any) -> Workload:
    """From an operator's spelling, a .py file's path, an IRModule or a PrimFunc."""
    if not isinstance(source, str | os.PathLike):
        return Workload("main", as_main(source, "The workload"))
    path = Path(source)
    if path.suffix.lower() == ".py":
        return Workload(path.name, as_main(find_kernel(run_script(path), path), str(path)))
    if path.suffix.lower() == ".onnx":
        raise InputError(f"{path} is a whole model. Give an operator or a TVMScript file.")
    spec = parse_spec(str(source))
    try:
        function = define(spec)
    except (RuntimeError, TypeError, OverflowError, ValueError) as error:
        raise InputError(f"Cannot define {spec}: {gist(error)}") from error
    return Workload(str(spec), as_main(function, str(spec)))
