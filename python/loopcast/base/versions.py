"""The TVM pair that loopcast runs on."""

from importlib import metadata

from loopcast.base.errors import ToolchainError

VERSION = "0.1.0"

# TVM accepts any newer tvm-ffi and then segfaults, and tvm-ffi's own version call does not give
# the package's version. So the pair is checked from package metadata, before either is imported.
PINNED = {"apache-tvm": "0.27.0.post1", "apache-tvm-ffi": "0.1.14.post1"}


def _installed(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def require_tvm() -> None:
    """Raises, with the command that mends it, unless the pinned pair is installed."""
    faults = [
        f"{package} {found} is installed" if found else f"{package} is not installed"
        for package, wanted in PINNED.items()
        if (found := _installed(package)) != wanted
    ]
    if faults:
        pins = " ".join(f"{package}=={wanted}" for package, wanted in PINNED.items())
        raise ToolchainError(
            f"loopcast needs one exact pair of TVM packages, but {' and '.join(faults)}. "
            f"Run: pip install {pins}"
        )
