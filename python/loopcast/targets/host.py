"""What this process may use of its machine: its CPUs, and the limits of its container."""

import contextlib
import math
import os
import resource
from collections.abc import Iterator
from pathlib import Path

_ROOT = Path("/")


def _words(path: Path) -> list[str]:
    """Empty for a file that this kernel or this container lacks."""
    with contextlib.suppress(OSError):
        return path.read_text().split()
    return []


def _control_groups(controller: str) -> Iterator[Path]:
    """This process's and those above it, of cgroups v1 and v2. A limit on any of them holds."""
    for line in _words(_ROOT / "proc/self/cgroup"):
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            # A container may see its own group mounted at the top, under the host's name for it.
            top, own = _ROOT / "sys/fs/cgroup" / controllers, Path(group.lstrip("/"))
            yield from (top / each for each in (own, *own.parents))


def cpu_quota() -> float:
    """In CPUs; infinite if there is none."""
    quota = math.inf
    for group in _control_groups("cpu"):
        older = _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        share = _words(group / "cpu.max") or older
        if len(share) == 2 and share[0].isdigit():
            quota = min(quota, int(share[0]) / int(share[1]))
    return quota


def memory_bytes() -> int:
    names = "memory.max", "memory.limit_in_bytes"
    told = [word for each in _control_groups("memory") for n in names for word in _words(each / n)]
    limits = [int(word) for word in told if word.isdigit()]
    limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    cap = resource.getrlimit(resource.RLIMIT_AS)[0]
    return min(limits if cap == resource.RLIM_INFINITY else [*limits, cap])


def physical_cores() -> list[list[int]]:
    """The allowed CPUs of each physical core, with the fastest cores first."""
    cores: dict[tuple[int, str], list[int]] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        folder = _ROOT / f"sys/devices/system/cpu/cpu{cpu}"
        siblings = _words(folder / "topology/thread_siblings_list") or [str(cpu)]
        speed = _words(folder / "cpu_capacity") or _words(folder / "cpufreq/cpuinfo_max_freq")
        cores.setdefault((int(speed[0]) if speed else 0, siblings[0]), []).append(cpu)
    return [cores[key] for key in sorted(cores, key=lambda each: -each[0])]


def preferred_cpus() -> list[int]:
    """All that are allowed: one of each core, and only then their siblings."""
    ranked = [(rank, cpu) for core in physical_cores() for rank, cpu in enumerate(core)]
    return [cpu for _, cpu in sorted(ranked, key=lambda each: each[0])]
