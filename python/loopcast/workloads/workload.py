"""A named kernel, from a built-in operator, a TVMScript file or an object."""

import contextlib
import dataclasses
import functools
import hashlib
import linecache
import os
import re
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tvm
from tvm import tirx

from loopcast.base.errors import InputError, TvmError, gist, tvm_errors
from loopcast.base.files import read_text
from loopcast.formats.modules import as_main
from loopcast.workloads.old_spelling import renames_in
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


def _size_text(size: Any) -> str:
    return str(size.value) if isinstance(size, tirx.IntImm) else "n"


def name_of(module: tvm.IRModule) -> str:
    """Makes up a name for a database's workload, from its main block and its shapes."""
    anchor = tvm.s_tir.analysis.find_anchor_sblock(module)
    operator = (
        re.sub(r"^T_|_n[chwd]+$|\d+$", "", str(anchor.name_hint)) if anchor else "elementwise"
    )
    parameters = (each for function in module.functions.values() for each in function.params)
    shapes = (getattr(each.ty, "shape", ()) for each in parameters)
    return f"{operator}:{'_'.join('x'.join(map(_size_text, shape)) for shape in shapes)}"


@contextlib.contextmanager
def _as_if_started(path: Path) -> Iterator[None]:
    """The script sees no arguments of ours, and may import its neighbours, each time anew."""
    arguments, search, loaded = sys.argv, [*sys.path], {*sys.modules}
    sys.argv, sys.path[:] = [str(path)], [str(path.parent), *search]
    try:
        yield
    finally:
        sys.argv, sys.path[:] = arguments, search
        for name in sys.modules.keys() - loaded:
            if (path.parent / f"{name}.py").is_file():
                del sys.modules[name]


def run_script(path: Path) -> dict[str, Any]:
    text = read_text(path)
    # TVMScript's decorators read their function's source again, through `inspect`.
    filename = str(path.resolve())
    script = types.ModuleType("loopcast_workload")
    script.__file__ = filename
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    sys.modules[script.__name__] = script
    try:
        # Standard output may be JSON.
        with _as_if_started(path.resolve()), contextlib.redirect_stdout(sys.stderr):
            exec(compile(text, filename, "exec", dont_inherit=True), vars(script))
    except (Exception, SystemExit) as error:
        cause = f"Cannot load {path}: {type(error).__name__}: {gist(error)}"
        raise InputError("\n".join([cause, *renames_in(text)])) from error
    finally:
        del sys.modules[script.__name__]
        linecache.cache.pop(filename, None)
    return vars(script)


def find_kernel(names: dict[str, Any], path: Path) -> Any:
    """Picks the kernel from the global `names` of the script at `path`."""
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
        with tvm_errors():
            function = define(spec)
    except (TvmError, InputError) as error:
        raise InputError(f"Cannot define {spec}: {gist(error)}") from error
    return Workload(str(spec), as_main(function, str(spec)))
