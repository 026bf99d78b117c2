"""One run of stock `tune_tir` on one thread: stock.py WORKLOAD TRIALS SEED OUT.json

All is at its default, except that neither it nor its workers import TVM's tensor intrinsics. That
takes a minute each time, and with it stock's builder times out on every candidate.
"""

import json
import os
import sys
import tempfile
import types
from pathlib import Path

os.environ["TVM_NUM_THREADS"] = "1"

from tvm.s_tir import meta_schedule as ms

from loopcast.data.records import trace_text
from loopcast.hardware import cpu_target
from loopcast.workloads.workload import load_workload


def skip_intrinsics() -> None:
    sys.modules["tvm.s_tir.tensor_intrin"] = types.ModuleType("tvm.s_tir.tensor_intrin")


def main(name: str, trials: str, seed: str, out: str) -> None:
    skip_intrinsics()
    module, target = load_workload(name).module, cpu_target(threads=1)
    with tempfile.TemporaryDirectory() as folder:
        database = ms.tune_tir(
            module,
            target,
            folder,
            int(trials),
            builder=ms.builder.LocalBuilder(initializer=skip_intrinsics),
            runner=ms.runner.LocalRunner(initializer=skip_intrinsics),
            seed=int(seed),
        )
        best = ms.tir_integration.compile_tir(database, module, target)
        Path(out).write_text(json.dumps({"trials": len(database), "trace": trace_text(best)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
