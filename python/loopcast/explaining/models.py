"""A whole model to explain: a tuning folder's, or one that is compiled here with no trials."""

import contextlib
import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from loopcast.base.errors import InputError
from loopcast.base.progress import Progress
from loopcast.checking.inputs import Arrays, Port, complete_inputs, read_arrays
from loopcast.checking.source import load_source
from loopcast.engine.budget import Budget
from loopcast.engine.building import ModelBuild, prepare_source, refusing, scratch_in
from loopcast.engine.entries import describe_tasks
from loopcast.engine.folder import LIBRARY
from loopcast.engine.run import Run
from loopcast.engine.task import Task
from loopcast.explaining.subjects import Subject, tuned_kernels
from loopcast.formats.summary import NAME, is_kernel, read_summary
from loopcast.graph.onnx_shapes import Shapes
from loopcast.lowering.marks import unmarked
from loopcast.lowering.schedules import replay
from loopcast.measure.machine import Machine
from loopcast.model.network import Network
from loopcast.search.searcher import Settings
from loopcast.search.sketches import Breadth
from loopcast.targets.cross import compiler_for

Entry = dict[str, Any]

_COUNTS = ("step", "task", "calls", "weight_bytes", "weight_bits")
_SITE: dict[str, type] = {
    **dict.fromkeys(_COUNTS, int),
    "within": str,
    "symbol": str,
    "nodes": list,
}
_NODE: dict[str, type] = {"position": int, "operator": str, "name": str}


@dataclasses.dataclass(frozen=True)
class Model:
    """`tasks` and `sites` are as in a summary, and `kernels` has the choices by place.

    With no `sites`, `untraced_reason` says why. The library and the inputs are made on demand.
    """

    name: str
    tasks: list[Entry]
    kernels: dict[int, Subject]
    sites: list[Entry] | None
    library: Callable[[], Path]
    inputs: Callable[[], Arrays]
    untraced_reason: str | None = None


def is_model_folder(source: Any) -> bool:
    is_folder = isinstance(source, str | os.PathLike) and os.path.isfile(Path(source, NAME))
    return is_folder and not is_kernel(read_summary(Path(source)))


def _has_form(entry: Any, form: dict[str, type]) -> bool:
    return isinstance(entry, dict) and all(isinstance(entry.get(k), t) for k, t in form.items())


def _is_sound(site: Any, tasks: int) -> bool:
    if not (_has_form(site, _SITE) and 0 <= site["task"] < tasks):
        return False
    return all(_has_form(each, _NODE) for each in site["nodes"])


def tuned_model(folder: Path, inputs: Any) -> Model:
    summary = read_summary(folder)
    tasks, sites, reason = summary["tasks"], summary.get("sites"), None
    if summary.get("ranges"):
        reason = (
            "the folder serves a range of sizes. Times are means over it, and leave out kernels "
            "with a general program. Explain the model's file, with one --shape"
        )
    elif sites is None:
        reason = "an earlier version wrote the folder. Tune into it again"
    elif not (isinstance(sites, list) and all(_is_sound(each, len(tasks)) for each in sites)):
        raise InputError(f"The sites in {folder / NAME} are damaged. Tune again.")

    def arrays() -> Arrays:
        ports = [Port(each["name"], each["dtype"], each["shape"]) for each in summary["arguments"]]
        return complete_inputs(ports, {}, read_arrays(inputs))

    # A view is never called, and earlier versions did not store its kernel.
    running = {place for place, each in enumerate(tasks) if each["status"] != "skipped"}
    called = sorted(running | {each["task"] for each in sites or ()})
    subjects = tuned_kernels(folder, summary, [tasks[place] for place in called])
    kernels, library = dict(zip(called, subjects, strict=True)), folder.absolute() / LIBRARY
    return Model(str(folder), tasks, kernels, sites, lambda: library, arrays, reason)


class _Unchecked(Machine):
    """Interpreting a model's kernels takes minutes, and an explanation publishes none of them."""

    @property
    def checker(self) -> None:
        return None


def _choice_of(task: Task, model: str) -> Subject:
    choice, defined = task.choice, task.variant.workload
    module = replay(defined.serialized, choice.trace).mod if choice else defined.module
    return Subject(f"{model}, {task.name}", module, unmarked(defined.module))


def compiled_model(
    workload: Any,
    shapes: Shapes | None,
    inputs: Any,
    machine: Machine,
    weights: str | os.PathLike[str] | None,
    progress: Progress,
    stack: contextlib.ExitStack,
) -> Model:
    """With the choices of `tune --trials 0`, through the same cache. `stack` owns its files."""
    progress.stage("Importing the model")
    source = load_source(workload, shapes, inputs)
    if source.ranges:
        raise InputError("A model is explained at one size. Give --shape with no range.")
    machine = machine if machine.executor else _Unchecked(**vars(machine))
    compiler_for(machine.targets[0])
    network = Network.for_target(machine.targets[0], weights)
    settings = Settings(network, machine.device, mappings=Breadth.PRUNED)
    run = Run(scratch_in(stack), machine, settings, Budget(0, None), 0, False, progress)
    build = ModelBuild(prepare_source(source, run), run, None, stack)
    build.engine.tune()

    def library() -> Path:
        progress.stage("Linking the model")
        with refusing(source.name):
            return build.link()

    tasks = build.engine.tasks
    kernels = {place: _choice_of(each, source.name) for place, each in enumerate(tasks)}
    sites = build.describe_sites()
    return Model(source.name, describe_tasks(tasks), kernels, sites, library, lambda: source.inputs)
