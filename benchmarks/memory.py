"""The peak memory of `loopcast tune`, over all of its processes."""

import contextlib
import subprocess
import sys
import tempfile
import time

import psutil
from common import publish, table

WORKLOADS = ["gemm", "conv2d:in=128,out=256,side=14,kernel=3", "vecadd:n=16777216"]


def proportional_bytes(root: psutil.Process) -> int:
    """Pages that forked processes share count once."""
    total = 0
    for process in [root, *root.children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


def peak_bytes(name: str, *options: str, interval: float = 0.1) -> int:
    """`options` may name another folder."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "loopcast", "tune", name, "--out", folder, *options]
        run = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        peak = 0
        while run.poll() is None:
            peak = max(peak, proportional_bytes(run))
            time.sleep(interval)
    if run.returncode != 0:
        raise SystemExit(f"Tuning {name} failed.")
    return peak


if __name__ == "__main__":
    lines = [[f"`{name}`", f"{peak_bytes(name) / 1e6:.0f}"] for name in WORKLOADS]
    publish("memory", "Peak memory of tuning", table(["Workload", "MB"], lines))
