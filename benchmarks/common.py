"""What the benchmarks share: the suite, and the writing of a result's table."""

import os
import statistics
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from loopcast.base.settings import read_yaml, settings_from
from loopcast.targets.hardware import describe_local, usable_cores
from loopcast.training.recipe import Recipe

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "benchmarks" / "results"
GPU_RECIPE = settings_from(Recipe, read_yaml(ROOT / "configs" / "gpu.yaml"))

# The operators at their default sizes, and one 3x3 convolution with more channels.
SUITE = [
    "vecadd",
    "gemm",
    "bmm",
    "conv2d",
    "conv2d:in=128,out=256,side=14,kernel=3",
    "depthwise",
    "layernorm",
    "softmax",
]

# None is in the training data, and each runs unscheduled within a tenth of a second.
UNSEEN = [
    "gemm:m=176,n=320,k=208",
    "gemm:m=144,n=224,k=352,layout=nt",
    "bmm",
    "gemv",
    "conv2d",
    "conv3d",
    "depthwise",
    "layernorm",
    "rmsnorm:rows=96,width=576",
    "softmax",
]


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def estimate(line: dict, metric: str) -> str:
    """From a line of `loopcast eval`'s summary."""
    return f"{line[metric]['mean']:.3f} ± {line[metric]['error']:.3f}"


def spread(values: Sequence[float], style: str = ".2f") -> str:
    return f"{statistics.median(values):{style}} ({min(values):{style}} to {max(values):{style}})"


def commit() -> str:
    described = ["git", "-C", str(ROOT), "rev-parse", "--short", "HEAD"]
    return subprocess.run(described, capture_output=True, text=True).stdout.strip() or "unknown"


def publish(name: str, title: str, *parts: str, for_each_cpu: bool = False) -> None:
    """Prints the result, and writes it to benchmarks/results."""
    cpu = describe_local()
    stamp = (
        f"Written by `benchmarks/{name}.py` at commit {commit()}, on {usable_cores()} of the "
        f"{os.cpu_count()} cores of this CPU: {cpu['name']} ({cpu['mcpu']}). "
        "[Method](../../docs/benchmarks.md)."
    )
    text = "\n\n".join([f"# {title}", stamp, *parts]) + "\n"
    RESULTS.mkdir(exist_ok=True)
    stem = f"{name}-{cpu['mcpu']}" if for_each_cpu else name
    (RESULTS / f"{stem}.md").write_text(text)
    print(text)
