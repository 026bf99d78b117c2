"""From the options that name a target, a device and a tracker, to what is measured on."""

import dataclasses
import functools
import platform
from typing import Any

import tvm
from tvm.target import Target

from loopcast.base.errors import InputError, ToolchainError
from loopcast.lowering.cuda import missing_compiler, require_compiler
from loopcast.measure.executor import LOCAL_CPU, Executor
from loopcast.measure.standalone import library_runner
from loopcast.measure.tracker import Tracker, parse_tracker
from loopcast.measure.trials import require_toolchain
from loopcast.targets.calibration import calibrated_local
from loopcast.targets.cross import architecture_of, compiler_for, is_cross
from loopcast.targets.devices import Description, Device, describe_device, gpu_table, nearest_gpu
from loopcast.targets.emulator import emulator_for
from loopcast.targets.hardware import (
    cpu_target,
    cuda_target,
    describe_local,
    target_settings,
    usable_cores,
)
from loopcast.targets.x86 import features_of, masked_features

_LEAST_DRIVER = 13000
_WITH_VECTORS = {32: "x86-64-v3", 64: "x86-64-v4"} if platform.machine() == "x86_64" else {}


@dataclasses.dataclass(frozen=True)
class Machine:
    """`device` is for the model, and `hardware` for the records. An absent one has no executor."""

    targets: list[Target]
    device: Description | None
    hardware: Description
    executor: Executor | None
    absence: str = ""

    @functools.cached_property
    def checker(self) -> Executor | None:
        """What gives a kernel's results: the executor, or else the interpreter or QEMU."""
        target = self.targets[0]
        if self.executor or self.missing_checker:
            return self.executor
        if target.kind.name == "llvm":
            return Executor(emulator=library_runner(target)) if emulator_for(target) else None
        shared_bytes = int(target.attrs["max_shared_memory_per_block"])
        return Executor(gpu=True, interpreted=True, shared_bytes=shared_bytes)

    @property
    def missing_checker(self) -> str | None:
        """Why nothing can stand in for an absent device."""
        target = self.targets[0]
        if target.kind.name == "cuda":
            return missing_compiler(target)
        try:
            emulator_for(target)
        except ToolchainError as error:
            return str(error)
        return None

    def measured_on(self, hardware: Description | None) -> "Machine":
        """Once a bundle's results have told what it ran on."""
        return dataclasses.replace(self, device=hardware, hardware=hardware) if hardware else self

    def require_executor(self, advice: str) -> Executor:
        if self.executor is None:
            ways = "--rpc HOST:PORT --rpc-key KEY, or with --bundle DIR"
            raise ToolchainError(f"{self.absence} {advice} {ways}.")
        return self.executor


def describe_executor(executor: Executor) -> Description | None:
    """None if it has no GPU. A child asks, so that CUDA never starts in this process."""
    executor.servers()
    return executor.run([{"kind": "describe", "threads": 0}], 60)[0]["value"]


def why_no_gpu() -> str | None:
    """If this machine has a driver, and TVM still finds no GPU."""
    (reply,) = LOCAL_CPU.run([{"kind": "driver", "threads": 0}], 60)
    if not (version := reply["value"]):
        return None
    if version < _LEAST_DRIVER:
        return (
            f"the NVIDIA driver here is for CUDA {version // 1000}.{version % 1000 // 10}, while "
            "TVM needs one for CUDA 13 (580 or later). A bundle (--bundle) runs with this one"
        )
    if tvm.get_global_func("device_api.cuda", allow_missing=True) is None:
        return (
            "TVM cannot use the NVIDIA driver here, as it finds no libcudart.so.13. Install CUDA "
            "13, and put its lib64 folder on LD_LIBRARY_PATH"
        )
    return None


def _mcpu_of(target: Target) -> str:
    return str(target.attrs.get("mcpu", "generic"))


def why_not_here(target: Target) -> str | None:
    if is_cross(target):
        return f"This CPU cannot run code for {architecture_of(target)}."
    if missing := masked_features(target):
        return f"This CPU cannot run code for {_mcpu_of(target)}, as it lacks {', '.join(missing)}."
    return None


def _local_with_vectors_of(target: Target) -> Description:
    """Stands in for a CPU that is not described. The model narrows x86's vectors by itself."""
    vector_bytes = 64 if "avx512f" in features_of(target) else 32 if features_of(target) else 16
    registers = 32 if vector_bytes == 64 or architecture_of(target) == "aarch64" else 16
    local = {key: value for key, value in describe_local().items() if key != "mcpu"}
    return local | {"vector_bytes": vector_bytes, "vector_registers": registers}


def _cpu(
    target: Any, threads: list[int | None], device: Description | None, tracker: Tracker | None
) -> Machine:
    if tracker is None:
        targets = [cpu_target(target, count) for count in threads]
        if absence := why_not_here(targets[0]):
            device = device or _local_with_vectors_of(targets[0])
            hardware = {**device, "mcpu": _mcpu_of(targets[0])}
            return Machine(targets, device, hardware, None, absence)
        here = calibrated_local()
        return Machine(targets, device or here, here, LOCAL_CPU)
    if device is None:
        raise InputError(
            "An RPC server does not tell its CPU's clock and caches. Describe the CPU in a YAML "
            "file for --device; or, for a GPU, add --target cuda."
        )
    family = cpu_target(target)
    triple = str(family.attrs["mtriple"]) if compiler_for(family) else ""
    executor = Executor(False, tracker, triple=triple)
    told = describe_executor(executor) or {}
    targets = [cpu_target(target, count, told) for count in threads]
    require_toolchain(targets[0], executor)
    return Machine(targets, device, {**device, "mcpu": told["mcpu"]}, executor)


def foreign_cpu(target: Any, device: Description, threads: int | None) -> Machine:
    """A CPU that is only described. Its code has the description's vectors, if none are named."""
    target = target or device.get("target")
    if target_settings(target or "llvm")["kind"] != "llvm":
        raise InputError(f"The device {device['name']} is no cuda device.")
    mcpu = device.get("mcpu") or _WITH_VECTORS.get(device["vector_bytes"], "generic")
    targets = [cpu_target(target, threads, {"mcpu": mcpu, "cores": usable_cores()})]
    return Machine(targets, device, device, None, f"The device {device['name']} is not this CPU.")


def _gpu(settings: Description, device: Description | None, tracker: Tracker | None) -> Machine:
    executor = Executor(True, tracker)
    found = describe_executor(executor)
    arch = settings.get("arch") or (device or found or nearest_gpu(""))["arch"]
    targets = [cuda_target({**settings, "arch": arch})]
    plain_arch = arch.rstrip("af")  # sm_90a is sm_90, with instructions that later GPUs lack.
    if device and device["arch"] != plain_arch:
        raise InputError(f"The target is {arch} and the device {device['arch']}. Give only one.")
    if found and found["arch"] == plain_arch:
        if not tracker:  # A server can compile for itself.
            require_compiler(targets[0])
        require_toolchain(targets[0], executor)
        return Machine(targets, device or found, found, executor)
    present = f"the GPU is {found['name']} ({found['arch']})" if found else "TVM finds no CUDA GPU"
    if tracker:
        raise executor.unusable(f"the target is {arch}, and {present}")
    device = device or nearest_gpu(arch)
    here = (not found and why_no_gpu()) or f"{present} here"
    absence = f"The kernel is for {device['name']} ({arch}), and {here}."
    return Machine(targets, device, device, None, absence)


def _refuse_threads(threads: list[int | None]) -> None:
    if any(count not in (None, 1) for count in threads):
        raise InputError("--threads is for CPUs. A GPU kernel's threads are part of its schedule.")


def find_machine(
    target: Any, device: Device, threads: list[int | None], rpc: str | None, rpc_key: str | None
) -> Machine:
    """Gives a target for each thread count; None stands for the default."""
    tracker = parse_tracker(rpc, rpc_key)
    if not device and isinstance(target, str) and target in gpu_table():
        device = target  # A Target forgets its tag.
    described = describe_device(device or None)
    target = target or (described or {}).get("target")
    is_gpu = described is not None and described.get("kind") == "gpu"
    settings = target_settings(target or ("cuda" if is_gpu else "llvm"))
    if described and is_gpu != (settings["kind"] == "cuda"):
        raise InputError(f"The device {described['name']} is no {settings['kind']} device.")
    if settings["kind"] == "llvm":
        return _cpu(target, threads, described, tracker)
    _refuse_threads(threads)
    return _gpu(settings, described, tracker)


def find_distant_machine(
    target: Any, device: Device, threads: list[int | None], rpc: str | None
) -> Machine:
    """What a bundle is for. If this machine can run its code, that is its executor, for checks."""
    if rpc:
        raise InputError("--bundle and --rpc are two ways to measure elsewhere. Give only one.")
    machine = find_machine(target, device, [1], None, None)
    if machine.targets[0].kind.name == "cuda":
        _refuse_threads(threads)
        return machine
    described = describe_device(device) if device else machine.device if machine.absence else None
    target = target or (described or {}).get("target")
    fitted = (foreign_cpu(target, described, 1) if described else machine).targets[0]
    cores = target_settings(target or "llvm").get("num-cores", usable_cores())
    mcpu = str(fitted.attrs.get("mcpu", machine.hardware["mcpu"]))
    settings = target_settings(fitted) | {"num-cores": cores}
    targets = [cpu_target(settings, count, {"mcpu": mcpu, "cores": cores}) for count in threads]
    hardware = {**(described or describe_local()), "mcpu": mcpu}
    if absence := why_not_here(targets[0]):
        return Machine(targets, described, hardware, None, absence)
    return Machine(targets, described, hardware, LOCAL_CPU)
