"""From a model's source to its tasks, and to the library of their choices."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tvm
from tvm import relax

from loopcast.base.cleanup import scratch_folder
from loopcast.base.errors import InputError, TvmError, gist, tvm_errors
from loopcast.checking.source import Source
from loopcast.engine.linking import ModelLinker
from loopcast.engine.loop import Engine
from loopcast.engine.run import Run
from loopcast.graph.link import view_symbol
from loopcast.graph.prepare import lower_plainly, prepare
from loopcast.graph.results import results_of
from loopcast.graph.sites import Site, find_sites
from loopcast.graph.tasks import extract_kernels
from loopcast.graph.tracing import Tracer
from loopcast.graph.views import Views, with_views
from loopcast.measure.trials import require_toolchain
from loopcast.targets.hardware import cpu_target


class Prepared(NamedTuple):
    """It has no `sites` if its sizes are in ranges, since a call then runs several tasks."""

    module: tvm.IRModule
    views: Views
    sites: Sequence[Site] | None


def ready_to_link(module: tvm.IRModule, run: Run, tracer: Tracer | None = None) -> Prepared:
    """A view is between kernels that loopcast links itself, so the Relax passes have none."""
    module, views = with_views(module, run.target) if run.algorithms.are_allowed else (module, {})
    return Prepared(module, views, find_sites(module, tracer.finish(module)) if tracer else None)


def scratch_in(stack: contextlib.ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory(dir=scratch_folder())))


@contextlib.contextmanager
def refusing(name: str) -> Iterator[None]:
    try:
        with tvm_errors():
            yield
    except TvmError as error:
        require_toolchain(cpu_target())
        raise InputError(f"TVM cannot compile {name}: {gist(error)}") from error


def prepare_source(source: Source, run: Run) -> Prepared:
    tracer = None if source.ranges else Tracer()
    try:
        with tvm_errors():
            module = prepare(source.import_module(), run.target, tracer, run.algorithms)
    except TvmError as error:
        run.progress.line(f"Its operators are tuned one by one, as fusing fails: {gist(error)}")
        module, tracer = None, tracer and Tracer()
    if module is None:
        with refusing(source.name):
            module = source.import_module()
            if tracer:
                tracer.see(module)
            module = lower_plainly(module, run.target)
    return ready_to_link(module, run, tracer)


class ModelBuild:
    """A prepared model's tasks, and the library of their present choices."""

    def __init__(
        self, prepared: Prepared, run: Run, reuse: Path | None, stack: contextlib.ExitStack
    ) -> None:
        self._kernels = kernels = extract_kernels(prepared.module, run.approximates)
        self._sites, folder = prepared.sites, scratch_in(stack)
        self.linker = ModelLinker(prepared.module, prepared.views, kernels, run, folder)
        calls = sum(each.calls for each in kernels)
        run.progress.line(f"The model has {len(self.linker.demands)} tasks, in {calls} calls.")
        self.engine = Engine(self.linker.demands, run, stack, reuse)
        self._library = folder / "module.so"
        self.results = results_of(prepared.module)

    def link(self) -> Path:
        self.linker.link(self.engine.tasks, self._library)
        return self._library

    def describe_sites(self) -> list[dict[str, Any]] | None:
        """For a summary; docs/formats.md describes the keys. A view is no call."""
        if self._sites is None:
            return None
        tasks = self.engine.tasks
        places = {id(task.demand.workload): place for place, task in enumerate(tasks)}
        tasks_of = {
            callee: places[id(each.workload)]
            for each in self._kernels
            if id(each.workload) in places
            and not (
                each.obstacle and relax.analysis.has_reshape_pattern(each.workload.module["main"])
            )
            for callee in each.callees
        }
        views = self.linker.views_with(each for each, n in tasks_of.items() if tasks[n].choice)
        described = []
        for step, within, (callee, weight_bytes, weight_bits), calls, nodes in self._sites:
            place = tasks_of.get(callee)
            if place is not None and (tasks[place].choice or callee.name not in views):
                symbol = tasks[place].demand.symbol if tasks[place].choice else callee.name
                symbol = view_symbol(callee.name) if views.get(callee.name) else symbol
                entry = {"step": step, "within": within, "task": place, "symbol": symbol}
                entry |= {"calls": calls, "weight_bytes": weight_bytes, "weight_bits": weight_bits}
                described.append(entry | {"nodes": [each._asdict() for each in nodes]})
        return described
