"""The optional instructions of x86 that LLVM may choose for a kernel."""

import re
from pathlib import Path
from typing import NamedTuple

import tvm
from tvm.target import Target

_CPUINFO = Path("/proc/cpuinfo")
_EAX, _EBX, _ECX, _EDX = range(4)
# The bits of XCR0 with which a system says that it saves these registers.
_YMM, _ZMM = 0x06, 0xE6


class Feature(NamedTuple):
    """Its name in /proc/cpuinfo, and where CPUID tells of it."""

    flag: str
    leaf: int
    subleaf: int
    register: int
    bit: int
    state: int = 0


# By LLVM's names.
FEATURES = {
    "sse3": Feature("pni", 1, 0, _ECX, 0),
    "ssse3": Feature("ssse3", 1, 0, _ECX, 9),
    "sse4.1": Feature("sse4_1", 1, 0, _ECX, 19),
    "sse4.2": Feature("sse4_2", 1, 0, _ECX, 20),
    "movbe": Feature("movbe", 1, 0, _ECX, 22),
    "popcnt": Feature("popcnt", 1, 0, _ECX, 23),
    "avx": Feature("avx", 1, 0, _ECX, 28, _YMM),
    "fma": Feature("fma", 1, 0, _ECX, 12, _YMM),
    "f16c": Feature("f16c", 1, 0, _ECX, 29, _YMM),
    "bmi": Feature("bmi1", 7, 0, _EBX, 3),
    "avx2": Feature("avx2", 7, 0, _EBX, 5, _YMM),
    "bmi2": Feature("bmi2", 7, 0, _EBX, 8),
    "avx512f": Feature("avx512f", 7, 0, _EBX, 16, _ZMM),
    "avx512dq": Feature("avx512dq", 7, 0, _EBX, 17, _ZMM),
    "avx512ifma": Feature("avx512ifma", 7, 0, _EBX, 21, _ZMM),
    "avx512cd": Feature("avx512cd", 7, 0, _EBX, 28, _ZMM),
    "avx512bw": Feature("avx512bw", 7, 0, _EBX, 30, _ZMM),
    "avx512vl": Feature("avx512vl", 7, 0, _EBX, 31, _ZMM),
    "avx512vbmi": Feature("avx512vbmi", 7, 0, _ECX, 1, _ZMM),
    "avx512vbmi2": Feature("avx512_vbmi2", 7, 0, _ECX, 6, _ZMM),
    "gfni": Feature("gfni", 7, 0, _ECX, 8),
    "avx512vnni": Feature("avx512_vnni", 7, 0, _ECX, 11, _ZMM),
    "avx512bitalg": Feature("avx512_bitalg", 7, 0, _ECX, 12, _ZMM),
    "avx512vpopcntdq": Feature("avx512_vpopcntdq", 7, 0, _ECX, 14, _ZMM),
    "avx512fp16": Feature("avx512_fp16", 7, 0, _EDX, 23, _ZMM),
    "avxvnni": Feature("avx_vnni", 7, 1, _EAX, 4, _YMM),
    "avx512bf16": Feature("avx512_bf16", 7, 1, _EAX, 5, _ZMM),
    "lzcnt": Feature("abm", 0x80000001, 0, _ECX, 5),
    "xop": Feature("xop", 0x80000001, 0, _ECX, 11, _YMM),
    "fma4": Feature("fma4", 0x80000001, 0, _ECX, 16, _YMM),
    "tbm": Feature("tbm", 0x80000001, 0, _ECX, 21),
}
# These gain a kernel nothing, and would tie its library to one maker's or one year's CPUs.
_NEVER_USED = ("sse4a", "avxifma", "avxneconvert", "avxvnniint8", "avxvnniint16")


def features_of(target: Target) -> list[str]:
    """Empty for another architecture."""
    if target.kind.name != "llvm":
        return []
    own = {*map(str, tvm.target.codegen.llvm_get_cpu_features(target))}
    return [name for name in FEATURES if name in own]


def masked_features(target: Target) -> list[str]:
    """Of the target's, those that this machine lacks. A hypervisor may hide some of a CPU's."""
    flags = re.search(r"^flags\s*:(.*)$", _CPUINFO.read_text(), re.MULTILINE)
    present = flags[1].split() if flags else []
    return [name for name in features_of(target) if present and FEATURES[name].flag not in present]


def as_compiled(target: Target) -> Target:
    """With none of the instructions that a library does not check for."""
    if target.kind.name != "llvm":
        return target
    own = {*map(str, tvm.target.codegen.llvm_get_cpu_features(target))}
    dropped = [f"-{name}" for name in _NEVER_USED if name in own]
    changes = {"mattr": [*target.attrs.get("mattr", []), *dropped]} if dropped else {}
    return Target({**target.export(), **changes})
