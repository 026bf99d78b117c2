"""The C library. Its functions are documented where they are exported, in src/tvm."""

from pathlib import Path
from typing import Any

import loopcast
from loopcast.base.errors import InputError, ToolchainError
from loopcast.base.versions import require_tvm


def library_path() -> Path:
    # An editable install spreads the package over two folders.
    for folder in loopcast.__path__:
        if (path := Path(folder) / "libloopcast_tvm.so").exists():
            return path
    raise ToolchainError("loopcast's C library is not built. Run: pip install .")


def _load() -> Any:
    require_tvm()
    import tvm  # Registers the types that the library looks up.
    import tvm_ffi

    for kind in (InputError, ToolchainError):  # They keep their types on the way through TVM.
        tvm_ffi.register_error(kind.__name__, kind)

    return tvm.runtime.load_module(str(library_path()))


library = _load()
