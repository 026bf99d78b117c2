"""Logs for tests. Their schedules are drawn here, and their times are made up."""

import json
import math
import os
import random
from pathlib import Path

import pytest

from loopcast.base.progress import Progress
from loopcast.importing.importer import import_log

CUDA = "cuda -keys=cuda,gpu -arch=sm_70 -max_num_threads=1024 -thread_warp_size=32"
COLUMNS = "workload_key operator a_shape b_shape out_shape stride padding dtype fused_epilogue"
# Operator, shapes, stride, padding, dtype, epilogue; then the reduction's sizes.
WORKLOADS = {
    "mm": ("matmul", "24x40", "40x36", "24x36", 1, 0, "float32", "none", [40]),
    "half": ("matmul", "64x32", "32x16", "64x16", 1, 0, "float16", "add", [32]),
    "bmm": ("batch_matmul", "4x12x8", "4x8x20", "4x12x20", 1, 0, "float32", "none", [8]),
    "conv": ("conv2d", "2x4x11x11", "8x4x3x3", "2x8x6x6", 2, 1, "float32", "add_relu", [4, 3, 3]),
    "1x1": ("conv2d", "2x6x8x8", "4x6x1x1", "2x4x8x8", 1, 0, "float32", "none", [6, 1, 1]),
    "depth": ("depthwise_conv2d", "2x6x9x9", "6x1x5x5", "2x6x9x9", 1, 2, "float32", "none", [5, 5]),
}


def public_data():
    """The folder that docs/cost-model.md describes. Skips the test without it."""
    folder = Path(os.environ.get("LOOPCAST_PUBLIC_DATA") or "missing")
    if not (folder / "ansor").is_dir():
        pytest.skip("LOOPCAST_PUBLIC_DATA names no folder of public logs")
    return folder


def table_text():
    lines = [COLUMNS.split()]
    lines += [[json.dumps([name]), *map(str, row[:-1])] for name, row in WORKLOADS.items()]
    return "".join("\t".join(line) + "\n" for line in lines)


def _factors(draw, size, count):
    factors = []
    for _ in range(count):
        factors.append(draw.choice([n for n in range(1, min(size, 4) + 1) if size % n == 0]))
        size //= factors[-1]
    return factors


def gpu_steps(name, draw):
    """As Ansor writes its usual GPU sketch."""
    operator, _, _, out, *_, epilogue, reduction = WORKLOADS[name]
    spatial = [int(size) for size in out.split("x")]
    s, r, is_padded = len(spatial), len(reduction), "conv" in operator
    main = 3 if is_padded else 2
    consumer = main + {"none": 1, "add": 2, "add_relu": 3}[epilogue]
    steps = {"none": [["CHW", main, "local"]], "add": [], "add_relu": [["CI", main + 2]]}[epilogue]
    splits = range(len(steps), len(steps) + s)
    steps += [["SP", main, 5 * i, n, _factors(draw, n, 4), 1] for i, n in enumerate(spatial)]
    steps += [
        ["SP", main, 5 * s + 3 * i, n, _factors(draw, n, 2), 1] for i, n in enumerate(reduction)
    ]
    levels = {"S": [range(i, 5 * s, 5) for i in range(5)]}
    levels["R"] = [range(5 * s + i, 5 * s + 3 * r, 3) for i in range(3)]
    steps.append(["RE", main, [loop for kind in "SSSRRSRS" for loop in levels[kind].pop(0)]])
    steps += [["FSP", consumer, 4 * i, split, 3] for i, split in enumerate(splits)]
    steps.append(["RE", consumer, [4 * i + level for level in range(4) for i in range(s)]])
    steps.append(["CA", main, consumer, 3 * s - 1])
    steps += [["CHR", main - 1, "shared", [main]], ["CA", main, main + 1, 3 * s + r - 1]]
    steps += [["CHR", main - 2, "shared", [main + 1]], ["CA", main - 1, main + 2, 3 * s + r - 1]]
    steps += [["CI", 1]] * is_padded
    for level, mark in enumerate([5, 4, 6]):
        steps += [
            ["FU", consumer + 2, [*range(level, level + s)]],
            ["AN", consumer + 2, level, mark],
        ]
    for fetch in (main + 1, main - 1):
        width = draw.choice([1, 2, 3, 4, 7, 8])
        steps += [["FU", fetch, [*range(s)]], ["SP", fetch, 0, 1, [width], 1], ["AN", fetch, 1, 2]]
        steps += [["FFSP", fetch, 0, [*splits], 1, 1], ["AN", fetch, 1, 6]]
    return [*steps, ["PR", main + 2, 0, f"auto_unroll_max_step${draw.choice([0, 16, 512])}"]]


def ansor_line(name, steps, seconds=1e-3, error=0, target=CUDA):
    head = [json.dumps([name]), target, [2, 16, 64, 49152, 0, 1024, 8, 32], "", 0, []]
    return json.dumps({"i": [head, [[], steps]], "r": [[seconds], error, 1, 1], "v": "v0.6"}) + "\n"


def ansor_lines(count, seed=0):
    """More threads are faster."""
    draw = random.Random(seed)
    for name in WORKLOADS:
        for _ in range(count):
            steps = gpu_steps(name, draw)
            threads = math.prod(s[4][1] for s in steps if s[0] == "SP" and len(s[4]) == 4)
            yield ansor_line(name, steps, draw.uniform(1, 1.3) * 1e-4 / threads)


def write_log(folder, lines):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "workloads.tsv").write_text(table_text())
    (folder / "log.json").write_text("".join(lines))
    return folder


def imported(source, out, device="v100", workloads=None):
    return import_log(source, out, device, workloads, Progress(quiet=True))


def reasons(report):
    return {reason: each["records"] for reason, each in report["dropped"].items()}
