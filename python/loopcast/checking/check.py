"""Holds a model's outputs against those of the same model with no rewrite and no schedule."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tvm

from loopcast.base.errors import InputError
from loopcast.graph.prepare import export, lower_plainly
from loopcast.measure.site import LOCAL_CPU, ORIGINAL_TIMEOUT, Site
from loopcast.targets.hardware import cpu_target


def output_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The largest difference, over the largest expected value. Integers must be equal."""
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return math.inf
    if expected.dtype.kind != "f":
        return 0.0 if np.array_equal(actual, expected) else math.inf
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    gap = np.abs(actual[finite].astype("float64") - expected[finite]).max(initial=0)
    scale = float(np.abs(expected[finite]).max(initial=0))
    return 0.0 if gap == 0 else float(gap) / scale if scale and np.isfinite(gap) else math.inf


class ModelCheck:
    """Runs the plain model once on this machine's CPU. Its files go in `folder`."""

    def __init__(self, module: tvm.IRModule, inputs: Sequence[np.ndarray], folder: Path) -> None:
        self._folder = folder
        np.savez(folder / "inputs.npz", *inputs)
        target, self.library = cpu_target(threads=1), folder / "plain.so"
        export(lower_plainly(module, target), target, self.library)
        reply = self._run(self.library, LOCAL_CPU, 1, "expected.npz")
        advice = "Give valid ones with --inputs FILE.npz."
        if "value" not in reply:
            raise InputError(
                f"The untuned model does not run on its inputs ({reply['detail']}). {advice}"
            )
        with np.load(folder / "expected.npz") as outputs:
            if any(each.size and np.isnan(each).all() for each in outputs.values()):
                raise InputError(f"On its inputs, an output of the model is all NaN. {advice}")
        self.original_seconds: float = reply["value"]

    def _run(self, library: Path, site: Site, threads: int, outputs: str) -> dict:
        files = {"inputs": self._folder / "inputs.npz", "outputs": self._folder / outputs}
        job = {key: str(path) for key, path in (files | {"path": library}).items()}
        return site.run([{**job, "kind": "model", "threads": threads}], ORIGINAL_TIMEOUT)[0]

    def measure(self, library: Path, site: Site, threads: int) -> tuple[float, float | None]:
        """Its error and the time of a call. The error is infinite if it does not run."""
        seconds = self._run(library, site, threads, "actual.npz").get("value")
        if seconds is None:
            return math.inf, None
        with (
            np.load(self._folder / "actual.npz") as actual,
            np.load(self._folder / "expected.npz") as expected,
        ):
            errors = [output_error(actual[name], values) for name, values in expected.items()]
        return max(errors, default=0.0), seconds
