"""`loopcast tune` after 32 trials against stock MetaSchedule after 128, for one-thread kernels.

Stock's runs are kept in benchmarks/results for each CPU model, and made only where missing.
`--stock-only` stops after them.
"""

import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from common import RESULTS, ROOT, SUITE, publish, spread, table
from tvm.s_tir import meta_schedule as ms

from loopcast.data.records import replay
from loopcast.hardware import cpu_target, describe_local
from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.builder import build_all
from loopcast.measure.timing import Effort, Kernel, race, signature_of
from loopcast.progress import duration
from loopcast.workloads.workload import load_workload

SEEDS = (0, 1, 2)
# No kernel leaves this race early, so every round gives a pair.
EVEN = Effort(
    rounds=51, slot_seconds=2e-3, contender_seconds=1e9, loser_seconds=1e9, patience_seconds=3
)


def wall_seconds(*arguments: object) -> float:
    start = time.monotonic()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return time.monotonic() - start


def stock_runs(scratch: Path) -> dict[str, Any]:
    path = RESULTS / f"stock-128-{describe_local()['mcpu']}.json"
    runs = json.loads(path.read_text()) if path.exists() else {}
    for name in SUITE:
        if name not in runs:
            out = scratch / "stock.json"
            seconds = wall_seconds(ROOT / "benchmarks" / "stock.py", name, 128, 0, out)
            runs[name] = {"seed": 0, "wall_seconds": seconds, **json.loads(out.read_text())}
            RESULTS.mkdir(exist_ok=True)
            path.write_text(json.dumps(runs, indent=1) + "\n")
            print(f"stock {name}: {seconds:.0f} s", file=sys.stderr, flush=True)
    return runs


def compare(name: str, trace: str, ours: list[Path]) -> tuple[float, list[float]]:
    """Stock's seconds, and the median paired ratio of stock's time to each of ours."""
    workload = load_workload(name)
    (stock,) = build_all(
        [(replay(workload.serialized, trace).mod, cpu_target(threads=1))], math.inf
    )
    signature = signature_of(ms.arg_info.ArgInfo.from_entry_func(workload.module))
    theirs, *outcomes = race([Kernel(path, signature) for path in [stock.path, *ours]], 1, EVEN, 60)
    remove_artifact(stock.path)
    return statistics.median(theirs.samples), [
        statistics.median(a / b for a, b in zip(theirs.samples, outcome.samples, strict=True))
        for outcome in outcomes
    ]


def main(scratch: Path) -> None:
    stock = stock_runs(scratch)
    if "--stock-only" in sys.argv:
        return
    lines, speeds, walls = [], [], []
    for number, name in enumerate(SUITE):
        folders = [scratch / f"{number}-{seed}" for seed in SEEDS]
        command = ["-m", "loopcast", "tune", name, "--trials", 32, "--threads", 1]
        walls.append(
            [
                wall_seconds(*command, "--seed", s, "--out", f)
                for s, f in zip(SEEDS, folders, strict=True)
            ]
        )
        seconds, ratios = compare(name, stock[name]["trace"], [f / "module.so" for f in folders])
        speeds.append(ratios)
        lines.append(
            [
                f"`{name}`",
                duration(seconds),
                spread(ratios),
                f"{stock[name]['wall_seconds']:.0f}",
                spread(walls[-1], ".0f"),
            ]
        )
        print(*lines[-1], file=sys.stderr, flush=True)
    stock_wall = sum(stock[name]["wall_seconds"] for name in SUITE)
    means = [statistics.geometric_mean(seed) for seed in zip(*speeds, strict=True)]
    totals = [sum(seed) for seed in zip(*walls, strict=True)]
    lines.append(
        [
            "**Geometric mean; total**",
            "",
            f"**{spread(means)}**",
            f"{stock_wall:.0f}",
            spread(totals, ".0f"),
        ]
    )
    header = [
        "Workload",
        "Stock's kernel",
        "Our kernel's speed against it",
        "Stock's wall time, s",
        "Ours, s",
    ]
    publish(
        "tuning",
        "32 trials against stock's 128",
        f"Medians over {len(SEEDS)} seeds of ours, with the range; one seed of stock.",
        table(header, lines),
        f"Our wall time is {spread([total / stock_wall for total in totals], '.3f')} of stock's.",
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
