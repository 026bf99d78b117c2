"""Kernels with few operations for each byte, and the transposed convolution, against peers."""

import tempfile
from pathlib import Path

from common import publish
from tensor_suite import TRIALS, Tuning
from tensorization import against_vendor, hold_races

WORKLOADS = [
    "gemv:m=1024,k=1024",
    "gemv:m=256,k=1024",
    "conv2d_transpose:in=128,out=64,side=28",
    "depthwise:channels=96,side=28,kernel=3",
]


def main() -> None:
    tunings = [*map(Tuning, WORKLOADS)]
    for each in tunings:
        each.make()
    with tempfile.TemporaryDirectory() as folder:
        races = hold_races(tunings, 1, Path(folder))
    publish(
        "light_kernels",
        "GEMV, transposed and depthwise convolutions",
        f"Speed over OpenBLAS's for GEMV, and onnxruntime's for the others, after {TRIALS} trials. "
        "GFLOP/s count the definition's operations, so the transposed convolution's include zeros.",
        against_vendor(WORKLOADS, [races]),
        for_each_cpu=True,
    )


if __name__ == "__main__":
    main()
