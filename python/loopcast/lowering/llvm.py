"""Compiling with LLVM, whose optimizer now and then breaks valid code."""

from collections.abc import Callable
from typing import Any

from tvm.target import Target

from loopcast.targets.x86 import as_compiled

_BROKEN = "LLVM module verification failed"


def compiled_by(build: Callable[[Target], Any], target: Target) -> Any:
    """What `build` gives at the highest level of optimization at which LLVM leaves valid code."""
    target = as_compiled(target)
    for level in (1, 0) if target.kind.name == "llvm" else ():
        try:
            return build(target)
        except RuntimeError as error:
            if _BROKEN not in str(error):
                raise
        target = Target({**target.export(), "opt-level": level})
    return build(target)
