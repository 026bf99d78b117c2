"""Machines unlike this one, as their files describe them."""

import math
import os
import subprocess
import sys
from pathlib import Path

import pytest

from loopcast.formats.measurements import read_measurements
from loopcast.targets import hardware, host, x86
from loopcast.tensorize.records import INTRINSICS


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "_ROOT", tmp_path)

    def describe(files, cpus=range(8)):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: {*cpus})
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return describe


def cpus(siblings, clocks=()):
    folder = "sys/devices/system/cpu/cpu"
    files = {f"{folder}{n}/topology/thread_siblings_list": each for n, each in enumerate(siblings)}
    return files | {f"{folder}{n}/cpufreq/cpuinfo_max_freq": each for n, each in enumerate(clocks)}


@pytest.mark.parametrize(
    ("files", "allowed", "order", "cores"),
    [
        (cpus(["0,2", "1,3", "0,2", "1,3"]), range(4), [0, 1, 2, 3], 2),
        (cpus(["0-1", "0-1", "2-3", "2-3"]), range(4), [0, 2, 1, 3], 2),
        (cpus(["0", "1-2", "1-2", "3"], [3, 5, 5, 4]), range(4), [1, 3, 0, 2], 3),
        (cpus(["0-1", "0-1", "2-3", "2-3"]), [1, 2, 3], [1, 2, 3], 2),
        ({}, [4, 6], [4, 6], 2),
    ],
)
def test_threads_go_to_the_fastest_cores_before_their_siblings(
    machine, files, allowed, order, cores
):
    machine(files, allowed)
    assert (host.preferred_cpus(), hardware.usable_cores()) == (order, cores)


V2 = {"proc/self/cgroup": "0::/pod/box"}
V1 = {"proc/self/cgroup": "4:memory:/docker/a1\n3:cpu,cpuacct:/docker/a1"}
GROUPS = "sys/fs/cgroup"


@pytest.mark.parametrize(
    ("files", "quota", "threads"),
    [
        (V2 | {f"{GROUPS}/pod/box/cpu.max": "max 100000"}, math.inf, 8),
        (
            V2
            | {
                f"{GROUPS}/pod/box/cpu.max": "400000 100000",
                f"{GROUPS}/pod/cpu.max": "250000 100000",
            },
            2.5,
            2,
        ),
        ({"proc/self/cgroup": "0::/", f"{GROUPS}/cpu.max": "50000 100000"}, 0.5, 1),
        (
            V1
            | {
                f"{GROUPS}/cpu,cpuacct/cpu.cfs_{k}_us": v
                for k, v in (("quota", 3000), ("period", 1000))
            },
            3,
            3,
        ),
        (
            V1
            | {
                f"{GROUPS}/cpu,cpuacct/cpu.cfs_{k}_us": v
                for k, v in (("quota", -1), ("period", 1000))
            },
            math.inf,
            8,
        ),
    ],
)
def test_a_containers_quota_sets_the_default_threads(machine, files, quota, threads):
    machine(files)
    assert (host.cpu_quota(), hardware.cpu_target().attrs["num-cores"]) == (quota, threads)


@pytest.mark.parametrize(
    "files",
    [
        V2 | {f"{GROUPS}/pod/box/memory.max": "max", f"{GROUPS}/pod/memory.max": 1 << 28},
        V1 | {f"{GROUPS}/memory/memory.limit_in_bytes": 1 << 28},
    ],
)
def test_a_containers_memory_limit_holds(machine, files):
    machine(files)
    assert host.memory_bytes() == 1 << 28


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="is about x86")
def test_features_that_a_hypervisor_hides_are_not_used(tmp_path, monkeypatch):
    shown = [each.flag for name, each in x86.FEATURES.items() if "avx512" not in name]
    (tmp_path / "cpuinfo").write_text(f"flags\t: {' '.join(shown)}\n")
    monkeypatch.setattr(x86, "_CPUINFO", tmp_path / "cpuinfo")
    monkeypatch.setattr(hardware, "describe_local", lambda: {"mcpu": "icelake-server"})
    target = hardware.cpu_target()
    assert not INTRINSICS["avx512_fma"].runs_on(target) and INTRINSICS["avx2_fma"].runs_on(target)
    assert not [name for name in x86.features_of(target) if "avx512" in name]


@pytest.mark.skipif(hardware.usable_cores() < 2, reason="needs two cores")
@pytest.mark.long
def test_a_cpu_with_two_kinds_of_core_tunes_on_both(tmp_path):
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    first = Path("/sys/devices/system/cpu/cpu0")
    script = f"""mount -t tmpfs none {first} && mkdir {first}/cpufreq &&
        echo 9000000 > {first}/cpufreq/cpuinfo_max_freq && exec "$@" """
    tune = "-m", "loopcast", "tune", "vecadd:n=4096", "--trials=1", "--threads=2", "--out", tmp_path
    command = ["unshare", "-rm", "sh", "-c", script, "-", sys.executable, *tune]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert [(row.threads, row.failure) for row in read_measurements([tmp_path])] == [(2, None)]
