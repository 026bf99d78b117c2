"""The policies on recorded latency tables, and TaskScheduler within stock MetaSchedule."""

import collections
import json
import math

import pytest
import tvm
import tvm_ffi
from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule as ms

import loopcast
from loopcast.database.contents import UNMEASURED_SECONDS
from loopcast.lowering.stock_rules import without_intrinsics
from loopcast.search.allocation import POLICIES, Allocator, Share
from support import HASWELL, ROOT, ZEN3, module_of

AVX2 = tvm.target.Target({**HASWELL, "num-cores": 1})


@pytest.fixture(scope="module")
def tables():
    """benchmarks/allocation.py measured them: each arm's times, in the order of their proposal."""
    return json.loads((ROOT / "tests" / "tables" / "resnet18.json").read_text())


def prospects(task, taken):
    """As a search would see it: the model's times, scaled to fit, and an arm's own once known."""
    known = [
        [each for each in arm["seconds"][:n] if each]
        for arm, n in zip(task["arms"], taken, strict=True)
    ]
    errors = [
        min(own) / arm["predicted"] for arm, own in zip(task["arms"], known, strict=True) if own
    ]
    scale = math.prod(errors) ** (1 / len(errors)) if errors else 1
    return [
        [min(own, default=scale * arm["predicted"]), 0.2 / math.sqrt(1 + 3 * len(own))]
        for arm, own in zip(task["arms"], known, strict=True)
    ]


def play(tables, policy, budget):
    """Each trial's task and arm, and the weighted total after it."""
    shares = [Share(task["weight"], task["operations"], len(task["arms"])) for task in tables]
    allocator, taken = Allocator(policy, shares, budget, 2), [[0] * each.arms for each in shares]
    best, log = [math.inf] * len(tables), []
    for number, task in enumerate(tables):
        allocator.offer(number, prospects(task, taken[number]))
    while turn := allocator.next_turn():
        task, own = tables[turn.task], taken[turn.task]
        times = task["arms"][turn.arm]["seconds"][own[turn.arm] :][: turn.trials]
        if not times:
            allocator.close(turn.task, turn.arm)
        for seconds in times:
            allocator.charge(turn.task, turn.arm, seconds)
            own[turn.arm] += 1
            best[turn.task] = min(best[turn.task], seconds or math.inf)
            log.append(
                (turn.task, turn.arm, sum(s.weight * b for s, b in zip(shares, best, strict=True)))
            )
        allocator.offer(turn.task, prospects(task, own))
    return log


def test_expected_gain_comes_near_the_best_total_soonest(tables):
    logs = {policy: play(tables, policy, 10_000) for policy in POLICIES}
    recorded = sum(len(arm["seconds"]) for task in tables for arm in task["arms"])
    assert {len(log) for log in logs.values()} == {recorded}
    needed = {
        policy: next(n for n, (*_, total) in enumerate(log, 1) if total <= 1.05 * log[-1][-1])
        for policy, log in logs.items()
    }
    assert needed["gain"] <= needed["uniform"] / 2 and needed["gain"] < needed["gta"]


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("budget", [0, 1, 7, 40])
def test_every_trial_is_charged(tables, policy, budget):
    assert len(play(tables, policy, budget)) == budget


def test_the_heaviest_tasks_come_first_and_get_most(tables):
    log = play(tables, "gain", 60)
    loads = [task["weight"] * min(arm["predicted"] for arm in task["arms"]) for task in tables]
    assert [task for task, *_ in log[: len(tables)]] == sorted(
        range(len(tables)), key=lambda i: -loads[i]
    )
    trials = collections.Counter(task for task, *_ in log)
    assert trials[loads.index(max(loads))] > 2 * trials[loads.index(min(loads))]


def test_gta_tries_every_mapping_of_a_task_and_then_only_its_best(tables):
    (task,) = one = tables[1:2]
    arms = [arm for _, arm, _ in play(one, "gta", 2 * len(task["arms"]) + 1)]
    assert arms[:-1:2] == [*range(len(task["arms"]))]
    firsts = [min(filter(None, arm["seconds"][:2])) for arm in task["arms"]]
    assert firsts[arms[-1]] <= 1.25 * min(firsts)  # Its bonus may lift a close second.


def test_a_mistyped_policy_names_the_nearest():
    with pytest.raises(loopcast.InputError, match="uniform"):
        loopcast.TaskScheduler("unifrom")


@derived_object
class NoBuilder(ms.builder.PyBuilder):
    """It builds the first `successes`, and fails from then on."""

    def __init__(self, successes=math.inf):
        self.successes, self.asked = successes, []

    def build(self, build_inputs):
        results = []
        for each in build_inputs:
            self.asked.append(each)
            parts = (
                ("nothing", None) if len(self.asked) <= self.successes else (None, "no compiler")
            )
            results.append(ms.builder.BuilderResult(*parts))
        return results


@derived_object
class Done(ms.runner.PyRunnerFuture):
    def __init__(self, seconds):
        self.seconds = seconds

    def done(self):
        return True

    def result(self):
        return ms.runner.RunnerResult([self.seconds], None)


@derived_object
class BySize(ms.runner.PyRunner):
    def run(self, runner_inputs):
        return [
            Done(1e-8 * math.prod(map(int, each.args_info[-1].shape))) for each in runner_inputs
        ]


def tune_tasks(budget, strategy, policy="gain", most=None, builder=None):
    """Gives each task's recorded times."""
    modules = [
        *map(module_of, ["gemm:m=64,n=96,k=32", "gemm:m=8,n=16,k=24", "softmax:rows=8,width=32"])
    ]
    space = ms.space_generator.PostOrderApply(
        sch_rules="llvm", postprocs="llvm", mutator_probs="llvm"
    )
    with without_intrinsics():
        tasks = [
            ms.TuneContext(
                each,
                target=AVX2,
                space_generator=space,
                search_strategy=strategy(),
                rand_state=1,
                num_threads=1,
            ).clone()
            for each in modules
        ]
    database = ms.tune_tasks(
        tasks=tasks,
        task_weights=[4, 1, 1],
        work_dir="",
        max_trials_global=budget,
        max_trials_per_task=most,
        builder=builder or NoBuilder(),
        runner=BySize(),
        database="memory",
        cost_model="random",
        measure_callbacks=[ms.measure_callback.AddToDatabase()],
        task_scheduler=loopcast.TaskScheduler(policy),
    )
    records = database.get_all_tuning_records()
    return [
        [
            float(each.run_secs[0])
            for each in records
            if tvm_ffi.structural_equal(each.workload.mod, module)
        ]
        for module in modules
    ]


def search():
    return loopcast.Search(ZEN3, effort=0.03)


@pytest.mark.parametrize("strategy", [search, ms.search_strategy.ReplayTrace])
@pytest.mark.parametrize("budget", [0, 2, 13])
def test_stock_tuning_keeps_to_the_budget_and_covers_every_task(strategy, budget):
    times = tune_tasks(budget, strategy)
    measured = [sum(each < UNMEASURED_SECONDS for each in own) for own in times]
    assert all(times) and budget - (strategy is not search) <= sum(measured) <= budget
    assert measured[0] == max(measured) and (budget < 3 or min(measured) > 0)
    assert [len(own) for own in times] == [max(count, 1) for count in measured]


def test_a_task_whose_trials_all_fail_gets_an_untried_schedule():
    times = tune_tasks(3, search, builder=NoBuilder(successes=1))
    assert [sorted(own) for own in times].count([UNMEASURED_SECONDS, 1e10]) == 2


@pytest.mark.parametrize("budget", [3, 1000])
def test_when_every_trial_fails_it_stops_early_with_the_cause(budget):
    builder = NoBuilder(successes=0)
    with pytest.raises(RuntimeError, match=r"trials failed\. The first: build_error: no compiler"):
        tune_tasks(budget, search, builder=builder)
    assert len(builder.asked) <= 32


@pytest.mark.parametrize("policy", POLICIES)
def test_a_task_keeps_to_its_own_limit(policy):
    assert [len(own) for own in tune_tasks(100, search, policy, most=3)] == [3, 3, 3]
