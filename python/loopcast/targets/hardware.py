"""The local CPU, and TVM targets."""

import contextlib
import functools
import json
import os
import platform
import re
from pathlib import Path
from typing import Any

import tvm
from tvm.target import Target

from loopcast.base.errors import DataError, InputError, data_errors, gist, unknown_name
from loopcast.base.native import library
from loopcast.targets.cross import architecture_of, is_cross
from loopcast.targets.host import cpu_quota, physical_cores
from loopcast.targets.x86 import masked_features

# A server does not tell how many it has.
_MOST_THREADS = 1024
_SHARED_LIMIT = "max_shared_memory_per_block"
_STATIC_SHARED_BYTES = 48 * 1024


def usable_cores() -> int:
    """Physical cores that this process may keep busy. Threads past a quota are stopped in turn."""
    return max(int(min(len(physical_cores()), cpu_quota())), 1)


@functools.cache
def describe_local() -> dict[str, Any]:
    """What a measurement records of the machine that it was taken on."""
    name = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    numbers = {str(key): int(value) for key, value in library.local_device().items()}
    del numbers["threads"]
    return {
        "name": name[1] if name else platform.machine(),
        "mcpu": str(tvm.target.codegen.llvm_get_system_cpu()),
        **dict(sorted(numbers.items())),
    }


def target_threads(target: Target) -> int:
    """0 for a GPU."""
    if "gpu" in target.keys:
        return 0
    return max(int(target.attrs.get("num-cores", 0)), 0) or usable_cores()


def target_settings(target: Any) -> dict[str, Any]:
    """Of a tag, a kind, JSON or a Target. A CUDA target that names no `arch` gets none."""
    given: Any = target
    if isinstance(target, str) and "{" not in target:
        name = target.strip().lower()
        given = {"kind": name} if name == "cuda" else name
    with contextlib.suppress(TypeError, ValueError):
        given = json.loads(given)
    # TVM would start CUDA to find one, and guess sm_50 if that fails.
    archless = isinstance(given, dict) and given.get("kind") == "cuda" and "arch" not in given
    try:
        with data_errors():
            settings = json.loads(str(Target({**given, "arch": "sm_80"} if archless else given)))
    except DataError as error:
        raise InputError(
            f"TVM refuses the target {target}. Leave it out for this CPU, or write it as cuda, "
            f"""nvidia/nvidia-a100 or '{{"kind": "llvm", "mcpu": "skylake"}}'. """
            f"TVM says: {gist(error)}"
        ) from error
    if settings["kind"] not in ("llvm", "cuda"):
        raise InputError(f"Only CPU (llvm) and CUDA targets are tuned, not '{settings['kind']}'.")
    if archless:
        del settings["arch"]
    if isinstance(given, str):  # TVM's tags give the limit of static shared memory.
        settings.pop(_SHARED_LIMIT, None)
    return settings


def cuda_target(settings: dict[str, Any]) -> Target:
    """With the limits that TVM's rules ask for, where the settings give none."""
    if not re.fullmatch(r"sm_[0-9]{2,3}[af]?", settings["arch"]):
        raise InputError(f"Only CUDA GPUs, such as sm_80, are tuned, not '{settings['arch']}'.")
    shared_bytes = int(library.block_shared_bytes(settings["arch"]))
    limits = {"max_threads_per_block": 1024, _SHARED_LIMIT: shared_bytes}
    # Libraries are linked here, so their host code is for this kind of machine.
    return Target(limits | {key: value for key, value in settings.items() if key != "host"})


def with_static_shared_memory(target: Target) -> Target:
    """For programs that declare their shared memory's size, which the compiler limits."""
    if int(target.attrs.get(_SHARED_LIMIT, 0)) <= _STATIC_SHARED_BYTES:
        return target
    return Target({**target.export(), _SHARED_LIMIT: _STATIC_SHARED_BYTES})


def cpu_target(
    target: Any = None, threads: int | None = None, remote: dict[str, Any] | None = None
) -> Target:
    """The target, with the CPU and the thread count filled in where it is silent.

    They are this machine's, or else the "mcpu" and "cores" of `remote`. Another architecture
    gets its baseline, and any number of threads.
    """
    settings = target_settings(target or "llvm")
    family = Target({"kind": "llvm"} | {k: v for k, v in settings.items() if k == "mtriple"})
    known = [*map(str, tvm.target.codegen.llvm_get_cpu_archlist(family))]
    if is_cross(family) and not (remote and remote["mcpu"] in known):
        remote = {"cores": usable_cores(), **(remote or {}), "mcpu": "generic"}
    if "mcpu" not in settings and "mattr" not in settings:
        settings["mcpu"] = (remote or describe_local())["mcpu"]
        if masked := not remote and masked_features(Target(settings)):
            settings["mattr"] = [f"-{name}" for name in masked]
    if settings.get("mcpu", "generic") not in [*known, "generic"]:
        raise unknown_name(f"mcpu for {architecture_of(family)}", settings["mcpu"], known)
    cores = remote["cores"] if remote else usable_cores()
    settings["num-cores"] = settings.get("num-cores", cores) if threads is None else threads
    available = _MOST_THREADS if remote else len(os.sched_getaffinity(0))
    if not 1 <= settings["num-cores"] <= available:
        raise InputError(f"Threads must be from 1 to {available}, not {settings['num-cores']}.")
    return Target(settings)


def baseline_cpu(target: Target, optimization: int) -> Target:
    """With none of the target's optional instructions, for which LLVM is also quicker."""
    triple = {"mtriple": target.attrs["mtriple"]} if "mtriple" in target.attrs else {}
    return Target({"kind": "llvm", **triple, "opt-level": optimization})
