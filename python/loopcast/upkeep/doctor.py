"""`loopcast doctor`: whether this machine can tune, and how well."""

import math
import platform
import shutil
import statistics
import subprocess
from collections.abc import Callable
from pathlib import Path
from time import monotonic
from typing import Any

from loopcast.base.errors import InputError, ToolchainError
from loopcast.base.progress import duration
from loopcast.base.terminal import printable, table
from loopcast.base.versions import PINNED, VERSION, require_tvm

Finding = tuple[str, str]  # "ok", "warning" or "absent", and the words.

_TRIAL_KERNEL = "gemm:m=64,n=64,k=64"
# `tune` takes a gain of 3% for real, which timing noise above this makes doubtful.
_MOST_NOISE = 0.1


def _versions() -> Finding:
    require_tvm()
    from loopcast.model.network import SHIPPED_WEIGHTS, Network  # noqa: I001
    import tvm

    for path in SHIPPED_WEIGHTS.values():
        Network.load(path)
    versions = {"loopcast": VERSION, "Python": platform.python_version(), **PINNED}
    versions["LLVM"] = str(tvm.target.codegen.llvm_version_major())
    return "ok", ", ".join(f"{name} {version}" for name, version in versions.items())


def _device() -> Finding:
    from loopcast.targets.hardware import describe_local, usable_cores

    cpu = describe_local()
    caches = ", ".join(f"L{n} {cpu[f'l{n}_bytes'] // 1024:,} KiB" for n in (1, 2, 3))
    vectors = f"{8 * cpu['vector_bytes']}-bit vectors"
    return "ok", f"{cpu['name']} ({cpu['mcpu']}), {usable_cores()} cores, {vectors}, {caches}"


def _calibration(device_file: Path | None) -> Finding:
    from loopcast.targets.calibration import calibrated_local, save_device
    from loopcast.targets.devices import CALIBRATION

    cpu = calibrated_local(anew=True)
    costs, line = cpu[CALIBRATION], cpu["line_bytes"]
    if device_file:
        save_device(device_file, cpu)
    peak = 2 * cpu["vector_bytes"] / 4 / costs["multiply_add"]
    levels = {"L2": "l2_line", "L3": "l3_line", "memory": "memory_line"}
    rates = ", ".join(f"{name} {line / costs[key]:.0f}" for name, key in levels.items())
    others = ("dependent_sum", "load", "store", "shuffle", "division", "math_call", "launch")
    times = ", ".join(f"{key.replace('_', ' ')} {costs[key]:g}" for key in others if costs[key])
    speeds = f"one core has {1 / costs['cycle']:.2f} GHz and {peak:.0f} GFLOP/s"
    saved = f"; saved in {device_file}" if device_file else ""
    return "ok", f"{speeds}; GB/s from {rates}; ns for a {times}{saved}"


def _version_line(program: str) -> str:
    told = subprocess.run([program, "--version"], capture_output=True, text=True, errors="replace")
    return next(iter(told.stdout.splitlines()), "version unknown")


def _compiler() -> Finding:
    from tvm.support.cc import get_cc

    if not (compiler := get_cc()):
        raise ToolchainError("none is on the PATH. TVM links with it: install g++, or set CXX.")
    return "ok", f"{compiler}: {_version_line(compiler)}"


def _cuda() -> Finding:
    from loopcast.lowering.cuda import compiler_version, missing_compiler
    from loopcast.measure.executor import Executor
    from loopcast.measure.machine import describe_executor, find_machine, why_no_gpu

    if not (gpu := describe_executor(Executor(gpu=True))):
        checks = missing_compiler() or f"With {compiler_version()}, the interpreter checks kernels."
        why = why_no_gpu()
        return ("warning", f"{why}. {checks}") if why else ("absent", f"no GPU. {checks}")
    try:
        find_machine("cuda", None, [None], None, None)  # It builds and runs a kernel.
    except ToolchainError as error:
        return "warning", f"{gpu['name']} is there, but: {error}"
    return "ok", f"{gpu['name']} ({gpu['arch']}) runs a kernel; {compiler_version()}"


def _other_cpus() -> Finding:
    from tvm.target import Target

    from loopcast.targets.cross import compiler_for
    from loopcast.targets.emulator import emulator_for

    other = "x86_64" if platform.machine() == "aarch64" else "aarch64"
    target, triple = Target({"kind": "llvm", "mtriple": f"{other}-linux-gnu"}), f"{other}-linux-gnu"
    packages = {
        f"gcc-{triple.replace('_', '-')} to build for it": shutil.which(f"{triple}-gcc"),
        "qemu-user to check its code": any(
            shutil.which(f"qemu-{other}{s}") for s in ("", "-static")
        ),
    }
    if missing := [name for name, is_there in packages.items() if not is_there]:
        return "absent", f"for {other}, install {' and '.join(missing)}"
    emulator = emulator_for(target)
    if not Path(emulator[-1], "lib/libc.so.6").exists():
        libc = "amd64" if other == "x86_64" else "arm64"
        return "absent", f"for {other}, install libc6-dev-{libc}-cross to link against"
    return "ok", f"{other} is built by {compiler_for(target)}; {_version_line(emulator[0])}"


class _Trial:
    """One small kernel, built and then timed."""

    def __init__(self) -> None:
        self._samples: tuple[float, ...] = ()

    def build_and_run(self) -> Finding:
        from tvm.s_tir import Schedule

        from loopcast.lowering.schedules import as_candidate
        from loopcast.measure.timing import Effort, race
        from loopcast.measure.trials import build_candidates
        from loopcast.targets.hardware import cpu_target
        from loopcast.workloads.workload import load_workload

        start, candidate = monotonic(), as_candidate(Schedule(load_workload(_TRIAL_KERNEL).module))
        (built,) = build_candidates([candidate], cpu_target(threads=1), math.inf)
        rounds = Effort(100, 4e-3, 0.4, 0.4, patience_seconds=0)
        outcome = built.build.failure or race([built.kernel], 1, rounds, 10)[0]
        if not outcome.seconds:
            raise ToolchainError(str(outcome.message))
        self._samples = outcome.samples
        effort = f"built and timed in {monotonic() - start:.1f} s"
        return "ok", f"{_TRIAL_KERNEL} takes {duration(outcome.seconds)}; {effort}"

    def noise(self) -> Finding:
        if len(self._samples) < 2:
            return "absent", "nothing was timed"
        low, *_, high = statistics.quantiles(self._samples, n=10)
        spread = (high - low) / statistics.median(self._samples)
        text = f"the middle 80% of {len(self._samples)} samples span {spread:.1%}"
        if spread <= _MOST_NOISE:
            return "ok", text
        return "warning", f"{text}. Close schedules may be ranked wrongly: stop other work."


def examine(device_file: Path | None = None) -> dict[str, Any]:
    trial, checks = _Trial(), []
    steps: dict[str, Callable[[], Finding]] = {
        "versions": _versions,
        "device": _device,
        "calibration": lambda: _calibration(device_file),
        "compiler": _compiler,
        "cuda": _cuda,
        "other CPUs": _other_cpus,
        "build and run": trial.build_and_run,
        "timing noise": trial.noise,
    }
    for name, step in steps.items():
        try:
            status, text = step()
        except (ToolchainError, InputError, OSError, ImportError) as error:
            status, text = "failed", str(error)
        checks.append({"name": name, "status": status, "text": text})
        if checks[0]["status"] == "failed":  # Another pair of TVM packages may crash on import.
            break
    return {"healthy": all(each["status"] != "failed" for each in checks), "checks": checks}


def words(report: dict[str, Any]) -> str:
    rows = [[each["status"], each["name"], each["text"]] for each in report["checks"]]
    verdict = "This machine can tune." if report["healthy"] else "Mend what failed, to tune here."
    return printable([*table(rows, set()), verdict])
