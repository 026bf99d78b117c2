"""Tunes one kernel for ranges of its sizes. Its pieces are tasks, as a model's kernels are."""

import contextlib
import math
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tvm

from loopcast.base.cleanup import scratch_folder
from loopcast.base.errors import InputError, VerificationError
from loopcast.engine.entries import describe_whole
from loopcast.engine.folder import Folder, Summary
from loopcast.engine.loop import Engine
from loopcast.engine.original import Original
from loopcast.engine.parallel import map_in_threads
from loopcast.engine.ranged import Plan, Point, piece_demands, plan_of, points_to_check, require_cpu
from loopcast.engine.records import file_choices
from loopcast.engine.run import Run
from loopcast.engine.verify import Untunable
from loopcast.lowering.general import general_program
from loopcast.lowering.marks import marked
from loopcast.lowering.piece_tables import compile_tables, kernel_entry, kernel_table, size_check
from loopcast.lowering.pieces import cut_into_pieces
from loopcast.lowering.safety import link_guarded
from loopcast.lowering.widening import has_narrow_sums, widened
from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.builder import build_all
from loopcast.measure.timing import Kernel
from loopcast.workloads.signature import describe_arguments
from loopcast.workloads.sizes import Range, extent_of
from loopcast.workloads.values import bind_values, fixed_sizes, with_ranges
from loopcast.workloads.workload import Workload

_WHOLE = "whole_kernel"


class _Publisher:
    def __init__(
        self,
        workload: Workload,
        values: Mapping[str, Any],
        run: Run,
        folder: Folder,
        stack: contextlib.ExitStack,
    ) -> None:
        self._workload, self._values = workload, values
        self._run, self._folder, self._stack = run, folder, stack
        self._ranges = {name: each for name, each in values.items() if isinstance(each, Range)}
        self._function = function = with_ranges(workload.module, values)
        self._computed = (has_narrow_sums(function) and widened(function)) or function
        self._pieces = cut_into_pieces(self._computed)
        self._demands = (
            piece_demands(workload.name, self._pieces, 1, run.approximates) if self._pieces else {}
        )
        self.engine = Engine([*self._demands.values()], run, stack)

    def _general_object(self) -> Path:
        function = marked(tvm.IRModule({"main": self._computed}), self._run.approximates)["main"]
        module = tvm.IRModule({"main": general_program(function, self._run.threads)})
        (build,) = build_all([(module, self._run.target)], math.inf, symbol=_WHOLE)
        if build.failure:
            raise InputError(f"TVM cannot build {self._workload.name}: {build.failure.detail}")
        self._stack.callback(remove_artifact, build.path)
        return build.path.with_suffix(".o")

    def _link(self, plan: Plan | None) -> Path:
        shapes = {
            str(each.name): [*map(extent_of, getattr(each.ty, "shape", ()))]
            for each in self._function.params
        }
        if not (check := size_check(shapes)):
            raise InputError("A size in a range must be a whole dimension of one of its buffers.")
        tables, run = [check], self._run
        if plan:
            kernels = [each.kernel for each in plan.programs]
            symbols, objects = (
                [k.symbol for k in kernels],
                [k.path.with_suffix(".o") for k in kernels],
            )
            tables += [
                kernel_table(_WHOLE, plan.ladders, plan.pieces.operands, symbols, run.threads)
            ]
        else:
            objects = [self._general_object()]
        folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(dir=scratch_folder())))
        fixed = fixed_sizes(self._workload.module, self._values)
        tables.append(kernel_entry(_WHOLE, self._function, fixed))
        objects.append(compile_tables(tables, run.target, folder))
        return link_guarded(objects, run.target, folder)

    def _check_at(self, point: Point, library: Path) -> Summary:
        name, executor = self._workload.name, self._run.checker
        assert executor
        binding = bind_values(self._workload.module, {**self._values, **point})
        with contextlib.ExitStack() as stack:
            fixed = Workload(name, binding.fixing(binding.constants))
            original = Original(fixed, self._run.target, stack, is_timed=False)
            if not original.counts.stored_bytes:
                return {}
            verifier = original.run(executor)
            signature, bound = original.signature, original.counts.index_bound
            check = verifier.check(Kernel(library, signature, bound, scalars=binding.scalars))
        if failure := check.fault if check.error is None else check.failure(verifier.tolerance):
            sizes = ", ".join(f"{key}={size}" for key, size in point.items())
            raise VerificationError(
                f"{name} is not published, as it fails for {sizes} ({failure})."
            )
        return {
            "error": check.error,
            "tolerance": verifier.tolerance,
            "reference": original.reference,
        }

    def _checked(self, library: Path, plan: Plan | None) -> Summary:
        if not self._run.checker:
            return {"unverified_reason": self._run.unchecked_reason}
        points = points_to_check(self._ranges, [plan] if plan else [])
        try:
            results = map_in_threads(
                lambda each: self._check_at(each, library), points, self._run.progress, "Checking"
            )
        except Untunable as reason:
            return {"unverified_reason": str(reason)}
        if not (results := [*filter(None, results)]):
            return {"unverified_reason": "it does no work"}
        worst = max(results, key=lambda each: each["error"] / (each["tolerance"] or 1))
        return {"verified": True, "compared": 1.0, "checked_sizes": points, **worst}

    def publish(self, is_finished: bool) -> Summary:
        tasks = self.engine.tasks
        by_sizes = dict(zip(self._demands, tasks, strict=True))
        plan = plan_of(self._pieces, by_sizes) if self._pieces else None
        library = self._link(plan)
        fixed = {name: each for name, each in self._values.items() if name not in self._ranges}
        entries = {
            **describe_whole(tasks),
            "workload": self._workload.name,
            "input_digest": self._workload.digest,
            "is_kernel": True,
            "values": fixed,
            "ranges": {name: [*each] for name, each in self._ranges.items()},
            "timed_sizes": {name: each.middle for name, each in self._ranges.items()},
            "general_kernels": int(not plan),
            "arguments": describe_arguments(self._function),
            **self._checked(library, plan),
        }
        return self._folder.publish(
            library, entries, lambda own: file_choices(own, tasks, self._run.target), is_finished
        )

    def publish_first(self) -> None:
        """Checking every size again would take longer than the trials between two results."""
        if not self._folder.has_result:
            self.publish(False)


def tune_ranged_kernel(
    workload: Workload, run: Run, folder: Folder, values: Mapping[str, Any]
) -> Summary:
    """Of the `values`, some are ranges."""
    require_cpu(run.target)  # The ranges may be those of the folder's earlier run.
    folder.begin((folder.earlier or {}).get("input_digest") == workload.digest)
    with contextlib.ExitStack() as stack:
        publisher = _Publisher(workload, values, run, folder, stack)
        publisher.engine.tune(publisher.publish_first)
        return publisher.publish(True)
