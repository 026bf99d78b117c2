"""The local CPU, and TVM targets for it."""

import functools
import json
import os
import platform
import re
from pathlib import Path
from typing import Any

import tvm
from tvm.target import Target

from loopcast.errors import InputError, gist, unknown_name
from loopcast.native import library


def usable_cores() -> int:
    """Physical cores that this process may run on."""
    cores = set()
    for cpu in os.sched_getaffinity(0):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.add(siblings.read_text() if siblings.exists() else str(cpu))
    return len(cores)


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
    return max(int(target.attrs.get("num-cores", 0)), 0) or usable_cores()


def cpu_target(target: Any = None, threads: int | None = None) -> Target:
    """The given target, with the local CPU and the thread count filled in where it is silent."""
    try:
        settings = json.loads(str(Target(target or "llvm")))
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"TVM refuses the target {target}. Leave it out for this CPU, or write it as "
            f"""'{{"kind": "llvm", "mcpu": "skylake"}}'. TVM says: {gist(error)}"""
        ) from error
    if settings["kind"] != "llvm":
        raise InputError(f"Only CPU (llvm) targets can be measured, not '{settings['kind']}'.")
    if "mcpu" not in settings and "mattr" not in settings:
        settings["mcpu"] = describe_local()["mcpu"]
    known = [str(name) for name in tvm.target.codegen.llvm_get_cpu_archlist(Target("llvm"))]
    if settings.get("mcpu", "generic") not in [*known, "generic"]:
        raise unknown_name("mcpu for this machine", settings["mcpu"], known)
    settings["num-cores"] = (
        settings.get("num-cores", usable_cores()) if threads is None else threads
    )
    available = len(os.sched_getaffinity(0))
    if not 1 <= settings["num-cores"] <= available:
        raise InputError(f"Threads must be from 1 to {available}, not {settings['num-cores']}.")
    return Target(settings)
