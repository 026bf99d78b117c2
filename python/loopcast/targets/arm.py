"""The optional instructions of aarch64 that LLVM may choose for a kernel."""

import tvm
from tvm.target import Target

from loopcast.targets.cross import architecture_of

# By LLVM's names: the entry of Linux's auxiliary vector that tells of each, and its bit.
HWCAPS = {
    "fullfp16": ("AT_HWCAP", 10),
    "rdm": ("AT_HWCAP", 12),
    "complxnum": ("AT_HWCAP", 14),
    "sha3": ("AT_HWCAP", 17),
    "dotprod": ("AT_HWCAP", 20),
    "sve": ("AT_HWCAP", 22),
    "fp16fml": ("AT_HWCAP", 23),
    "sve2": ("AT_HWCAP2", 1),
    "i8mm": ("AT_HWCAP2", 13),
    "bf16": ("AT_HWCAP2", 14),
}


def arm_features_of(target: Target) -> list[str]:
    """Empty for another architecture."""
    if target.kind.name != "llvm" or architecture_of(target) != "aarch64":
        return []
    own = {*map(str, tvm.target.codegen.llvm_get_cpu_features(target))}
    return [name for name in HWCAPS if name in own]
