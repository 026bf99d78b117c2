"""What the benchmarks share: the suite, where runs are kept, and how results are written."""

import functools
import hashlib
import os
import statistics
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import loopcast
from loopcast.base.cleanup import scratch_folder
from loopcast.base.settings import read_yaml, settings_from
from loopcast.targets.hardware import describe_local, usable_cores
from loopcast.training.recipe import Recipe

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "benchmarks" / "results"
GPU_RECIPE = settings_from(Recipe, read_yaml(ROOT / "configs" / "gpu.yaml"))
# What a result depends on, as git's pathspecs.
_CODE = ["src", "include", "python", "configs", "benchmarks/*.py", "CMakeLists.txt", "data"]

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


def _git(*arguments: str) -> str:
    """Empty outside a checkout."""
    return subprocess.run(["git", "-C", ROOT, *arguments], capture_output=True, text=True).stdout


def commit() -> str:
    name = _git("rev-parse", "--short", "HEAD").strip() or "unknown"
    is_dirty = _git("status", "--porcelain", "--", *_CODE)
    return f"{name} with uncommitted changes" if is_dirty else name


def code_digest() -> str:
    """Of the loaded package, with its weights and C library, and the scripts."""
    package = [each for folder in loopcast.__path__ for each in Path(folder).rglob("*")]
    files = [each for each in package if each.suffix in (".py", ".safetensors", ".so")]
    files += [*ROOT.glob("benchmarks/*.py"), *ROOT.glob("configs/**/*.yaml")]
    digests = sorted(hashlib.sha256(each.read_bytes()).digest() for each in files)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:12]


@functools.cache
def our_runs(benchmark: str) -> Path:
    """Where a benchmark keeps what our code made. Another version or CPU gets another folder."""
    return ROOT / "runs" / benchmark / code_digest() / describe_local()["mcpu"]


def with_empty_cache() -> dict[str, str]:
    """An environment in which loopcast finds no kernel that an earlier run has cached."""
    return {**os.environ, "XDG_CACHE_HOME": tempfile.mkdtemp(dir=scratch_folder())}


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
