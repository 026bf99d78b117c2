"""One run of stock `tune_tir` for a one-thread kernel: stock.py ARM WORKLOAD TRIALS SEED OUT.json

All is at its default, but for what the arm names, and relief.py. It works on as many cores as the
process may use.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

START = time.monotonic()
os.environ["TVM_NUM_THREADS"] = "1"

from relief import relieve_stock  # noqa: E402
from tvm.ir.utils import derived_object  # noqa: E402
from tvm.s_tir import meta_schedule as ms  # noqa: E402
from tvm.s_tir.meta_schedule.post_optimization.space import Space  # noqa: E402

import loopcast  # noqa: E402
from loopcast.lowering.schedules import trace_text  # noqa: E402
from loopcast.targets.hardware import cpu_target, usable_cores  # noqa: E402
from loopcast.workloads.workload import load_workload  # noqa: E402


class Curve:
    """The best schedule at each power of two of trials, by the times that the tuner saw."""

    def __init__(self) -> None:
        self.points: list[dict] = []
        self.trials, self._seconds, self._trace = 0, float("inf"), None

    def add(self, schedule, run_secs) -> None:
        self.trials += 1
        seconds = sum(map(float, run_secs)) / len(run_secs) if run_secs else float("inf")
        if seconds < self._seconds:
            self._seconds, self._trace = seconds, trace_text(schedule)
        if self.trials & (self.trials - 1) == 0:
            self.mark()

    def mark(self) -> None:
        point = {"trials": self.trials, "wall_seconds": round(time.monotonic() - START, 1)}
        self.points = [each for each in self.points if each["trials"] != self.trials]
        self.points.append({**point, "trace": self._trace})


def recorder(curve: Curve) -> ms.MeasureCallback:
    @derived_object
    class Recorder(ms.measure_callback.PyMeasureCallback):
        def apply(self, _scheduler, _task, candidates, _builds, results) -> None:
            for candidate, result in zip(candidates, results, strict=True):
                curve.add(candidate.sch, None if result.error_msg else result.run_secs)

    return Recorder()


def record_descent(curve: Curve) -> None:
    """The post-optimization measures past every callback, and logs each result here."""
    save_log = Space.save_log

    def recording(space: Space, path: str, record: ms.database.TuningRecord, results) -> None:
        curve.add(record, results)
        save_log(space, path, record, results)

    Space.save_log = recording


def main(arm: str, name: str, trials: str, seed: str, out: str) -> None:
    relieve_stock()
    changes = {
        "stock": dict,
        "post-optimization": lambda: {"post_optimization": True},
        "stock-our-model": lambda: {"cost_model": loopcast.CostModel()},
        "random": lambda: {"strategy": "replay-trace", "cost_model": "random"},
    }[arm]()
    module, target, curve = load_workload(name).module, cpu_target(threads=1), Curve()
    record_descent(curve)
    with tempfile.TemporaryDirectory() as folder:
        ms.tune_tir(
            module,
            target,
            folder,
            int(trials),
            builder=ms.builder.LocalBuilder(),
            runner=ms.runner.LocalRunner(),
            measure_callbacks=[*ms.MeasureCallback.create("default"), recorder(curve)],
            num_tuning_cores=usable_cores(),
            seed=int(seed),
            **changes,
        )
        curve.mark()
    Path(out).write_text(json.dumps({"cores": usable_cores(), "points": curve.points}, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
