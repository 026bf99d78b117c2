"""`loopcast tune`: from a workload to a folder with a verified library."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from loopcast.base.errors import InputError
from loopcast.base.files import refuse_overwriting, require_writable
from loopcast.base.progress import Progress
from loopcast.base.settings import require_at_least
from loopcast.bundles.folder import open_bundle
from loopcast.bundles.results import Results
from loopcast.checking.source import is_model, load_source
from loopcast.database.storage import RECORDS, WORKLOADS
from loopcast.engine.budget import Budget
from loopcast.engine.bundled import take_results_in
from loopcast.engine.folder import RESULT_FILES, output_folder
from loopcast.engine.ranged import require_cpu
from loopcast.engine.run import TABLE, Errand, Run
from loopcast.explaining.explain import explain
from loopcast.graph.onnx_shapes import Shapes
from loopcast.lowering.cuda import require_compiler
from loopcast.measure.machine import Machine, find_distant_machine, find_machine
from loopcast.measure.worker import shared_worker
from loopcast.model.network import Network
from loopcast.search.searcher import Settings
from loopcast.search.sketches import Breadth
from loopcast.targets.cross import compiler_for
from loopcast.targets.devices import Device
from loopcast.tuning.kernel import tune_kernel
from loopcast.tuning.model import tune_model
from loopcast.workloads.sizes import Range
from loopcast.workloads.values import read_ranges
from loopcast.workloads.workload import Workload, load_workload


def _purpose(source: Any, machine: Machine, values: Any, libm: bool) -> dict[str, Any]:
    """What tells a bundle's run from others. The trials may be raised, and the seed changed."""
    inputs = getattr(source, "inputs", {})
    return {
        "command": "tune",
        "workload": source.digest,
        "shapes": {name: [*each.shape] for name, each in inputs.items()},
        "values": {name: str(each) for name, each in (values or {}).items()},
        "target": str(machine.targets[0]),
        "libm": libm,
    }


def _has_ranges(source: Any, values: Mapping[str, Any]) -> bool:
    if isinstance(source, Workload):
        return any(isinstance(each, Range) for each in read_ranges(values).values())
    return bool(source.ranges)


def _open_errand(
    path: Path, out: Path, purpose: dict[str, Any], machine: Machine, stack: contextlib.ExitStack
) -> Errand:
    if machine.targets[0].kind.name == "cuda":
        require_compiler(machine.targets[0])  # The library that is published is compiled here.
    bundle = stack.enter_context(open_bundle(path, out, purpose, machine.targets[0]))
    return Errand(bundle, Results(bundle))


def tune(
    workload: Any,
    *,
    out: str | os.PathLike[str],
    trials: int | None = None,
    time: float | None = None,
    threads: int | None = None,
    seed: int = 0,
    target: Any = None,
    device: Device = None,
    rpc: str | None = None,
    rpc_key: str | None = None,
    bundle: str | os.PathLike[str] | None = None,
    weights: str | os.PathLike[str] | None = None,
    tensorize: bool = True,
    libm: bool = False,
    values: Mapping[str, Any] | None = None,
    shapes: Shapes | None = None,
    inputs: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    outputs: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    reuse: str | os.PathLike[str] | None = None,
    html: str | os.PathLike[str] | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Tunes an operator's spelling, a .py or .onnx file, an IRModule or a PrimFunc into `out`.

    Gives what it writes to summary.json, and the state of any `bundle`. docs/tuning.md,
    docs/models.md and docs/measuring.md describe the arguments.
    """
    require_at_least(0, trials=trials or 0, time=time or 0)
    require_writable(html)
    written = [Path(out, name) for name in (*RESULT_FILES, WORKLOADS, RECORDS, TABLE)]
    refuse_overwriting([html, *written], [workload, device, weights, inputs, outputs])
    refuse_overwriting([html], [reuse], unread=".html")
    is_whole = is_model(workload)
    if not is_whole and (shapes or reuse or inputs is not None or outputs is not None):
        raise InputError(
            "--shape, --inputs, --outputs and --reuse are for whole models, and this is a kernel."
        )
    if is_whole and values:
        raise InputError("--value is for kernels. A model's sizes come from --shape.")
    if bundle and (time is not None or trials == 0):
        raise InputError(
            "A bundle holds a number of trials, so give --trials above 0, and no --time. Its "
            "runner takes a time limit of its own."
        )
    budget = Budget(trials, time)
    shared_worker().start()
    with Progress(quiet) as progress, contextlib.ExitStack() as stack:
        progress.stage("Reading the workload")
        source = (
            load_source(workload, shapes, inputs, outputs) if is_whole else load_workload(workload)
        )
        progress.stage("Finding the device")
        errand = None
        if bundle:
            machine = find_distant_machine(target, device, [threads], rpc)
            purpose = _purpose(source, machine, values, libm)
            errand = _open_errand(Path(bundle), Path(out), purpose, machine, stack)
            machine = machine.measured_on(errand.results.hardware)
        else:
            machine = find_machine(target, device, [threads], rpc, rpc_key)
        if _has_ranges(source, values or {}):
            require_cpu(machine.targets[0])
        compiler_for(machine.targets[0])  # Its absence is not the fault of any kernel.
        network = Network.for_target(machine.targets[0], weights)
        settings = Settings(network, machine.device, mappings=Breadth.PRUNED if tensorize else None)
        run = Run(Path(out), machine, settings, budget, seed, libm, progress, errand=errand)
        if machine.absence:
            progress.line(machine.absence)
        with output_folder(run) as folder:
            take_results_in(run)
            if isinstance(source, Workload):
                summary = tune_kernel(source, run, folder, dict(values or {}))
            else:
                summary = tune_model(source, run, folder, Path(reuse) if reuse else None)
    if html:
        where = {"target": run.target, "device": machine.device}
        explain(run.folder, **where, advice=0, html=html, weights=weights)
    return summary | ({"bundle": errand.results.state()} if errand else {})
