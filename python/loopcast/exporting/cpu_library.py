"""Builds a CPU export's files. src/runtime/runtime.h says what is in them."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import tvm
from tvm.target import Target

from loopcast.base.native import library
from loopcast.exporting.header import c_type, declaration, header
from loopcast.exporting.interface import Interface
from loopcast.loading.arguments import Argument
from loopcast.lowering.piece_tables import c_text
from loopcast.lowering.runtime import LIBRARIES, compile_unit, runtime_includes
from loopcast.lowering.safety import CPU_CHECK, write_cpu_check
from loopcast.lowering.toolchain import c_compiler, run_tool
from loopcast.measure.arguments import address_of
from loopcast.measure.standalone import Needs
from loopcast.targets.cross import architecture_of

_FUNCTIONS = """\
// Each needs only its type's alignment. What is written may not overlap anything else.
//
// Gives 0, or a status above; the outputs are then undefined. Any number of threads may call it at
// once, each with its own workspace.
{run}

// A workspace may have any alignment and any contents. It keeps nothing from call to call.
size_t {name}_workspace_bytes(void);

// For the calls that start from now on, in all threads. 0 stands for the default: {threads}, as it
// was tuned, or as many CPUs as the process may use if that is fewer. With more than were tuned,
// each call takes the threads' own memory from the heap.
int {name}_set_threads(int threads);
"""
# The names that the caller sees are given as labels, so that none can clash with the runtime's.
_ENTRIES = """\
#define PUBLIC(declaration, name) declaration __asm__("{name}_" #name); declaration
PUBLIC(size_t lc_public_workspace_bytes(void), workspace_bytes) {{
  return lc_workspace_bytes(&kExport.plan);
}}
PUBLIC(int lc_public_set_threads(int threads), set_threads) {{
  return lc_export_set_threads(threads);
}}
PUBLIC(const char *lc_public_message(int status), error_message) {{
  return lc_export_message(status);
}}
PUBLIC(int lc_public_run({parameters}), run) {{
  const int64_t sizes[] = {sizes};
  if (lc_export_check_sizes(&kExport, sizes)) return LC_RUN_WRONG_ARGUMENT;
  lc_dl_tensor tensors[] = {tensors};
  const lc_packed_value values[] = {values};
  return lc_export_run(&kExport, values, workspace);
}}"""


def _braced(items: Sequence[object]) -> str:
    """With one more, as C has no empty arrays."""
    return "{" + "".join(f"{each}, " for each in items) + "0}"


def embedded(path: Path) -> str:
    """Assembly that includes the library. A ValueError says why it cannot."""
    data = np.memmap(path, "uint8", "r") if path.stat().st_size else np.empty(0, "uint8")
    return str(library.embed_library(address_of(data), data.size, os.fspath(path.absolute())))


def _packed(interface: Interface, place: int) -> str:
    each = interface.operands[place]
    if each.shape is not None:
        return f"lc_packed_pointer(LC_DL_TENSOR_POINTER, &tensors[{place}])"
    if interface.is_size(each):
        return f"lc_packed_integer(sizes[{[*interface.sizes].index(each.name)}])"
    if "float" in str(each.dtype):
        return f"{{.type_index = LC_REAL, .real = p{place}}}"
    kind = "LC_BOOLEAN" if each.dtype == "bool" else "LC_INTEGER"
    return f"{{.type_index = {kind}, .integer = p{place}}}"


def _tensor(interface: Interface, place: int) -> str:
    each = interface.operands[place]
    if each.shape is None:
        return "{0}"
    sizes = {name: f"sizes[{number}]" for number, name in enumerate(interface.sizes)}
    shape = _braced([formula.in_c(sizes) for formula in interface.formulas(each)])
    kind = tvm.DataType(each.dtype)
    described = f"{len(each.shape)}, {kind.type_code}, {kind.bits}, 1, (const int64_t[]){shape}"
    return f"{{(void *)p{place}, LC_DL_CPU, 0, {described}}}"


def _description(interface: Interface, needs: Needs, threads: int) -> Iterator[str]:
    sizes = [f"{{{c_text(name)}, {low}, {high}}}" for name, (low, high) in interface.sizes.items()]
    named = [f"{{{c_text(e.name)}, {int(e.use != 'input')}}}" for e in interface.operands]
    is_old = interface.is_of_first_release
    check = f"__tvm_ffi_{CPU_CHECK}" if is_old else "NULL"
    yield f"static const lc_export_size kSizes[] = {_braced(sizes)};"
    yield f"static const lc_export_argument kArguments[] = {_braced(named)};"
    yield 'extern const lc_image lc_embedded_image __attribute__((visibility("hidden")));'
    yield "static const lc_export kExport = {"
    yield f"""  &lc_embedded_image, {'"main"' if interface.is_kernel else "NULL"},"""
    yield f"  {{{needs.values}, {needs.scratch}, {needs.task}, {threads}}},"
    yield f"  kSizes, {len(sizes)}, kArguments, {len(named)}, {len(interface.results)},"
    yield f"  (lc_packed_function *){check}, {int(is_old)}}};"


def _entries(name: str, interface: Interface) -> str:
    places, sizes = range(len(interface.operands)), [f"s{n}" for n in range(len(interface.sizes))]
    parameters = [f"{c_type(interface.operands[place])}p{place}" for place in interface.order]
    return _ENTRIES.format(
        name=name,
        parameters=", ".join([*parameters, *(f"int64_t {s}" for s in sizes), "void *workspace"]),
        sizes=_braced(sizes),
        tensors=_braced([_tensor(interface, place) for place in places]),
        values=_braced([_packed(interface, place) for place in places]),
    )


def _cpu_check(target: Target, folder: Path) -> list[str]:
    """Declaring it first keeps its name within the unit."""
    return [
        f"static int __tvm_ffi_{CPU_CHECK}(void *, const void *, int32_t, void *);",
        f'#include "{write_cpu_check(target, folder, is_kernel=False).name}"',
    ]


def build_library(
    name: str, interface: Interface, needs: Needs, assembly: str, target: Target, folder: Path
) -> list[Path]:
    """The header, and the static and the shared library."""
    threads, compiler = int(target.attrs["num-cores"]), c_compiler(target)
    cpu = f"{architecture_of(target)} ({target.attrs.get('mcpu', 'generic')})"
    about = f"It is for Linux on {cpu}. Link with -l{name} -lm -lpthread."
    functions = _FUNCTIONS.format(name=name, run=declaration(name, interface), threads=threads)
    files = [folder / f"{name}.h", folder / f"lib{name}.a", folder / f"lib{name}.so"]
    files[0].write_text(header(name, interface, about, functions))
    (folder / "image.s").write_text(assembly)
    lines = [
        '__asm__(".include \\"image.s\\"");',
        "#define LC_RUNTIME static __attribute__((used))",  # The assembly refers to some.
        *runtime_includes(),
        *(_cpu_check(target, folder) if interface.is_of_first_release else ()),
        *_description(interface, needs, threads),
        _entries(name, interface),
    ]
    unit = compile_unit(lines, folder / f"{name}_export.c", target, optimization=2)
    archiver = run_tool(compiler, "-print-prog-name=ar", folder=folder)
    run_tool(archiver, "rcsD", files[1].name, unit.name, folder=folder)
    options = [f"-Wl,-soname,{files[2].name}", "-Wl,--no-undefined", "-Wl,--build-id=none"]
    run_tool(compiler, "-shared", unit, "-o", files[2], *options, *LIBRARIES, folder=folder)
    return files


def _passed(operand: Argument, number: int) -> str:
    is_real = "float" in str(operand.dtype)
    member = "pointer" if operand.shape is not None else "real" if is_real else "integer"
    return f"values[{number}].{member}"


def build_callers(name: str, interface: Interface, files: list[Path], target: Target) -> list[Path]:
    """src/runtime/programs/check_export.c, linked with each of the two libraries."""
    folder, count = files[0].parent, len(interface.order)
    passed = [_passed(interface.operands[p], n) for n, p in enumerate(interface.order)]
    passed += [f"values[{count + n}].integer" for n in range(len(interface.sizes))]
    lines = [
        f'#include "{files[0].name}"',
        *(f'#include "runtime/programs/{each}.c"' for each in ("values_file", "check_export")),
        "int lc_checked_run(const lc_packed_value *values, void *workspace) {",
        f"  return {name}_run({', '.join([*passed, 'workspace'])});",
        "}",
        f"size_t lc_checked_workspace_bytes(void) {{ return {name}_workspace_bytes(); }}",
        f"const char *lc_checked_message(int status) {{ return {name}_error_message(status); }}",
    ]
    unit, programs = compile_unit(lines, folder / "caller.c", target), []
    for each in files[1:]:
        programs.append(folder / f"caller{each.suffix}.out")
        options = ["-Wl,-rpath,$ORIGIN", "-Wl,--disable-new-dtags", "-Wl,--build-id=none"]
        options += ["-o", programs[-1].name, *LIBRARIES]
        run_tool(c_compiler(target), unit, each, *options, folder=folder)
    return programs
