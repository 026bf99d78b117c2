"""The suite of kernels, and our runs: tensor_suite.py ARM WORKLOAD THREADS SEED TRIALS OUT"""

import dataclasses
import functools
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

from common import our_runs, with_empty_cache

from loopcast.search.searcher import Settings
from loopcast.search.sketches import Breadth

TRIALS = 32
INT8 = "dtype=uint8,weight_dtype=int8,out_dtype=int32"
ARMS = {
    "default space": None,
    "one fixed mapping": Breadth.WHOLE,
    "all mappings": Breadth.PRUNED,
    "no pruning": Breadth.UNPRUNED,
}
OURS = "all mappings"


def convolution(inputs: int, side: int, outputs: int, kernel: int, stride: int) -> str:
    text = f"conv2d:in={inputs},side={side},out={outputs},kernel={kernel}"
    return text + f",stride={stride}" * (stride > 1)


# Each with how often ResNet-18 has it.
CONVOLUTIONS = {
    convolution(*shape): calls
    for *shape, calls in [
        (3, 224, 64, 7, 2, 1),
        (64, 56, 64, 3, 1, 4),
        (64, 56, 64, 1, 1, 0),
        (64, 56, 128, 3, 2, 1),
        (64, 56, 128, 1, 2, 1),
        (128, 28, 128, 3, 1, 3),
        (128, 28, 256, 3, 2, 1),
        (128, 28, 256, 1, 2, 1),
        (256, 14, 256, 3, 1, 3),
        (256, 14, 512, 3, 2, 1),
        (256, 14, 512, 1, 2, 1),
        (512, 7, 512, 3, 1, 3),
    ]
}
PRODUCTS = [
    f"gemm:m={m},n={n},k={k}"
    for m, n, k in [
        (16, 512, 128),
        (1024, 16, 256),
        (256, 1024, 256),
        (512, 256, 16),
        (1024, 1024, 1024),
        (512, 768, 3072),
        (127, 1000, 333),
    ]
]
INTEGER_PRODUCTS = [f"{each},{INT8}" for each in PRODUCTS]
OTHERS = [
    "gemv:m=1024,k=1024",
    "gemv:m=256,k=1024",
    "conv1d:in=512,out=512,length=892,kernel=3,dilation=4",
    "conv3d:in=64,out=64,side=14,kernel=3",
    "conv2d_transpose:in=128,out=64,side=28",
    "conv2d:in=128,side=28,out=128,kernel=3,dilation=2",
]
# Stock's runs, and the ablation, are of these.
SUBSET = [
    PRODUCTS[2],
    PRODUCTS[6],
    convolution(64, 56, 64, 3, 1),
    convolution(128, 28, 256, 1, 2),
    convolution(256, 14, 512, 3, 2),
]
INTEGER_SUBSET = [INTEGER_PRODUCTS[i] for i in (2, 3, 6)]


@dataclasses.dataclass(frozen=True)
class Tuning:
    workload: str
    threads: int = 1
    seed: int = 0
    arm: str = OURS
    trials: int = TRIALS

    @property
    def folder(self) -> Path:
        name = re.sub(r"\W+", "-", "-".join(map(str, dataclasses.astuple(self))))
        return our_runs("tensorization") / name

    @property
    def is_done(self) -> bool:
        path = self.folder / "summary.json"
        return path.exists() and json.loads(path.read_text())["finished"]

    @functools.cached_property
    def summary(self) -> dict:
        return json.loads((self.folder / "summary.json").read_text())

    def make(self) -> None:
        if not self.is_done:
            arguments = [self.arm, self.workload, self.threads, self.seed, self.trials, self.folder]
            command = [sys.executable, __file__, *map(str, arguments)]
            shutil.rmtree(self.folder, ignore_errors=True)  # Resuming would shorten the wall time.
            subprocess.run(command, check=True, env=with_empty_cache())


def main(arm: str, workload: str, threads: str, seed: str, trials: str, out: str) -> None:
    from loopcast.tuning import tune

    def settings(*arguments, **_):
        return Settings(*arguments, mappings=ARMS[arm])

    with mock.patch.object(tune, "Settings", settings):  # Users choose only between all and none.
        tune.tune(
            workload, out=out, trials=int(trials), threads=int(threads), seed=int(seed), quiet=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
