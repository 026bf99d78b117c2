"""CUDA libraries that hold compiled code.

Left to itself, TVM compiles with fast math, and with no driver it leaves that to whoever loads the
library. So it is made to give source alone, which is compiled here and put in the source's place.
"""

import contextlib
import functools
import importlib.util
import itertools
import os
import struct
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tvm
from tvm.target import Target

from loopcast.base.errors import ToolchainError
from loopcast.base.native import library
from loopcast.formats.modules import nodes_of
from loopcast.lowering.tensors import including, view_of

_SOURCE_ONLY = "TVM_COMPILE_FORCE_FALLBACK"
_setting_environment = threading.RLock()
_FIRST_WITH_ASYNC_COPIES = 80


@functools.cache
def _packaged_toolkit() -> str:
    """Where the `cuda` extra puts NVRTC and its headers, if it is installed."""
    spec = importlib.util.find_spec("nvidia")
    folders = [Path(each, "cu13") for each in (spec and spec.submodule_search_locations) or ()]
    return next((str(each) for each in folders if (each / "include/crt/mma.h").exists()), "")


def compiler_version() -> str:
    try:
        return f"NVRTC {library.cuda_compiler_version(_packaged_toolkit())}"
    except ValueError as error:
        raise ToolchainError(
            f"There is no CUDA compiler: {error}. Run: pip install 'loopcast[cuda]', or set "
            "CUDA_HOME to a CUDA toolkit."
        ) from None


def require_compiler(target: Target | None) -> None:
    """For the target's GPU; or with None, for any."""
    compiler_version()
    try:
        if target is not None:
            library.require_cuda_arch(_packaged_toolkit(), str(target.arch))
    except ValueError as error:
        raise ToolchainError(
            f"There is no CUDA compiler for this GPU: {error}. Set CUDA_HOME to a toolkit of "
            "CUDA 12 or 13 that knows it."
        ) from None


def missing_compiler(target: Target | None = None) -> str | None:
    """Why CUDA source cannot be compiled here; None if it can."""
    try:
        require_compiler(target)
    except ToolchainError as error:
        return str(error)
    return None


def arch_for(source: str, target: Target) -> str:
    return "sm_90a" if "wgmma.mma_async" in source else str(target.arch)


def compile_source(source: str, arch: str) -> tuple[bytes, str]:
    """An image for the driver (src/cuda/image.h), and ptxas's report on each kernel."""
    image, log = library.compile_cuda(_packaged_toolkit(), source, arch)
    return bytes(image), str(log)


def _copies_asynchronously(module: tvm.IRModule, target: Target) -> bool:
    """TVM's rules mark pipelines too, but their cp.async is misaligned, or fails to build."""
    functions = [each for each in module.functions.values() if isinstance(each, tvm.tirx.PrimFunc)]
    blocks = [block for each in functions for block in nodes_of(each, tvm.s_tir.SBlock)]
    is_stock = any("meta_schedule.tiling_structure" in each.annotations for each in blocks)
    number = int(str(target.arch).removeprefix("sm_").rstrip("af"))
    return number >= _FIRST_WITH_ASYNC_COPIES and not is_stock


@contextlib.contextmanager
def building_for(module: tvm.IRModule, target: Target, **config: Any) -> Iterator[None]:
    """Around a build by TVM. `config` is for its passes."""
    with contextlib.ExitStack() as stack:
        if target.kind.name == "cuda":
            config["tirx.use_async_copy"] = _copies_asynchronously(module, target)
            stack.enter_context(_setting_environment)
            if _SOURCE_ONLY not in os.environ:
                os.environ[_SOURCE_ONLY] = "1"
                stack.callback(os.environ.pop, _SOURCE_ONLY)
        with target, tvm.transform.PassContext(config=config):
            yield


def _counted(data: bytes) -> bytes:
    return struct.pack("<Q", len(data)) + data


class _Imports:
    """A module's tree of imports, as TVM serializes it: each one's children, kind and bytes."""

    def __init__(self, module: tvm.runtime.Module) -> None:
        packed = tvm.get_global_func("runtime.ModulePackImportsToTensor")(module)
        self._rest = view_of(packed).view("uint8").data[8:]
        starts, children = self._take(8).cast("Q"), self._take(8).cast("Q")
        self.children = [[*children[a:b]] for a, b in itertools.pairwise(starts)]
        self.modules: list[tuple[bytes, Any]] = []
        for _ in self.children:
            kind = bytes(self._take(1))
            self.modules.append((kind, None if kind == b"_lib" else self._take(1)))

    def _take(self, item_bytes: int) -> memoryview:
        end = 8 + item_bytes * struct.unpack_from("<Q", self._rest)[0]
        taken, self._rest = self._rest[8:end], self._rest[end:]
        return taken

    def add_device_module(self, data: bytes) -> None:
        host = [kind for kind, _ in self.modules].index(b"_lib")
        self.children[host].append(len(self.modules))
        self.children.append([])
        self.modules.append((b"cuda", data))

    def write(self, path: Path) -> None:
        starts = [0, *itertools.accumulate(map(len, self.children))]
        tree = [starts, [*itertools.chain(*self.children)]]
        parts: list[Any] = [struct.pack(f"<{len(row) + 1}Q", len(row), *row) for row in tree]
        for kind, data in self.modules:
            parts.append(_counted(kind))
            parts += [] if data is None else [struct.pack("<Q", len(data)), data]
        with path.open("wb") as file:
            file.writelines([struct.pack("<Q", sum(map(len, parts))), *parts])


def _device_sources(module: tvm.runtime.Module) -> list[str]:
    own = [module.inspect_source("cuda")] if module.kind == "cuda" else []
    return own + [source for each in module.imports for source in _device_sources(each)]


class DeviceCode:
    """The kernels of a module that was built in `building_for`. With no compiler they stay source.

    `modules` has each device module's bytes, which can go into another library too.
    """

    def __init__(self, built: tvm.runtime.Module, target: Target, compiles: bool = True) -> None:
        self._imports, sources = _Imports(built), _device_sources(built)
        self.source, self.log, self.modules = "".join(sources), "", []
        for place, (kind, serialized) in enumerate(self._imports.modules):
            if kind != b"cuda":
                continue
            data = bytes(serialized)  # Its format, its kernels' signatures, and its code.
            if compiles and not missing_compiler(target):
                source = next(each for each in sources if data.endswith(_counted(each.encode())))
                image, log = compile_source(source, arch_for(source, target))
                kernels = data.removeprefix(_counted(kind)).removesuffix(_counted(source.encode()))
                data, self.log = _counted(b"cubin") + kernels + _counted(image), self.log + log
            self._imports.modules[place] = kind, data
            self.modules.append(data)

    def write_source(self, folder: Path, others: Sequence[bytes] = ()) -> Path:
        """For the compiler that links the library. `others` are more device modules."""
        for each in others:
            self._imports.add_device_module(each)
        self._imports.write(folder / "imports.bin")
        lines = including("__tvm_ffi__library_bin", folder / "imports.bin", 8)
        (folder / "imports.s").write_text("\n".join([*lines, ""]))
        return folder / "imports.s"
