"""`loopcast tune`: from a workload to a folder with a verified library."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from loopcast.base.errors import InputError
from loopcast.base.files import refuse_overwriting, require_writable
from loopcast.base.progress import Progress
from loopcast.base.settings import require_at_least
from loopcast.checking.source import is_model, load_source
from loopcast.database.storage import RECORDS, WORKLOADS
from loopcast.engine.budget import Budget
from loopcast.engine.folder import RESULT_FILES, output_folder
from loopcast.engine.run import TABLE, Run
from loopcast.explaining.explain import explain
from loopcast.measure.machine import find_machine
from loopcast.measure.worker import shared_worker
from loopcast.model.network import Network
from loopcast.search.searcher import Settings
from loopcast.search.sketches import Breadth
from loopcast.targets.devices import Device
from loopcast.tuning.kernel import tune_kernel
from loopcast.tuning.model import tune_model
from loopcast.workloads.workload import Workload, load_workload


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
    weights: str | os.PathLike[str] | None = None,
    tensorize: bool = True,
    libm: bool = False,
    values: Mapping[str, Any] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    outputs: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    reuse: str | os.PathLike[str] | None = None,
    html: str | os.PathLike[str] | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Tunes an operator's spelling, a .py or .onnx file, an IRModule or a PrimFunc into `out`.

    Gives what it writes to summary.json. docs/tuning.md and docs/models.md describe the arguments.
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
    budget = Budget(trials, time)
    shared_worker().start()
    with Progress(quiet) as progress:
        progress.stage("Reading the workload")
        source = (
            load_source(workload, shapes, inputs, outputs) if is_whole else load_workload(workload)
        )
        progress.stage("Finding the device")
        machine = find_machine(target, device, [threads], rpc, rpc_key)
        network = Network.for_target(machine.targets[0], weights)
        settings = Settings(network, machine.device, mappings=Breadth.PRUNED if tensorize else None)
        run = Run(Path(out), machine, settings, budget, seed, libm, progress)
        if machine.absence:
            progress.line(machine.absence)
        with output_folder(run) as folder:
            if isinstance(source, Workload):
                summary = tune_kernel(source, run, folder, dict(values or {}))
            else:
                summary = tune_model(source, run, folder, Path(reuse) if reuse else None)
    if html:
        where = {"target": run.target, "device": machine.device}
        explain(run.folder, **where, advice=0, html=html, weights=weights)
    return summary
