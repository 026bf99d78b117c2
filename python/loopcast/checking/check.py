"""Judges a model's library against its reference, and times it."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import tvm

from loopcast.base.errors import InputError, TvmError, tvm_errors
from loopcast.base.terminal import escaped
from loopcast.checking.blame import bisect_nodes, blame_import
from loopcast.checking.inputs import is_float
from loopcast.checking.reference import ADVICE, ONNXRUNTIME_TIMEOUT, Reference, RunFailure
from loopcast.checking.source import Source
from loopcast.checking.tolerance import Finding
from loopcast.measure.executor import ORIGINAL_TIMEOUT, Executor
from loopcast.measure.interpreter import UNJUDGED
from loopcast.measure.worker import Job


@dataclasses.dataclass(frozen=True)
class Verdict:
    """`error` and `tolerance` are those of the output that is nearest to failing, or that fails.

    `failure` is a sentence about it. A library that fails is not timed. `reference_seconds` and
    `speedup` are onnxruntime's, and are None unless both ran in turn on this machine's CPU.
    """

    error: float
    tolerance: float
    failure: str | None = None
    seconds: float | None = None
    reference_seconds: float | None = None
    speedup: float | None = None
    unjudged: str | None = None  # Why the interpreter can say nothing of it.

    @property
    def passed(self) -> bool:
        return self.failure is None


def _closeness(finding: Finding) -> tuple[float, float]:
    return finding.error / finding.tolerance if finding.tolerance else 0, finding.tolerance


def _where(reference: Reference) -> str:
    sizes = " and ".join(f"{name} is {size}" for name, size in reference.source.point.items())
    return escaped(f", where {sizes}") if sizes else ""


def _runs(reference: Reference, library: Path, executor: Executor, threads: int) -> bool:
    try:
        reference.outputs_of({"path": str(library)}, executor, threads)
    except RunFailure:
        return False
    return True


class ModelCheck:
    """Runs the reference at once, in a child. Its files go in `folder`."""

    def __init__(self, source: Source, folder: Path) -> None:
        self._graph, self._first = source.graph, Reference(source, folder)
        self._reference = self._first  # The one that a failure is blamed on.
        self._by_sizes = {(*source.point.values(),): self._first}
        self.reference, self.reference_reason = self._reference.kind, self._reference.reason
        self._wrong_outputs = [*range(len(self._graph.results))]
        for each in self._reference.expected:
            if each.size and is_float(each.dtype) and np.isnan(each).all():
                raise InputError(f"On its inputs, an output of the model is all NaN. {ADVICE}")

    def _output(self, number: int) -> str:
        return f"The output '{escaped(self._graph.outputs()[number].name)}'"

    def _times(self, library: Path, executor: Executor, threads: int) -> Job:
        job = {"kind": "model_time", "path": str(library), "threads": threads, "timed": True}
        job |= self._reference.job
        if (onnx := self._reference.onnx_path) and not executor.gpu and not executor.tracker:
            (reply,) = executor.run([job | {"onnx": str(onnx.absolute())}], ONNXRUNTIME_TIMEOUT)
            if "value" in reply:
                return reply["value"]
        (reply,) = executor.run([job], ORIGINAL_TIMEOUT)
        if "failure" in reply:
            raise RunFailure(escaped(reply["detail"]))
        return reply["value"]

    def _references(self, points: Sequence[Mapping[str, int]]) -> list[Reference]:
        if new := [each for each in points if (*each.values(),) not in self._by_sizes]:
            for each in self._first.at(new):
                self._by_sizes[(*each.source.point.values(),)] = each
        wanted = (self._by_sizes[(*each.values(),)] for each in points)
        return [*dict.fromkeys([self._first, *wanted])]

    def judge(
        self,
        library: Path,
        executor: Executor,
        threads: int,
        timed: bool = True,
        points: Sequence[Mapping[str, int]] = (),
    ) -> Verdict:
        """On the source's inputs, and with its ranges at each of the `points`."""
        self._wrong_outputs = [*range(len(self._graph.results))]
        references, findings, self._reference = self._references(points), [], self._first
        try:
            runs = self._first.outputs_at(references, {"path": str(library)}, executor, threads)
            for reference, actual in zip(references, runs, strict=True):
                findings += (own := reference.compare(actual))
                if wrong := [number for number, each in enumerate(own) if each.fault]:
                    self._wrong_outputs, self._reference = wrong, reference
                    error, tolerance, fault = own[wrong[0]]
                    sentence = f"{self._output(wrong[0])} {fault}{_where(reference)}."
                    return Verdict(error, tolerance, sentence)
            error, tolerance, _ = max(findings, key=_closeness, default=Finding(0, 0))
            return Verdict(
                error, tolerance, **self._times(library, executor, threads) if timed else {}
            )
        except RunFailure as failure:
            unjudged = str(failure).partition(UNJUDGED)[2] or None
            alone = (e for e in references if not _runs(e, library, executor, threads))
            failing = next(alone, None) if references[1:] else None
            self._reference, where = failing or self._first, _where(failing) if failing else ""
            sentence = f"The library does not run{where}: {failure}."
            return Verdict(math.inf, 0.0, sentence, unjudged=unjudged)

    def first_difference(
        self, compile: Callable[[tvm.IRModule], Path], executor: Executor, threads: int
    ) -> str:
        """A sentence on where the library that was judged last goes wrong.

        `compile` makes a library of an imported module, in the way that this one was made. It is
        called about log2(nodes) times, and only if the import is not to blame.
        """
        outputs = [self._graph.results[number] for number in self._wrong_outputs]

        def build(start: Reference) -> Job:
            return {"path": str(compile(start.source.import_module()))}

        # A part of the graph may fail to compile where the whole did not.
        if self.reference == "onnxruntime":
            with contextlib.suppress(InputError):
                if found := blame_import(self._reference, outputs):
                    return (
                        f"The first to differ is {found[0]}, already as it is imported: "
                        f"its result {found[1]}."
                    )
        if self.reference != "outputs":
            with contextlib.suppress(InputError, TvmError), tvm_errors():
                if found := bisect_nodes(self._reference, outputs, build, executor, threads):
                    return (
                        f"The first to differ is {found[0]}, once loopcast has compiled it: "
                        f"its result {found[1]}."
                    )
        output, nodes = self._output(self._wrong_outputs[0]), self._graph.ancestors(outputs[:1])
        return f"{output} comes from {nodes[-1]}." if nodes else f"{output} comes from no node."
