"""What the ONNX benchmarks share: running a model by each route, and saying how that ended."""

import json
import multiprocessing
import tempfile
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import tvm
from common import table
from tvm import relax

import loopcast
from loopcast.base.cleanup import scratch_folder
from loopcast.checking.source import load_source
from loopcast.graph.link import Linker
from loopcast.graph.prepare import prepare
from loopcast.targets.hardware import cpu_target, usable_cores

VERDICTS = ("right", "refused", "traceback", "wrong")
ROUTES = {
    "linked": "loopcast's import, preparation and linking, with no schedules and no check",
    "tuned": "the whole of `loopcast.tune(trials=0)`",
}


class Outcome(NamedTuple):
    verdict: str
    detail: str = ""


def run_library(library: Path, feed: dict) -> list[np.ndarray]:
    machine = relax.VirtualMachine(tvm.runtime.load_module(str(library)), tvm.cpu())
    result = machine["main"](*map(tvm.runtime.tensor, feed.values()))
    return [each.numpy() for each in ([result] if hasattr(result, "numpy") else result)]


def link(path: Path, feed: dict, shapes: dict | None = None) -> Path:
    target, library = cpu_target(threads=1), path.with_suffix(".so")
    prepared = prepare(load_source(path, shapes, feed).import_module(), target)
    Linker(prepared, target, Path(tempfile.mkdtemp(dir=path.parent))).link({}, library)
    return library


def run_onnxruntime(model: onnx.ModelProto, feed: dict) -> list:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def difference(actual, expected, relative: float, absolute: float) -> str | None:
    """Of two arrays, or of two lists of them."""
    if isinstance(expected, list):
        if not isinstance(actual, list) or len(actual) != len(expected):
            return "another number of outputs"
        pairs = zip(actual, expected, strict=True)
        return next(filter(None, (difference(*pair, relative, absolute) for pair in pairs)), None)
    actual, expected = np.asarray(actual), np.asarray(expected)
    kinds = [
        (x.shape, "text" if x.dtype.kind in "OU" else x.dtype.name) for x in (actual, expected)
    ]
    if kinds[0] != kinds[1]:
        return f"{kinds[0]}, not {kinds[1]}"
    same = actual == expected
    if "float" in expected.dtype.name:
        wide = (each.astype("float64") for each in (actual, expected))
        same = np.isclose(*wide, relative, absolute, equal_nan=True)
    if np.all(same):
        return None
    place = (*np.argwhere(~np.asarray(same))[0].tolist(),)
    return f"{actual[place]}, not {expected[place]}, at {[*place]}"


def outcome_of(route: str, model, feed: dict, judge: Callable, **options) -> Outcome:
    """`judge(outputs)` says what is wrong with them, if anything. `options` are for `tune`."""
    with tempfile.TemporaryDirectory(dir=scratch_folder()) as folder:
        path = model if isinstance(model, Path) else Path(folder, "model.onnx")
        if path != model:
            onnx.save(model, path)
        try:
            if route == "tuned":
                out = Path(folder, "out")
                loopcast.tune(
                    path, out=out, trials=0, threads=1, quiet=True, inputs=feed, **options
                )
            library = out / "module.so" if route == "tuned" else link(path, feed)
            fault = judge(run_library(library, feed))
        except loopcast.InputError as refusal:
            return Outcome("refused", str(refusal).replace(f" {path}", ""))
        except loopcast.VerificationError as failure:  # It was caught, but it is no less wrong.
            return Outcome("wrong", str(failure))
        except Exception:
            return Outcome("traceback", traceback.format_exc()[-1500:])
    return Outcome("wrong", fault) if fault else Outcome("right")


def _serve(work: Callable, names: list[str], file: Path) -> None:
    for name in names:
        result = work(name)
        with file.open("a") as lines:
            print(json.dumps([name, result]), file=lines)


def resumed(file: Path, names: Iterable[str], work: Callable[[str], Outcome]) -> dict[str, Outcome]:
    """`work` runs in children, so that a crash is one more outcome. `file` keeps the outcomes."""
    names = [*names]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.touch()

    def read() -> dict[str, Outcome]:
        return {name: Outcome(*result) for name, result in map(json.loads, file.open())}

    def finish(share: list[str]) -> None:
        while left := [name for done in [read()] for name in share if name not in done][:200]:
            child = forking.Process(target=_serve, args=(work, left, file))
            child.start()
            child.join()
            if child.exitcode:
                crash = Outcome("traceback", f"exit status {child.exitcode}")
                crashed = [name for done in [read()] for name in left if name not in done][:1]
                _serve(lambda _, crash=crash: crash, crashed, file)

    forking, count = multiprocessing.get_context("fork"), usable_cores()
    workers = [forking.Process(target=finish, args=(names[n::count],)) for n in range(count)]
    for each in workers:
        each.start()
    for each in workers:
        each.join()
    done = read()
    return {name: done[name] for name in names}


def counts(outcomes: Iterable[Outcome]) -> list[str]:
    verdicts = [each.verdict for each in outcomes]
    return [f"{verdicts.count(each):,}" for each in VERDICTS]


def faults(runs: dict[str, dict[str, Outcome]], verdicts: tuple[str, ...]) -> list[str]:
    """A table of the cases with such a verdict, if there are any."""
    rows = [
        [name, route, each.verdict, each.detail.strip().splitlines()[-1][:240].replace("|", "/")]
        for route, outcomes in runs.items()
        for name, each in outcomes.items()
        if each.verdict in verdicts
    ]
    return [table(["Case", "Route", "Outcome", "Detail"], rows)] if rows else []
