"""MetaSchedule's runner interface over our timing."""

import collections
import math
import os
from pathlib import Path
from typing import Any

from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule as ms

from loopcast.base.settings import require_at_least
from loopcast.formats.outcome import Outcome
from loopcast.measure.artifacts import artifact_threads
from loopcast.measure.executor import Executor
from loopcast.measure.timing import CAREFUL, Kernel, Stopwatch, signature_of
from loopcast.measure.tracker import parse_tracker
from loopcast.measure.worker import shared_worker
from loopcast.targets.hardware import usable_cores


def _finished(outcome: Outcome) -> ms.runner.RunnerFuture:
    return ms.runner.RunnerFuture(lambda: True, outcome.to_tvm)


@derived_object
class Runner(ms.runner.PyRunner):
    """Times each batch round-robin, paired against a reference kernel, on a CPU or a CUDA GPU.

    CPU kernels from `loopcast.Builder` run on their target's `num-cores` threads. Others run on
    TVM_NUM_THREADS, or on all cores. `threads` overrides both. `timeout_sec` is for one call.
    With `rpc`, a tracker's HOST:PORT, kernels run on the servers that have `rpc_key`.
    """

    def __init__(
        self,
        *,
        timeout_sec: float = 10.0,
        threads: int | None = None,
        rpc: str | None = None,
        rpc_key: str | None = None,
    ) -> None:
        super().__init__()
        require_at_least(0, timeout_sec=timeout_sec, threads=threads or 0)
        self.timeout_sec = timeout_sec
        self.threads = threads
        self._tracker = parse_tracker(rpc, rpc_key)
        self._stopwatches: dict[Any, Stopwatch] = {}
        shared_worker().start()

    def _threads_of(self, path: Path) -> int:
        """0 leaves the choice to the server."""
        usual = 0 if self._tracker else int(os.environ.get("TVM_NUM_THREADS") or usable_cores())
        return self.threads or artifact_threads(path) or usual

    def run(self, runner_inputs: list[ms.runner.RunnerInput]) -> list[ms.runner.RunnerFuture]:
        outcomes: dict[int, Outcome] = {}
        batches: dict[Any, dict[int, Kernel]] = collections.defaultdict(dict)
        for number, each in enumerate(runner_inputs):
            if each.device_type not in ("cpu", "llvm", "cuda"):
                detail = f"loopcast.Runner runs CPU and CUDA kernels only, not {each.device_type}"
                outcomes[number] = Outcome((), "run_error", detail)
                continue
            kernel = Kernel(Path(each.artifact_path), signature_of(each.args_info))
            executor = Executor(each.device_type == "cuda", self._tracker)
            threads = 0 if executor.gpu else self._threads_of(kernel.path)
            # TVM does not name the workload. Sizes stand in for it, as repacking changes shapes.
            sizes = tuple((dtype, math.prod(shape)) for dtype, shape in kernel.signature)
            batches[threads, executor, sizes][number] = kernel
        for key, batch in batches.items():
            if key not in self._stopwatches:
                self._stopwatches[key] = Stopwatch(key[0], CAREFUL, self.timeout_sec, key[1])
            outcomes.update(zip(batch, self._stopwatches[key].time([*batch.values()]), strict=True))
        return [_finished(outcomes[number]) for number in range(len(runner_inputs))]
