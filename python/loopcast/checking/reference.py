"""A model's expected outputs, and how far rounding can move them."""

import copy
import itertools
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from loopcast.base.errors import InputError, TvmError, gist, tvm_errors
from loopcast.base.terminal import escaped
from loopcast.checking.source import Source
from loopcast.checking.tolerance import Comparison, Finding
from loopcast.checking.unscheduled import export_unscheduled
from loopcast.measure.array_files import read_arrays, write_arrays
from loopcast.measure.executor import LOCAL_CPU, ORIGINAL_TIMEOUT, Executor
from loopcast.measure.trials import require_toolchain
from loopcast.measure.worker import Job
from loopcast.targets.hardware import cpu_target

ADVICE = "Give valid ones with --inputs FILE.npz."
# To load a model, or for one call. Longer is taken for a hang.
ONNXRUNTIME_TIMEOUT = 120.0
# A few perturbed runs explain most differences. A rare tie takes many.
_DRAWS = (2, 8, 32)
# The runs' outputs wait on the disk.
_MOST_DRAW_BYTES = 1 << 30
_BAD_INDEX = re.compile(r"while running .*(out of (data )?(bounds|range)|invalid indice)", re.I)


class RunFailure(Exception):
    """A child has failed, crashed or hung. The text says how."""


class Reference:
    """Runs it at once, on this machine's CPU. Its files go in `folder`.

    `kind` is "onnxruntime", "outputs" or "unscheduled". `reason` says why it is not the first.
    """

    def __init__(self, source: Source, folder: Path) -> None:
        self.folder = folder
        self._sizes = [self]  # It and its copies at other sizes, which share this list.
        self._take_inputs(source)
        self.onnx_path = source.graph.onnx_path  # None once onnxruntime has failed on it.
        self._perturbed: dict[Path | None, Job] = {}  # By `onnx_path`. Other sizes share them.
        self._unscheduled: Job | None = None
        self.reason: str | None = None if self.onnx_path else "it is no ONNX file"
        if source.outputs is None:
            self.expected = self._compute()
            self.kind = "onnxruntime" if self.onnx_path else "unscheduled"
        else:
            self.expected, self.kind, self.reason = source.outputs, "outputs", "they were given"

    def _take_inputs(self, source: Source) -> None:
        self.source = source
        self._own = Path(tempfile.mkdtemp(prefix="reference-", dir=self.folder))
        self.job: Job = {"inputs": str(self._own / "inputs.npz"), "names": [*source.inputs]}
        write_arrays(self.job["inputs"], source.inputs.values())
        self._computed: list[np.ndarray] | None = None
        self._draws: list[Path] = []

    def at(self, points: Sequence[Mapping[str, int]]) -> list["Reference"]:
        """The same at other sizes. One who gives outputs has no trust in onnxruntime."""
        uses_onnx = self.onnx_path if self.kind == "onnxruntime" else None
        job = {"onnx": str(uses_onnx.absolute())} if uses_onnx else self.unscheduled()
        others = [copy.copy(self) for _ in points]
        for other, point in zip(others, points, strict=True):
            other._take_inputs(self.source.at(point))
            other.onnx_path = uses_onnx
            other.kind = "onnxruntime" if uses_onnx else "unscheduled"
        try:
            for other, outputs in zip(others, self.outputs_at(others, job), strict=True):
                other.expected = other._computed = outputs
        except RunFailure as failure:
            raise InputError(
                f"The model's reference does not run in all of its ranges ({failure}). Narrow them."
            ) from None
        self._sizes += others
        return others

    def _run(
        self, job: Job, calls: list[tuple[Any, Path]], executor: Executor, threads: int
    ) -> None:
        job = self.job | job | {"kind": "model_outputs", "threads": threads}
        timeout = ONNXRUNTIME_TIMEOUT if "onnx" in job else ORIGINAL_TIMEOUT
        (reply,) = executor.run([job | {"calls": [[*map(str, each)] for each in calls]}], timeout)
        if "failure" in reply:
            raise RunFailure(escaped(reply["detail"]))

    def outputs_of(
        self, job: Job, executor: Executor = LOCAL_CPU, threads: int = 1
    ) -> list[np.ndarray]:
        """Of the library at the job's "path", or of its "onnx" file."""
        return next(self.outputs_at([self], job, executor, threads))

    def outputs_at(
        self,
        references: Sequence["Reference"],
        job: Job,
        executor: Executor = LOCAL_CPU,
        threads: int = 1,
    ) -> Iterator[list[np.ndarray]]:
        """For the inputs of each, with the model loaded once."""
        calls = [(each.job["inputs"], each._own / "outputs.npz") for each in references]
        self._run(job, calls, executor, threads)
        for _, file in calls:
            outputs = read_arrays(file)
            file.unlink()
            yield outputs

    def unscheduled(self) -> Job:
        self._unscheduled = self._unscheduled or self._exported(perturb=False)
        return self._unscheduled

    def _exported(self, perturb: bool) -> Job:
        path, module = self._own / f"unscheduled-{perturb}.so", self.source.import_module()
        try:
            with tvm_errors():
                export_unscheduled(module, path, perturb)
        except TvmError as error:
            require_toolchain(cpu_target())
            raise InputError(f"TVM cannot compile {self.source.name}: {gist(error)}") from error
        return {"path": str(path)}

    def _compute(self) -> list[np.ndarray]:
        if self._computed is None and self.onnx_path:
            try:
                self._computed = self.outputs_of({"onnx": str(self.onnx_path.absolute())})
            except RunFailure as failure:
                if self.source.outputs is None:
                    if _BAD_INDEX.search(str(failure)):
                        refusal = f"onnxruntime refuses the model's inputs ({failure}). {ADVICE}"
                        raise InputError(refusal) from None
                    self.reason = f"onnxruntime cannot run it: {failure}"
                self.onnx_path = None
        if self._computed is None:
            try:
                self._computed = self.outputs_of(self.unscheduled())
            except RunFailure as failure:
                refusal = f"The untuned model does not run on its inputs ({failure}). {ADVICE}"
                raise InputError(refusal) from None
        return self._computed

    def _perturbed_job(self) -> Job:
        if not self.onnx_path:
            return self._exported(perturb=True)
        from loopcast.checking.onnx_graph import OnnxGraph  # They need onnx, which is optional.
        from loopcast.checking.onnx_noise import perturbed_model

        graph = self.source.graph
        assert isinstance(graph, OnnxGraph)
        return {"onnx": str(graph.save(perturbed_model(graph), self.folder))}

    def _perturbed_runs(self, first: int, count: int) -> Iterator[list[np.ndarray]]:
        """The noise is seeded, so a longer series starts with the same runs."""
        if len(self._draws) < count:
            if self.onnx_path not in self._perturbed:
                self._perturbed[self.onnx_path] = self._perturbed_job()
            # Loading it takes longest, and other sizes will want their first runs too.
            group = [
                each
                for each in self._sizes
                if each is self or (not (first or each._draws) and each.onnx_path == self.onnx_path)
            ]
            files = {e: [e._own / f"draw-{number}.npz" for number in range(count)] for e in group}
            calls = [(each.job["inputs"], file) for each, own in files.items() for file in own]
            self._run(self._perturbed[self.onnx_path], calls, LOCAL_CPU, 1)
            for each, own in files.items():
                each._draws = own
        return map(read_arrays, self._draws[first:count])

    def compare(self, actual: list[np.ndarray]) -> list[Finding]:
        """A finding for each output. The reference is perturbed only if the tight bound fails."""
        if len(actual) != len(self.expected):
            return [Finding(np.inf, 0.0, f"is one of {len(actual)}, not of {len(self.expected)}")]
        comparisons = [*map(Comparison, actual, self.expected)]
        findings = [each.finding() for each in comparisons]
        affordable = _MOST_DRAW_BYTES // max(sum(each.nbytes for each in self.expected), 1)
        counts = [min(count, max(affordable, _DRAWS[0])) for count in _DRAWS]
        for first, count in itertools.pairwise([0, *counts]):
            open_ones = [
                n for n, c in enumerate(comparisons) if findings[n].fault and not c.mismatch
            ]
            if not open_ones or count <= first:
                break
            try:
                unperturbed = self._compute()
                for perturbed in self._perturbed_runs(first, count):
                    for number in open_ones:
                        comparisons[number].allow(perturbed[number], unperturbed[number])
            except (RunFailure, InputError) as failure:
                note = f" (the reference could not be perturbed: {failure})"
                return [f._replace(fault=f.fault and f.fault + note) for f in findings]
            for number in open_ones:
                findings[number] = comparisons[number].finding()
        return findings
