"""The peak memory of `loopcast tune`, over all of its processes."""

import contextlib
import subprocess
import sys
import tempfile
import time

import psutil
from common import publish, table, with_empty_cache

WORKLOADS = ["gemm", "conv2d:in=128,out=256,side=14,kernel=3", "vecadd:n=16777216"]


def proportional_bytes(root: psutil.Process) -> int:
    """Pages that forked processes share count once."""
    total = 0
    for process in [root, *root.children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


def peak_of(*arguments: object, interval: float) -> int:
    command = [sys.executable, "-m", "loopcast", *map(str, arguments)]
    run = psutil.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=with_empty_cache()
    )
    peak = 0
    while run.poll() is None:
        peak = max(peak, proportional_bytes(run))
        time.sleep(interval)
    if run.returncode != 0:
        raise SystemExit(f"This failed: {' '.join(command)}")
    return peak


def peak_bytes(name: str, *options: str, interval: float = 0.1) -> int:
    """Of `tune`. `options` may name another folder."""
    with tempfile.TemporaryDirectory() as folder:
        return peak_of("tune", name, "--out", folder, *options, interval=interval)


if __name__ == "__main__":
    lines = [[f"`{name}`", f"{peak_bytes(name) / 1e6:.0f}"] for name in WORKLOADS]
    publish("memory", "Peak memory of tuning", table(["Workload", "MB"], lines))
