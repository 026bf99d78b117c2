"""Executes random programs of the CUDA space on the PTX interpreter, and counts what it finds."""

import collections
import contextlib
import json
import random
import re
import sys
import time
from collections.abc import Iterator

from common import ROOT, our_runs, publish, spread, table
from interpreted import Checker, absent_gpu

from loopcast.base.errors import InputError, TvmError, tvm_errors
from loopcast.engine.verify import Untunable
from loopcast.lowering.schedules import trace_text
from loopcast.lowering.widening import has_narrow_sums, widened
from loopcast.search.space import mapped_candidates, random_candidates
from loopcast.workloads.spec import OPERATORS
from loopcast.workloads.workload import Workload, load_workload

PROGRAMS = 500
EACH_KIND = 2  # Programs of one workload from TVM's space, and from ours.
DEVICES = ["a100", "h100", "rtx-4090", "t4", "rtx-5090"]
SIZES = [1, 7, 16, 24, 33, 48, 64, 96, 100, 128, 200, 256]
SMALL = {"batch": 4, "kernel": 5, "stride": 2, "dilation": 2, "side": 17, "groups": 1}
FLOATS = ["dtype=float32"] * 3 + ["dtype=float16", "dtype=bfloat16", "dtype=float64"]
PRODUCTS = [
    *FLOATS,
    "dtype=float16,out_dtype=float32",
    "dtype=bfloat16,out_dtype=float32",
    "dtype=int8,out_dtype=int32",
    "dtype=uint8,weight_dtype=int8,out_dtype=int32",
]


def random_operator(operator: str, draw: random.Random) -> str:
    parameters = OPERATORS[operator]
    values = [draw.choice(PRODUCTS if "out_dtype" in parameters else FLOATS)]
    for name, default in parameters.items():
        if isinstance(default, int):
            most = SMALL.get(name, 64 if operator.startswith("conv") else None)
            most = 7 if operator == "conv3d" and name == "side" else most
            sizes = range(1, most + 1) if name in SMALL else [n for n in SIZES if n <= (most or n)]
            values.append(f"{name}={draw.choice(sizes)}")
        elif "dtype" not in name:
            options = [each for each in default if "gelu" not in each or "int" not in values[0]]
            values.append(f"{name}={draw.choice(options)}")
    return f"{operator}:{','.join(values)}"


def sources(seed: int) -> Iterator[tuple[str, str, str]]:
    """A family, a workload and a device: each edge case once, and then the operators in turn."""
    draw = random.Random(seed)
    for path in sorted((ROOT / "tests" / "cases").glob("*.py")):
        yield "edge cases", str(path), draw.choice(DEVICES)
    while True:
        for operator in OPERATORS:
            yield operator, random_operator(operator, draw), draw.choice(DEVICES)


def checker_for(workload: Workload, device: str, stack: contextlib.ExitStack):
    """As in `tune`, sums are made wide if they are in bfloat16, or are far off by themselves."""
    checker = Checker(workload, absent_gpu(device), stack)
    original, function = checker.original, workload.module["main"]
    is_far_off = original.computes_in_bfloat16 or original.error > checker.verifier.tolerance
    if is_far_off and has_narrow_sums(function):
        return checker_for(load_workload(widened(function)), device, stack)
    return workload, checker


def execute(source: str, device: str, seed: int) -> list[dict]:
    """Empty for a kernel that has no space."""
    target, rows = absent_gpu(device).targets[0], []
    with contextlib.ExitStack() as stack:
        try:
            workload, checker = checker_for(load_workload(source), device, stack)
            with tvm_errors():
                stock = random_candidates(workload.module, target, EACH_KIND, seed)
        except (Untunable, InputError, TvmError):
            return []
        ours = mapped_candidates(workload.module, target, EACH_KIND, seed, device)
        for candidate in [*stock, *ours]:
            start = time.perf_counter()
            (result,) = checker.execute([candidate.sch])
            check = result.check
            verdict = "unbuilt" if not check else "unjudged" if check.error is None else "wrong"
            rows.append(
                {
                    "is_ours": candidate in ours,
                    "verdict": verdict if result.failure else "right",
                    "failure": result.failure,
                    "trace": result.failure and trace_text(candidate.sch),
                    "seconds": time.perf_counter() - start,
                }
            )
    return rows


def main(seed: int) -> None:
    (folder := our_runs("gpu_execution") / str(seed)).mkdir(parents=True, exist_ok=True)
    rows: list[dict] = []
    for number, (family, source, device) in enumerate(sources(seed)):
        if sum(row["verdict"] != "unbuilt" for row in rows) >= PROGRAMS:
            break
        if not (path := folder / f"{number}.json").exists():
            path.write_text(json.dumps(execute(source, device, 1000 * seed + number + 1)))
        where = {"family": family, "workload": source.rsplit("/")[-1], "device": device}
        for row in json.loads(path.read_text()):
            rows.append(row | where)
            if row["failure"]:
                print(number, *where.values(), row["is_ours"], row["failure"], flush=True)
    by_family = collections.defaultdict(list)
    for row in rows:
        by_family[row["family"]].append(row)
    verdicts = ["right", "wrong", "unjudged", "unbuilt"]
    lines = [
        [name, len({row["workload"] for row in own}), len(own), sum(row["is_ours"] for row in own)]
        + [sum(row["verdict"] == each for row in own) for each in verdicts]
        for name, own in {**by_family, "all": rows}.items()
    ]
    header = ["Operator", "Workloads", "Programs", "Of our families", "Right", "Wrong"]
    failures = [
        [f"`{row['workload']}`", row["device"], re.sub(r"\s+", " ", row["failure"])[:200]]
        for row in rows
        if row["failure"]
    ]
    publish(
        "gpu_execution",
        "Random CUDA programs on the interpreter",
        table([*header, "Not judged", "Do not build"], lines),
        f"Seed {seed}. Building and checking one took "
        f"{spread([row['seconds'] for row in rows], '.1f')} s. No GPU was involved.",
        *[table(["Workload", "Device", "Failure"], failures)] * bool(failures),
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 0)
