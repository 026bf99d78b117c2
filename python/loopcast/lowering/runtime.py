"""Compiles src/runtime, which runs a tuned library without TVM."""

from pathlib import Path

from tvm.target import Target

from loopcast.base.native import library_path
from loopcast.lowering.toolchain import c_compiler, run_tool

# TVM's compiler is one for C++, which would add that language's library.
LIBRARIES = ["-nodefaultlibs", "-lm", "-lpthread", "-lc", "-lgcc"]
_OPTIONS = ["-std=c11", "-D_GNU_SOURCE", "-fPIC", "-fwrapv", "-w"]


def _home() -> Path:
    return library_path().resolve().with_name("runtime_source")


def runtime_includes() -> list[str]:
    """Lines of C that bring all of it into one unit."""
    return [f'#include "runtime/{each.name}"' for each in sorted(_home().glob("runtime/*.c"))]


def runtime_source(name: str) -> str:
    return (_home() / "runtime" / name).read_text()


def compile_unit(lines: list[str], path: Path, target: Target, optimization: int = 0) -> Path:
    """An object, beside the source that is written to `path`."""
    path.write_text("\n".join([*lines, ""]))
    options = [*_OPTIONS, f"-O{optimization}", f"-I{_home()}", "-c", "-x", "c", path.name]
    run_tool(c_compiler(target), *options, folder=path.parent)
    return path.with_suffix(".o")
