"""MetaSchedule on a whole model: stock_model.py ARM NETWORK THREADS SECONDS FOLDER

The arm `stock` is its default: evolutionary search with an XGBoost model. `random` is random
search, which spends next to nothing on choosing candidates. Both measure in batches of 4, since
with the default of 64 they would reach only a few tasks in minutes. The seconds are for tuning
alone; lowering and compiling come on top. An arm goes on past them until every task has had a
batch, since one unscheduled task would decide the model's time.
"""

import json
import os
import shutil
import sys
import time
from pathlib import Path

import onnx
import tvm
from networks import SHAPES, network_file
from relief import relieve_stock
from tvm import relax
from tvm.ir.utils import derived_object
from tvm.relax.frontend.onnx import from_onnx
from tvm.s_tir import meta_schedule as ms

from loopcast.targets.hardware import cpu_target

ARMS = {"stock": {}, "random": {"strategy": "replay-trace", "cost_model": "random"}}


@derived_object
class Deadline(ms.measure_callback.PyMeasureCallback):
    def __init__(self, seconds: float) -> None:
        self.end, self.trials = time.monotonic() + seconds, 0
        self.measured_tasks: set[int] = set()
        self.has_passed = False

    def apply(self, scheduler, task, candidates, _builds, _results) -> None:
        self.trials += len(candidates)
        self.measured_tasks.add(task)
        unfinished = {i for i, each in enumerate(scheduler.tasks_) if not each.is_terminated}
        if time.monotonic() > self.end and unfinished <= self.measured_tasks:
            self.has_passed = True
            raise TimeoutError


def main(arm: str, name: str, threads: str, seconds: str, out: str) -> None:
    os.environ["TVM_NUM_THREADS"] = threads
    relieve_stock()
    target, folder = cpu_target(threads=int(threads)), Path(out)
    module = from_onnx(onnx.load(network_file(name)), SHAPES.get(name))
    steps = [relax.transform.DecomposeOpsForInference(), relax.transform.CanonicalizeBindings()]
    with target:
        module = tvm.transform.Sequential([*steps, relax.get_pipeline("zero")])(module)
    shutil.rmtree(folder, ignore_errors=True)  # A run that was cut off would lend it records.
    start, deadline = time.monotonic(), Deadline(float(seconds))
    try:
        ms.relax_integration.tune_relax(
            module,
            {},
            target,
            out,
            10**6,
            num_trials_per_iter=4,
            builder=ms.builder.LocalBuilder(),
            runner=ms.runner.LocalRunner(),
            measure_callbacks=[*ms.MeasureCallback.create("default"), deadline],
            seed=0,
            **ARMS[arm],
        )
    except RuntimeError:  # What TVM makes of the deadline's exception.
        if not deadline.has_passed:
            raise
    summary = {"trials": deadline.trials, "seconds": time.monotonic() - start}
    with target:
        module = relax.transform.MetaScheduleApplyDatabase(out)(module)
    tvm.compile(module, target).export_library(str(folder / "module.so"))
    (folder / "summary.json").write_text(json.dumps(summary))


if __name__ == "__main__":
    main(*sys.argv[1:])
