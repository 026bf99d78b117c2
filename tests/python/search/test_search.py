"""The search, against a stand-in machine: the shipped model, with errors that the search lacks."""

import dataclasses
import functools
import statistics
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy
import tvm
from tvm.s_tir import Schedule
from tvm.s_tir import meta_schedule as ms

import loopcast
from loopcast.engine import budget
from loopcast.lowering.stock_rules import make_context
from loopcast.model.network import SHIPPED_WEIGHTS, Network
from loopcast.search.searcher import Searcher, Settings
from loopcast.search.sketches import Breadth, Task
from loopcast.search.space import random_candidates
from support import CPU, GPU, HASWELL, ZEN3, case, module_of, tune_tir

GEMM = "gemm:m=128,n=192,k=96"
AVX2 = tvm.target.Target({**HASWELL, "num-cores": 1})


def searcher_for(module, seed=0, weights=None, target=AVX2, threads=1, effort=0.1, mappings=None):
    context = make_context(module, target)
    device = "a100" if target is GPU else ZEN3
    settings = Settings(Network.for_target(target, weights), device, effort, mappings=mappings)
    task = dataclasses.replace(Task.of(context), threads=threads)
    return Searcher(task, context.generate_design_space(), seed, settings)


@pytest.fixture(scope="module")
def machine():
    model, context = loopcast.CostModel(ZEN3), make_context(module_of(GEMM), AVX2)
    return lambda candidate: 1e-3 / model.predict(context, [candidate])[0]


def run(searcher, machine, trials):
    """Fingerprints and times."""
    log = []
    while len(log) < trials and (batch := searcher.propose(4, len(log) / trials)):
        for proposal in batch:
            seconds = machine(proposal.candidate)
            searcher.tell(proposal, seconds)
            log.append((loopcast.Program(proposal.candidate).fingerprint, seconds))
    return log


def test_one_seed_gives_one_result_on_any_number_of_threads(machine):
    module, searcher = module_of(GEMM), functools.partial(searcher_for, mappings=Breadth.PRUNED)
    first, *others = (run(searcher(module, threads=n), machine, 16) for n in (1, 2, 5))
    assert others == [first, first]
    assert len({fingerprint for fingerprint, _ in first}) == 16
    assert run(searcher(module, seed=1), machine, 16) != first


@pytest.mark.parametrize("target", [AVX2, GPU])
def test_the_first_choice_beats_tvms_random_draws_by_the_model(target):
    module = module_of(GEMM)
    model = loopcast.CostModel("a100" if target is GPU else ZEN3)
    context = make_context(module, target)
    (choice,) = searcher_for(module, target=target).propose(1)
    (score,) = model.predict(context, [choice.candidate])
    assert choice.predicted_seconds == pytest.approx(1e-3 / score)
    assert score > model.predict(context, random_candidates(module, target, 12, 0)).max()


def spoiled(path, kind):
    tensors = safetensors.numpy.load_file(SHIPPED_WEIGHTS["cpu"])
    with safetensors.safe_open(SHIPPED_WEIGHTS["cpu"], "numpy") as file:
        metadata = file.metadata()
    generator = np.random.default_rng(1)  # Not every draw makes a model that is worse than chance.
    if kind == "scrambled":
        for name, deviation in [("log_unit_cost", 4), ("context_cost", 3), ("factor.weight", 1)]:
            tensors[name] = generator.normal(0, deviation, tensors[name].shape).astype("f")
    else:  # It sees the last term, the call's overhead, and nothing else.
        tensors["factor.weight"] = -20 * tensors["factor.weight"]
        tensors["log_unit_cost"] = np.full_like(tensors["log_unit_cost"], -30)
        tensors["log_unit_cost"][-1] = 8
    safetensors.numpy.save_file(tensors, path, metadata)
    return path


def against_chance(machine, weights):
    """The best of 32 trials over that of 32 random draws: when told the times, and when not."""
    module, told, untold, by_chance = module_of(GEMM), [], [], []
    for seed in range(5):
        told.append(min(t for _, t in run(searcher_for(module, seed, weights), machine, 32)))
        searcher = searcher_for(module, seed, weights)
        untold.append(min(machine(p.candidate) for _ in range(8) for p in searcher.propose(4)))
        by_chance.append(min(map(machine, random_candidates(module, AVX2, 32, seed))))
    mean = statistics.geometric_mean
    return mean(told) / mean(by_chance), mean(untold) / mean(by_chance)


def test_measurements_make_up_for_scrambled_weights(machine, tmp_path):
    told, untold = against_chance(machine, spoiled(tmp_path / "bad.safetensors", "scrambled"))
    assert untold > 1.25 and told <= 1.1


def test_measurements_overturn_a_model_that_is_backwards(machine):
    told, untold = against_chance(lambda candidate: 1e-8 / machine(candidate), None)
    assert untold > 3 and told < 1


def test_a_model_that_sees_no_difference_still_spreads_its_trials(machine, tmp_path):
    told, untold = against_chance(machine, spoiled(tmp_path / "bad.safetensors", "blind"))
    assert max(told, untold) <= 1.1  # A single random draw takes 2.5 times as long.


def test_it_leaves_a_family_of_favourites_that_turns_out_slow(machine):
    def is_cached(candidate):
        return "matmul_global" in candidate.sch.mod.script()

    module = module_of(GEMM)
    (choice,) = searcher_for(module).propose(1)
    liked = is_cached(choice.candidate)
    verdicts = []

    def hostile(candidate):
        verdicts.append(is_cached(candidate) == liked)
        return machine(candidate) * (8 if verdicts[-1] else 1)

    run(searcher_for(module), hostile, 24)
    assert verdicts[0] and sum(verdicts[12:]) <= 3


def test_the_default_space_wins_where_every_mapping_turns_out_slow(machine):
    def hostile(candidate):
        is_mapped = "transform_block_layout" in str(candidate.sch.trace)
        verdicts.append(is_mapped)
        return machine(candidate) * (8 if is_mapped else 1)

    verdicts = []
    run(searcher_for(module_of(GEMM), mappings=Breadth.PRUNED), hostile, 24)
    assert any(verdicts[:4]) and sum(verdicts[12:]) <= 3


def test_a_turn_keeps_to_its_arm():
    searcher = searcher_for(module_of(GEMM), mappings=Breadth.PRUNED)
    assert len(searcher.prospects()) == 3
    lanes = [
        [each.mapping and each.mapping["lanes"] for each in searcher.propose(2, None, arm)]
        for arm in range(3)
    ]
    assert lanes == [[["i1"]] * 2, [["i0"]] * 2, [None] * 2]


def test_a_batch_is_not_one_kernel_under_different_outer_loops():
    def inner_kernel(proposal):
        lines = loopcast.Program(proposal.candidate).text(names=False).splitlines()
        update = max(i for i, line in enumerate(lines) if "mul(" in line)
        return tuple(line.split(" in ")[-1] for line in lines[update - 3 : update])

    assert len({*map(inner_kernel, searcher_for(module_of(GEMM)).propose(4))}) >= 3


def test_a_small_space_is_used_up_with_no_program_twice():
    searcher = searcher_for(module_of("gemm:m=2,n=2,k=2"))
    log = run(searcher, lambda _: 1e-6, 500)
    assert 4 < len(log) == len({fingerprint for fingerprint, _ in log}) < 200
    assert len(run(searcher_for(module_of("vecadd")), lambda _: 1e-3, 32)) == 1


@pytest.mark.parametrize("timed_out", [False, True])
def test_only_a_timeout_changes_the_expected_times(machine, timed_out):
    searcher = searcher_for(module_of(GEMM))
    first, *others = searcher.propose(4)
    searcher.tell(first, None, timed_out)
    for proposal in others:
        searcher.tell(proposal, machine(proposal.candidate))
    errors = [each.predicted_seconds / machine(each.candidate) for each in searcher.propose(4)]
    assert max(errors) > 1.02 if timed_out else errors == pytest.approx([1] * 4, rel=1e-4)


def test_searches_in_several_threads_share_one_network(machine):
    context, network = make_context(module_of(GEMM), AVX2), Network.for_target(AVX2)
    sketches = context.generate_design_space()

    def search(seed):
        task = dataclasses.replace(Task.of(context), threads=1 + seed % 2)
        return run(Searcher(task, sketches, seed, Settings(network, ZEN3, 0.3)), machine, 8)

    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(search, range(4))] == [*map(search, range(4))]


def test_failures_alone_do_not_stop_it():
    assert len(run(searcher_for(module_of(GEMM)), lambda _: None, 12)) == 12


def test_a_sketch_that_tvm_replays_is_searched_too_and_reported():
    logs = []
    for threads in (1, 2):
        searcher = searcher_for(case("argmax"), threads=threads)
        logs.append(run(searcher, lambda _: 1e-3, 4))
    report = searcher.report()
    assert logs[0] == logs[1] and len(logs[0]) >= 2
    assert report["replayed"] == report["scored"] + report["rejected"] > 0
    assert len(report["replayed_sketches"]) == report["sketches"]


def searcher_of_sketch(module, sketch):
    task = Task(module, CPU, [], 1)
    return Searcher(task, [sketch], 0, Settings(Network.for_target(CPU), effort=0.1, mappings=None))


def test_decisions_that_only_tvm_can_draw_are_searched_through_its_seed():
    module = module_of(GEMM)
    sketch = Schedule(module)
    i, j, _ = sketch.get_loops(sketch.get_sblock("matmul"))
    tiles = sketch.sample_perfect_tile(i, 2), sketch.sample_partitioned_tile(j, 3, 1, 4)
    (_, rows), (*outer, _) = sketch.split(i, tiles[0]), sketch.split(j, tiles[1])
    sketch.reorder(*outer, rows)
    searcher = searcher_of_sketch(module, sketch)
    assert len(run(searcher, lambda _: 1e-3, 8)) >= 8 and searcher.report()["corrected"] == 0


def test_a_tiled_loop_of_unknown_length_has_nothing_to_change():
    module = case("triangular")
    sketch = Schedule(module)
    (block,) = sketch.get_child_blocks(sketch.get_sblock("root"))
    inner = sketch.get_loops(block)[-1]
    sketch.split(inner, sketch.sample_perfect_tile(inner, 2))
    assert len(searcher_of_sketch(module, sketch).propose(4)) == 1


def test_it_drops_into_stock_tune_tir_with_the_cost_models_weights(tmp_path):
    pieces = {"builder": loopcast.Builder(), "runner": loopcast.Runner()}
    database = tune_tir(
        module_of(GEMM), tmp_path, 6, strategy=loopcast.Search(effort=0.1), **pieces
    )
    assert len(database) == 6
    assert ms.tir_integration.compile_tir(database, module_of(GEMM), CPU) is not None
    wrong = loopcast.CostModel(weights=SHIPPED_WEIGHTS["gpu"])
    with pytest.raises(ValueError, match="not for a CPU"):
        tune_tir(
            module_of(GEMM), tmp_path, 1, strategy=loopcast.Search(), cost_model=wrong, **pieces
        )


@pytest.mark.parametrize("pace", [0.1, 0.7, 2.0])
def test_a_time_limit_leaves_room_for_the_final(monkeypatch, pace):
    clock = [0.0]
    monkeypatch.setattr(budget, "monotonic", lambda: clock[0])
    limit = budget.Budget(None, 30)
    limit.closing_trials, clock[0] = 5, 2
    limit.start_trials()
    while count := int(min(4, limit.trials_left)):
        limit.done, clock[0] = limit.done + count, clock[0] + count * pace
    assert 30 - 7 * pace <= clock[0] <= 30 - 4 * pace
