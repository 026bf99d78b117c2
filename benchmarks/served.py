"""What the benchmarks of served models share: tuning into a kept folder, and racing in a child."""

import json
import operator
import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import onnxruntime
from common import our_runs, spread, with_empty_cache


def tuned(benchmark: str, model: Path, shapes: Sequence[str], threads: int, seconds: int) -> Path:
    """With no seconds, there are no trials. Only a missing run is made."""
    out = our_runs(benchmark) / "-".join([model.stem, *shapes, str(threads), str(seconds)])
    if not (out / "summary.json").exists() or not summary_of(out)["finished"]:
        shutil.rmtree(out, ignore_errors=True)  # Resuming would add to the budget.
        command = [
            sys.executable,
            "-m",
            "loopcast",
            "tune",
            model,
            "--out",
            out,
            "--threads",
            threads,
        ]
        command += [
            f"--time={seconds}" if seconds else "--trials=0",
            *(f"--shape={s}" for s in shapes),
        ]
        subprocess.run([*map(str, command)], env=with_empty_cache(), check=True, stdout=sys.stderr)
    return out


def summary_of(folder: Path) -> dict:
    return json.loads((folder / "summary.json").read_text())


def raced(script: str, threads: int, *arguments: object) -> dict:
    """The JSON of `script race THREADS ...`. A process sizes TVM's pool only once."""
    command = [sys.executable, script, "race", *map(str, (threads, *arguments))]
    environment = os.environ | {"TVM_NUM_THREADS": str(threads)}
    return json.loads(subprocess.check_output(command, env=environment))


def session_of(model: Path | str, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options)


def ratio(slower: Sequence[float], faster: Sequence[float]) -> float:
    return statistics.median(map(operator.truediv, slower, faster))


def quartiles(slower: Sequence[float], faster: Sequence[float]) -> str:
    return spread(statistics.quantiles(map(operator.truediv, slower, faster), n=4))
