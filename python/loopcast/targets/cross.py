"""CPUs of another architecture than this machine's, and the compiler that links for them."""

import platform
import shutil

from tvm.target import Target

from loopcast.base.errors import ToolchainError

_ALIASES = {"arm64": "aarch64", "amd64": "x86_64"}


def architecture_of(target: Target) -> str:
    """Of a library's host code."""
    name = str(target.attrs.get("mtriple") or platform.machine()).partition("-")[0]
    return _ALIASES.get(name, name)


def is_cross(target: Target) -> bool:
    return architecture_of(target) != platform.machine()


def compiler_for(target: Target) -> str | None:
    """None leaves the choice to TVM, which finds this machine's own."""
    if not is_cross(target):
        return None
    # Distributions leave a triple's vendor out of their compilers' names.
    triple = str(target.attrs["mtriple"])
    short = "-".join([architecture_of(target), *triple.split("-")[1:][-2:]])
    if found := shutil.which(f"{triple}-gcc") or shutil.which(f"{short}-gcc"):
        return found
    raise ToolchainError(f"A library for {triple} is linked by {short}-gcc. Put that on the PATH.")
