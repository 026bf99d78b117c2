"""The C source that tells src/pieces of a library's kernels, views and ranges."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tvm
from tvm import tirx
from tvm.target import Target

from loopcast.base.native import library_path
from loopcast.lowering.pieces import Operand
from loopcast.lowering.safety import ENTRY
from loopcast.lowering.toolchain import c_compiler, run_tool
from loopcast.workloads.sizes import Size, bounds_of, named_range

SIZE_CHECK = "loopcast_require_sizes"

_START = """
#define RAISE TVMFFIErrorSetRaisedFromCStr
lc_raise_function RAISE;
// TVM fills these in as it loads the library.
#define SERVED __attribute__((weak, visibility("default")))
SERVED lc_task_launcher *__TVMBackendParallelLaunch = 0;
SERVED lc_workspace_allocator *__TVMBackendAllocWorkspace = 0;
SERVED lc_workspace_releaser *__TVMBackendFreeWorkspace = 0;
#define FUNCTION(name)                                        \\
  __attribute__((visibility("default"))) int __tvm_ffi_##name( \\
      void *self, const lc_packed_value *arguments, int32_t count, lc_packed_value *result)
"""
_OPTIONS = ["-c", "-x", "c", "-std=c11", "-O2", "-ftree-vectorize", "-fPIC", "-fvisibility=hidden"]


class Ladder(NamedTuple):
    """An axis's sizes that have programs, and the seconds of each."""

    sizes: tuple[int, ...]
    costs: tuple[float, ...]
    is_summed: bool


def _braced(value: object) -> str:
    if isinstance(value, list | tuple):
        return "{" + ", ".join(map(_braced, value)) + "}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def c_text(text: str) -> str:
    """Names come from users' files, so no character is left to mean anything to C."""
    return '"' + "".join(f"\\{byte:03o}" for byte in text.encode(errors="replace")) + '"'


def kernel_table(
    symbol: str,
    ladders: Sequence[Ladder],
    operands: Sequence[Operand],
    programs: Sequence[str],
    threads: int,
) -> str:
    """Defines the function `symbol`, which runs the `programs` on pieces."""
    axes = [(len(each.sizes), *each) for each in ladders]
    described = [
        (
            each.argument,
            each.is_result,
            bool(each.free_strides),
            len(each.axes) if each.is_result or any(each.axes) else 0,
            [*each.axes] or [0],
        )
        for each in operands
    ]
    launcher = "&__TVMBackendParallelLaunch" if threads > 1 else 0
    services = launcher, "RAISE", "&__TVMBackendAllocWorkspace", "&__TVMBackendFreeWorkspace"
    fields = len(axes), axes, len(described), described, "programs", *services
    symbols = [f"__tvm_ffi_{each}" for each in programs]
    return "\n".join(
        [
            *(f"FUNCTION({each});" for each in programs),
            f"FUNCTION({symbol}) {{",
            f"  static lc_packed_function *const programs[] = {_braced(symbols)};",
            f"  static const lc_pieces pieces = {_braced(fields)};",
            "  return lc_run_pieces(&pieces, arguments, count);",
            "}",
        ]
    )


def view_table(symbol: str, kernel: str, views: Sequence[Sequence[object]]) -> str:
    """Defines the function `symbol`, which runs the kernel on `views`: the fields of lc_view."""
    return "\n".join(
        [
            f"FUNCTION({kernel});",
            f"FUNCTION({symbol}) {{",
            f"  static const lc_view views[] = {_braced(views)};",
            f"  return lc_run_on_views(__tvm_ffi_{kernel}, views, {len(views)}, arguments, count);",
            "}",
        ]
    )


def size_check(shapes: Mapping[str, Sequence[Any]]) -> str | None:
    """Defines SIZE_CHECK, for all the arguments in their order. None if no size is in a range."""
    ranges = [
        (
            place,
            axis,
            *bounds_of(size),
            c_text(f"Axis {axis} of '{name}' must be within {bounds_of(size)}"),
        )
        for place, (name, shape) in enumerate(shapes.items())
        for axis, size in enumerate(shape)
        if isinstance(size, Size)
    ]
    lines = [
        f"FUNCTION({SIZE_CHECK}) {{",
        f"  static const lc_size_range ranges[] = {_braced(ranges)};",
        f"  return lc_require_sizes(ranges, {len(ranges)}, arguments, count, RAISE);",
        "}",
    ]
    return "\n".join(lines) if ranges else None


def _agreements(function: tirx.PrimFunc, fixed: Mapping[str, int]) -> Iterator[str]:
    """C that raises an error and is true if a size differs among the arguments that give it.

    The programs cannot tell, as they see no scalar, and only pieces of the tensors.
    """
    first: dict[Any, tuple[object, object]] = {}  # A size in C, and in words.
    for place, each in enumerate(function.params):
        if isinstance(each.ty, tvm.ir.PrimType) and each.name in fixed:
            first[each] = fixed[each.name], fixed[each.name]
        for axis, size in enumerate(getattr(each.ty, "shape", ())):
            own = f"lc_size_of(&arguments[{place}], {axis})", f"axis {axis} of '{each.name}'"
            if isinstance(size, tvm.ir.Var) and first.setdefault(size, own) != own:
                message = c_text(f"The size of {own[1]} must equal that of {first[size][1]}.")
                yield f'({own[0]} != {first[size][0]} && (RAISE("ValueError", {message}), 1))'
    for place, each in enumerate(function.params):
        if each in first:
            name = (named_range(str(each.name)) or [each.name])[0]
            message = c_text(f"'{name}' must equal {first[each][1]}.")
            yield f"lc_require_parameter(&arguments[{place}], {first[each][0]}, {message}, RAISE)"


def kernel_entry(symbol: str, function: tirx.PrimFunc, fixed: Mapping[str, int]) -> str:
    """Defines a lone kernel's entry, which checks the sizes and then calls `symbol`.

    `fixed` has the sizes that `function` is specialized for.
    """
    count = len(function.params)
    checks = [f"__tvm_ffi_{SIZE_CHECK}(self, arguments, count, result)"]
    checks += _agreements(function, fixed)
    lines = [
        f"FUNCTION({symbol});",
        f"FUNCTION({ENTRY}) {{",
        f"  if (count != {count}) {{",
        f'    RAISE("TypeError", "The kernel takes {count} arguments.");',
        "    return -1;",
        "  }",
        f"  if ({' || '.join(checks)}) return -1;",
        f"  return __tvm_ffi_{symbol}(self, arguments, count, result);",
        "}",
    ]
    return "\n".join(lines)


def compile_tables(definitions: Sequence[str], target: Target, folder: Path) -> Path:
    """An object with these, and all that they call."""
    home = library_path().resolve().with_name("pieces_source")
    includes = [f'#include "pieces/{each.name}"' for each in sorted(home.glob("pieces/*.c"))]
    (source := folder / "pieces.c").write_text("\n".join([*includes, _START, *definitions, ""]))
    run_tool(c_compiler(target), *_OPTIONS, f"-I{home}", source.name, folder=folder)
    return folder / "pieces.o"
