"""Writes an export for CUDA: src/runtime/cuda/launcher.c, and the tables that it follows."""

import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from tvm.target import Target

from loopcast.exporting.header import MARK, c_type, declaration, header
from loopcast.exporting.interface import Interface
from loopcast.lowering.piece_tables import c_text
from loopcast.lowering.runtime import runtime_source
from loopcast.measure.export_jobs import ALIGNMENT
from loopcast.measure.worker import Job

STREAM = ["struct CUstream_st *stream"]

_FUNCTIONS = """\
// All are in the GPU's memory, and aligned to 16 bytes. What is written may overlap nothing else.
//
// Queues the work on the stream, which is a cudaStream_t or a CUstream, and gives 0 or a status
// above. It uses the calling thread's context. The first call in each loads the kernels and the
// weights, and waits for that; later ones may be captured in a graph. Calls that may run at once
// each need their own workspace.
{run}

// Of the GPU's memory, with any alignment and any contents. If it is 0, a null pointer will do.
size_t {name}_workspace_bytes(void);
"""
_WEIGHTS = """\
// The assembler looks for this file where it runs, and in the folders of -I.
#ifndef __CUDA_ARCH__
__asm__(".pushsection .rodata\\n{name}_weights:\\n.incbin \\"{name}.weights\\"\\n.popsection");
#endif
extern const char kWeightData[] __asm__("{name}_weights") __attribute__((visibility("hidden")));
"""
_ENTRIES = """\
size_t {name}_workspace_bytes(void) {{
  return kExport.workspace_bytes;
}}

const char *{name}_error_message(int status) {{
  return lc_gpu_message(status);
}}

int {name}_run({parameters}) {{
  const uint64_t tensors[] = {{{tensors}}};
  return lc_gpu_run(&kExport, tensors, (uintptr_t)workspace, stream);
}}
"""
_LINE_BYTES = 120


def _literal(data: bytes) -> Iterator[str]:
    """The PTX in it stays readable."""
    for line in re.findall(rb"[^\n]{1,%d}\n?|\n" % _LINE_BYTES, data):
        text = re.sub(rb'[^ -~]|["\\?]', lambda match: b"\\%03o" % match[0][0], line).decode()
        yield '    "' + text.replace("\\012", "\\n").replace("\\011", "\\t") + '"'


def _table(kind: str, name: str, rows: Iterable[object], last: str) -> Iterator[str]:
    """With a `last` that is never read, as C has no empty arrays."""
    yield f"static const {kind} {name}[] = {{"
    yield from (f"    {each}," for each in rows)
    yield f"    {last}}};"


def _braced(*items: object) -> str:
    return "{" + ", ".join(map(str, items)) + "}"


def _tables(plan: Job, interface: Interface, images: list[bytes], weights: int) -> Iterator[str]:
    """An operand's base is turned from a place among the operands to one among the parameters."""
    steps, order = plan["steps"], interface.order
    names = [*dict.fromkeys(each["kernel"] for each in steps if each["kernel"])]
    homes = [next(n for n, e in enumerate(images) if f".entry {k}(".encode() in e) for k in names]
    used, shared = sorted({*homes}), dict.fromkeys(names, 0)
    for each in (each for each in steps if each["kernel"]):
        shared[each["kernel"]] = max(shared[each["kernel"]], each["sizes"][6])
    for number in used:
        yield f"static const char kImage{number}[] __attribute__((aligned(16))) ="
        yield "\n".join(_literal(images[number])) + ";"
    yield from _table("char *const", "kImages", (f"kImage{number}" for number in used), "NULL")
    kernels = (
        _braced(used.index(home), f'"{name}"', shared[name])
        for name, home in zip(names, homes, strict=True)
    )
    yield from _table("lc_gpu_kernel", "kKernels", kernels, "{0, NULL, 0}")
    launches = (
        _braced(
            names.index(each["kernel"]) if each["kernel"] else "kCopy",
            *(_braced(*each["sizes"][start : start + 3]) for start in (0, 3)),
            each["sizes"][6],
            len(each["operands"]),
        )
        for each in steps
    )
    yield from _table("lc_gpu_step", "kSteps", launches, "{0, {0}, {0}, 0, 0}")
    operands = (
        ", ".join(
            _braced(base if base < 0 else order.index(base), f"{value % 2**64}u")
            for base, value in each["operands"]
        )
        for each in steps
        if each["operands"]
    )
    yield from _table("lc_gpu_operand", "kOperands", operands, "{0, 0}")
    tensors = (
        _braced(
            c_text(f"'{each.name}'"),
            math.prod(interface.shape_at(each, {})) * np.dtype(each.dtype).itemsize,
            int(each.use != "input"),
        )
        for each in map(interface.operands.__getitem__, order)
    )
    yield from _table("lc_gpu_tensor", "kTensors", tensors, "{NULL, 0, 0}")
    counts = "kImages", len(used), "kKernels", len(names), "kSteps", len(steps), "kOperands"
    rest = "kTensors", len(order), "kWeightData" if weights else "NULL", weights
    yield f"static const lc_gpu_export kExport = {_braced(*counts, *rest, workspace_bytes(plan))};"


def workspace_bytes(plan: Job) -> int:
    return plan["workspace_bytes"] and plan["workspace_bytes"] + ALIGNMENT


def write_source(
    name: str, interface: Interface, plan: Job, target: Target, folder: Path
) -> list[Path]:
    """The header, the source, and any weights. `folder` has the files that came with the plan."""
    files, weights = (
        [folder / f"{name}.h", folder / f"{name}.cu"],
        (folder / "weights").stat().st_size,
    )
    about = f"It is for {target.arch} and later. Compile {name}.cu, and link with -lcuda -lpthread."
    about += "".join(f" {key} is {value}." for key, value in interface.values.items())
    functions = _FUNCTIONS.format(name=name, run=declaration(name, interface, STREAM))
    files[0].write_text(header(name, interface, about, functions, "struct CUstream_st;\n\n"))
    images = [(folder / f"image-{number}").read_bytes() for number in range(plan["images"])]
    parameters = [f"{c_type(interface.operands[place])}p{place}" for place in interface.order]
    entries = _ENTRIES.format(
        name=name,
        parameters=", ".join([*parameters, "void *workspace", *STREAM]),
        tensors=", ".join([*(f"(uintptr_t)p{place}" for place in interface.order), "0"]),
    )
    parts = [
        f'{MARK}. Its kernels are compiled already.\n#include "{name}.h"\n',
        "#define LC_LAUNCHER static\n",
        runtime_source("cuda/launcher.c"),
        *[_WEIGHTS.format(name=name)] * bool(weights),
        *_tables(plan, interface, images, weights),
        "",
        entries,
    ]
    files[1].write_text("\n".join(parts))
    return files + ([(folder / "weights").replace(folder / f"{name}.weights")] if weights else [])
