"""The search, as a strategy that stock MetaSchedule accepts."""

import logging
import os
import statistics
import weakref
from collections.abc import Sequence
from typing import Any

from tvm.ir.utils import derived_object
from tvm.s_tir import Schedule
from tvm.s_tir import meta_schedule as ms

from loopcast.model.hooks import CostModel, find_cost_model
from loopcast.model.network import Network
from loopcast.search.searcher import ANY_ARM, Proposal, Searcher, Settings, batch_size
from loopcast.search.sketches import Breadth, Task
from loopcast.targets.calibration import calibrated_local
from loopcast.targets.devices import Device, describe_device
from loopcast.tensorize.intrinsics import register_usable
from loopcast.workloads.program import Program

# TVM's mark of a failed measurement is 1e10 s.
_FAILED_SECONDS = 1e9
# How our runner and TVM's two begin the message of a run that they stopped. A failed build also
# arrives as a RunnerResult. src/tvm/cost_model.c has the same list.
_RUN_TIMEOUTS = ("run_timeout", "LocalRunner: Timeout", "RPCRunner: Timeout")


def seconds_of(result: ms.runner.RunnerResult) -> float | None:
    seconds = statistics.fmean([float(each) for each in result.run_secs or [0]])
    return seconds if 0 < seconds < _FAILED_SECONDS and not result.error_msg else None


@derived_object
class Search(ms.search_strategy.PySearchStrategy):
    """Searches in C under the pretrained model, and learns from each batch's times.

    `device` and `weights` default to those of the run's cost model, if that is loopcast's. `effort`
    scales the number of candidates that are scored. With `tensorize`, it searches the task's
    mappings onto the target's intrinsics beside the given space.
    """

    def __init__(
        self,
        device: Device = None,
        *,
        weights: str | os.PathLike[str] | None = None,
        effort: float = 1.0,
        tensorize: bool = True,
    ) -> None:
        self._device, self._weights, self._effort = describe_device(device), weights, effort
        self._tensorize = tensorize
        self._pending: list[Proposal] = []
        self._has_turn = False
        self._trials = 0

    def _initialize_with_tune_context(self, context: ms.TuneContext) -> None:
        # The context owns its strategy, so holding it would keep both alive for ever.
        self._task = Task.of(context)
        self._seed = context.rand_state
        _LIVING[context.search_strategy.__chandle__()] = self
        # Stock tuning next opens the database, which an earlier run may have filled.
        if self._tensorize:
            register_usable(context.target, Program(context.mod).counts().loaded_bytes)

    def _device_under(self, cost_model: CostModel | None) -> Device:
        return self._device or (cost_model._device if cost_model else None)

    def _settings(self, target: Any, cost_model: CostModel | None, device: Device) -> Settings:
        weights = self._weights or (cost_model._weights if cost_model else None)
        mappings = Breadth.PRUNED if self._tensorize else None
        return Settings(
            Network.for_target(target, weights), device, self._effort, mappings=mappings
        )

    def pre_tuning(
        self,
        max_trials: int,
        num_trials_per_iter: int,
        design_spaces: Sequence[Schedule],
        database: ms.Database | None = None,
        cost_model: ms.CostModel | None = None,
    ) -> None:
        ours = find_cost_model(cost_model)
        device, target = self._device_under(ours), self._task.target
        if device is None and target.kind.name == "llvm":
            device = calibrated_local()
        settings = self._settings(target, ours, device)
        self._searcher = Searcher(self._task, design_spaces, self._seed, settings)
        self._budget, self._trials = max_trials, 0
        self._batch = min(num_trials_per_iter, batch_size(max_trials))
        for sketch, reason in self._searcher.report()["replayed_sketches"].items():
            logging.getLogger("loopcast").warning(
                "TVM replays each candidate of sketch %s, which is slow: %s.", sketch, reason
            )

    def _propose(self, count: int, spent: float | None, arm: int = ANY_ARM) -> None:
        self._pending = self._searcher.propose(count, spent, arm) if count > 0 else []
        self._trials += len(self._pending)

    def generate_measure_candidates(self) -> list[ms.MeasureCandidate] | None:
        if not self._has_turn:
            count = min(self._batch, self._budget - self._trials)
            self._propose(count, self._trials / max(self._budget, 1))
        self._has_turn = False
        return [each.candidate for each in self._pending] or None

    def notify_runner_results(
        self,
        measure_candidates: Sequence[ms.MeasureCandidate],
        results: Sequence[ms.runner.RunnerResult],
    ) -> None:
        for candidate, result in zip(measure_candidates, results, strict=True):
            for proposal in self._pending:
                if proposal.candidate.same_as(candidate):
                    timed_out = str(result.error_msg).startswith(_RUN_TIMEOUTS)
                    self._searcher.tell(proposal, seconds_of(result), timed_out)

    def post_tuning(self) -> None:
        del self._searcher
        self._pending = []

    def clone(self) -> ms.SearchStrategy:
        return Search(
            self._device, weights=self._weights, effort=self._effort, tensorize=self._tensorize
        )


class Steering:
    """What a task scheduler may do with a Search, between `pre_tuning` and `post_tuning`."""

    def __init__(self, search: Any) -> None:
        self._search = search

    def prospects(self) -> list[list[float]]:
        return self._search._searcher.prospects()

    def take_turn(self, count: int, spent: float | None, arm: int) -> bool:
        """Fixes the next batch. False if there is nothing to propose."""
        self._search._propose(count, spent, arm)
        self._search._has_turn = bool(self._search._pending)
        return self._search._has_turn

    def pending_arms(self) -> list[int]:
        return [each.arm for each in self._search._pending]


# TVM passes a strategy back in a new Python wrapper, so ours are found by their C handles.
_LIVING: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def find_search(strategy: ms.SearchStrategy) -> Steering | None:
    search = _LIVING.get(strategy.__chandle__())
    return search and Steering(search)
