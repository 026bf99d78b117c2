"""The model's first choice for each kernel of the tensorization suite, on GPUs that are absent.

Nothing is timed. `gpu_tensorization.py GPU` makes the runs of one GPU alone, and publishes nothing.
"""

import json
import os
import re
import sys
import tempfile
from pathlib import Path
from unittest import mock

from common import our_runs, publish, table, with_empty_cache
from interpreted import most_in
from tensor_suite import CONVOLUTIONS, INT8, OTHERS, PRODUCTS

import loopcast
from loopcast.engine.task import Task
from loopcast.lowering.cuda import compile_source

GPUS = {"A100": "a100", "H100": "h100", "RTX 4090": "4090"}
TYPES = {"float16": "dtype=float16", "int8": INT8}
SHAPES = [*PRODUCTS, *CONVOLUTIONS, *OTHERS]


def inspect(workload: str, device: str) -> dict:
    """The summary does not have the interpreter's counts, so they are taken from the task."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(Task, "settle", autospec=True, side_effect=Task.settle) as settle,
    ):
        summary = loopcast.tune(workload, out=folder, device=device, trials=0, quiet=True)
        source = Path(folder, "kernel.cu").read_text()
    (task,) = settle.call_args.args
    _, log = compile_source(source, summary["target"]["arch"])
    return {
        "summary": summary,
        "report": task.check.report,
        "registers": most_in(log, r"Used (\d+) registers"),
        "stack_bytes": most_in(log, r"(\d+) bytes stack frame"),
        "spilled_bytes": most_in(log, r"(\d+) bytes spill stores"),
        "is_asynchronous": re.search(r"cp[._]async\w*\.c[ag]", source) is not None,
    }


def run(workload: str, device: str) -> dict:
    path = our_runs("gpu_tensorization") / re.sub(r"\W+", "-", f"{device}-{workload}")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(inspect(workload, device)))
    return json.loads(path.read_text())


def runs_of(device: str, dtype: str) -> dict[str, dict]:
    """A transposed convolution has only one type, so it cannot sum bytes into int32."""
    shapes = [each for each in SHAPES if dtype == "float16" or "transpose" not in each]
    return {shape: run(f"{shape},{TYPES[dtype]}", device) for shape in shapes}


def is_pipelined(each: dict) -> bool:
    summary = each["summary"]
    return summary["tensorized"] and summary["mapping"]["stages"] > 1 and each["is_asynchronous"]


def has_conflicts(each: dict, kind: str) -> bool:
    return each["report"][f"{kind}_passes"] > each["report"][f"{kind}_requests"]


COUNTS = {
    "Verified": lambda each: (
        each["summary"]["verified"] and each["summary"]["status"] == "predicted"
    ),
    "On tensor cores": lambda each: each["summary"]["tensorized"],
    "Pipelined": is_pipelined,
    "With spills or a stack": lambda each: each["stack_bytes"] + each["spilled_bytes"] > 0,
    "With conflicts in `ldmatrix`": lambda each: has_conflicts(each, "matrix"),
    "With other bank conflicts": lambda each: has_conflicts(each, "other"),
}


def describe(each: dict) -> str:
    if not each["summary"]["tensorized"]:
        return f"no tensor cores, {each['registers']} registers"
    mapping = each["summary"]["mapping"]
    stages = f"{mapping['stages']} stages" if is_pipelined(each) else "no pipeline"
    parts = ["x".join(map(str, mapping["block"])), stages]
    parts += [f"{mapping['splits']} splits"] * (mapping["splits"] > 1)
    return ", ".join([*parts, f"{each['registers']} registers"])


def main(only: str = "") -> None:
    os.environ.update(with_empty_cache())
    gpus = {name: device for name, device in GPUS.items() if only in ("", device)}
    runs = {(gpu, dtype): runs_of(gpus[gpu], dtype) for dtype in TYPES for gpu in gpus}
    if only:
        return
    counts = [
        [*key, len(own), *(sum(map(holds, own.values())) for holds in COUNTS.values())]
        for key, own in runs.items()
    ]
    choices = [
        [f"`{shape}`", dtype, *(describe(runs[gpu, dtype][shape]) for gpu in GPUS)]
        for dtype in TYPES
        for shape in runs["A100", dtype]
    ]
    least = min(each["summary"]["compared"] for own in runs.values() for each in own.values())
    publish(
        "gpu_tensorization",
        "First choices for tensor cores",
        "`loopcast tune --trials 0`, with no GPU. Each choice was compiled, and checked on the PTX "
        f"interpreter, which compared at least {least:.1%} of its results. Nothing was timed.",
        table(["GPU", "Type", "Kernels", *COUNTS], counts),
        "## The choices",
        "A thread block's rows, lanes and depth. Registers are ptxas's, of the largest kernel.",
        table(["Kernel", "Type", *GPUS], choices),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
