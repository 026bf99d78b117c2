"""What makes a CPU library safe to call: any alignment, and an error on the wrong CPU."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx
from tvm.target import Target
from tvm.tirx.compilation_pipeline import register_tir_pipeline

from loopcast.lowering.rounding import with_fused_rounding
from loopcast.lowering.toolchain import c_compiler, link_shared
from loopcast.targets.arm import HWCAPS, arm_features_of
from loopcast.targets.x86 import FEATURES, features_of

# For `tirx.build`.
PIPELINE = "loopcast"
# A lone kernel's own name, which leaves `main` free for the function that first checks the CPU.
ENTRY = "kernel"
CPU_CHECK = "loopcast_require_cpu"
# All that a kernel calls. Reading the C++ library too would take most of the link's time.
C_LIBRARIES = ["-nodefaultlibs", "-lm", "-lc", "-lgcc"]

# It is compiled for its architecture's baseline, and so runs anywhere.
_SOURCE = """\
#include <stdint.h>
#include <string.h>
#ifdef __cplusplus
extern "C" {{
#endif
void TVMFFIErrorSetRaisedFromCStr(const char *kind, const char *message);
static char message[1024];
static void note_missing(const char *name) {{
  strcat(message, *message ? ", " : "This library must be tuned again here. This CPU lacks: ");
  strcat(message, name);
}}
#ifdef __aarch64__
#include <sys/auxv.h>
#endif
#ifdef __x86_64__
#include <cpuid.h>
static void require(const char *name, unsigned leaf, unsigned subleaf, int at, int bit,
                    unsigned state) {{
  unsigned told[4] = {{0}}, saved = 0;
  __get_cpuid(1, &told[0], &told[1], &told[2], &told[3]);
  if (told[2] & bit_OSXSAVE) __asm__("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  const int has_leaf = __get_cpuid_count(leaf, subleaf, &told[0], &told[1], &told[2], &told[3]);
  if (has_leaf && (told[at] >> bit & 1) && (saved & state) == state) return;
  note_missing(name);
}}
#endif
__attribute__((constructor)) static void find_missing(void) {{
{requirements}
}}
int __tvm_ffi_{check}(void *self, const void *arguments, int32_t count, void *result) {{
  if (*message) TVMFFIErrorSetRaisedFromCStr("RuntimeError", message);
  return *message ? -1 : 0;
}}
#if {is_kernel}
int __tvm_ffi_{entry}(void *self, const void *arguments, int32_t count, void *result);
int __tvm_ffi_main(void *self, const void *arguments, int32_t count, void *result) {{
  return (*message ? __tvm_ffi_{check} : __tvm_ffi_{entry})(self, arguments, count, result);
}}
#endif
#ifdef __cplusplus
}}
#endif
"""


def write_cpu_check(target: Target, folder: Path, is_kernel: bool) -> Path:
    """C source of the function CPU_CHECK, and for a kernel of a `main` that starts with it."""
    calls = [
        f'  require("{name}", {", ".join(map(str, FEATURES[name][1:]))});'
        for name in features_of(target)
    ]
    calls += [
        f'  if (!(getauxval({HWCAPS[name][0]}) >> {HWCAPS[name][1]} & 1)) note_missing("{name}");'
        for name in arm_features_of(target)
    ]
    names = {"check": CPU_CHECK, "entry": ENTRY, "is_kernel": int(is_kernel)}
    (path := folder / "cpu_check.c").write_text(
        _SOURCE.format(requirements="\n".join(calls), **names)
    )
    return path


def link_guarded(objects: Sequence[Path], target: Target, folder: Path) -> Path:
    """A lone kernel's library as it is published."""
    source = write_cpu_check(target, folder, is_kernel=True)
    parts = [str(source), *map(str, objects), *C_LIBRARIES]
    link_shared(str(folder / "module.so"), parts, [], c_compiler(target))
    return folder / "module.so"


def _promising_nothing(mark: Any) -> Any:
    if mark.attr_key != "storage_alignment":
        return mark
    return tirx.AttrStmt(mark.node, mark.attr_key, tirx.const(1, "int32"), mark.body)


@tirx.transform.prim_func_pass(opt_level=0)
def _with_natural_alignment(function: tirx.PrimFunc, *_: Any) -> tirx.PrimFunc:
    """TVM tells LLVM that each argument starts at a multiple of 64 bytes, and never checks that."""
    return tvm_ffi.structural_map(function, (tirx.AttrStmt, _promising_nothing))


def _pipeline() -> tuple[Any, Any, Any]:
    lowering, for_host, for_device = tirx.get_tir_pipeline("default")
    return (
        lowering,
        lambda: tvm.transform.Sequential(
            [_with_natural_alignment, with_fused_rounding, for_host()]
        ),
        for_device,
    )


register_tir_pipeline(PIPELINE, _pipeline)
