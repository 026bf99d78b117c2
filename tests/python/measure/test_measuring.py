import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tvm
from tvm import te, topi
from tvm.s_tir import meta_schedule as ms
from tvm.script import tirx as T

import loopcast
from loopcast.formats.outcome import Outcome
from loopcast.measure import timing
from loopcast.measure.worker import shared_worker
from support import CPU, calling, case, module_of, scratch_entries, tune_tir


@T.prim_func(s_tir=True)
def unbuildable(x: T.Buffer((8,), "float32")):
    for i in T.vectorized(T.Cast("int32", x[0])):
        x[i] = T.float32(0)


def build(modules, **options):
    return loopcast.Builder(**options).build([ms.builder.BuilderInput(m, CPU) for m in modules])


def run(runner, modules, built):
    inputs = [
        ms.runner.RunnerInput(b.artifact_path, "cpu", ms.arg_info.ArgInfo.from_entry_func(m))
        for m, b in zip(modules, built, strict=True)
    ]
    return [future.result() for future in runner.run(inputs)]


def test_a_crash_or_a_hang_costs_only_its_candidate():
    modules = [calling(name) for name in ("abs", "raise", "sleep", "exit", "abs")]
    results = run(loopcast.Runner(timeout_sec=0.7), modules, build(modules))
    assert [result.error_msg for result in results] == [
        None,
        "run_crash: killed by Segmentation fault",
        "run_timeout: stopped after 0.7 s",
        "run_crash: exit status 11",
        None,
    ]
    assert 0 < float(results[0].run_secs[0]) < 1e-3


def test_failed_builds_name_their_cause_and_leave_nothing():
    before = scratch_entries()
    bad, good = build([module_of(unbuildable), module_of("vecadd:n=8")])
    assert bad.error_msg.startswith("build_error: ") and "vectorize" in bad.error_msg
    slow = tvm.s_tir.Schedule(module_of("gemm:m=32,n=32,k=32"))
    for loop in slow.get_loops(slow.get_sblock("matmul")):
        slow.unroll(loop)
    assert build([slow.mod], timeout_sec=0.2)[0].error_msg.startswith("build_timeout")
    assert scratch_entries() - before == {Path(good.artifact_path).parent}


def test_a_gather_is_timed_on_valid_indices():
    modules = [case("gather")]
    assert run(loopcast.Runner(), modules, build(modules))[0].error_msg is None


def test_a_dead_server_is_replaced():
    server = shared_worker().start()
    server.kill()
    server.wait()
    assert build([module_of("vecadd:n=8")])[0].error_msg is None


def test_later_batches_are_scaled_by_the_reference(monkeypatch, tmp_path):
    true_seconds, slowdown = {"a": 2.0, "b": 1.0, "c": 0.9}, [1.0]
    monkeypatch.setattr(
        timing,
        "race",
        lambda kernels, *_, **__: [
            Outcome((true_seconds[k.path.name] * slowdown[0],)) for k in kernels
        ],
    )
    kernels = [timing.Kernel(tmp_path / name, []) for name in true_seconds]
    for kernel in kernels:
        kernel.path.touch()
    stopwatch = timing.Stopwatch(1, timing.SURVEY, 1)
    assert [each.seconds for each in stopwatch.time(kernels[:2])] == [2.0, 1.0]
    slowdown[0] = 1.6
    assert stopwatch.time(kernels[2:])[0].seconds == pytest.approx(0.9)


def test_layout_free_weights_are_measured_in_their_packed_shapes(tmp_path):
    x, w = te.placeholder((32, 48)), te.placeholder((64, 48))
    module = module_of(te.create_prim_func([x, w, topi.nn.dense(x, w)]))
    assert "layout_free_buffers" in module["main"].attrs
    database = tune_tir(
        module,
        tmp_path,
        8,
        builder=loopcast.Builder(),
        runner=loopcast.Runner(),
        cost_model=loopcast.CostModel(),
    )
    records = database.get_all_tuning_records()
    assert all(float(record.run_secs[0]) < 1 for record in records)
    assert any(list(record.args_info[1].shape) != [64, 48] for record in records)


def test_our_artifacts_run_under_the_stock_runner_and_stock_archives_under_ours(tmp_path):
    modules = [module_of("vecadd:n=64")]
    archive = ms.builder.local_builder.default_export(tvm.tirx.build(modules[0], CPU))
    assert (
        run(loopcast.Runner(), modules, [ms.builder.BuilderResult(archive, None)])[0].error_msg
        is None
    )
    stock = ms.runner.LocalRunner(evaluator_config=ms.runner.EvaluatorConfig(min_repeat_ms=1))
    assert run(stock, modules, build(modules))[0].error_msg is None


def test_requests_run_side_by_side_but_never_beside_a_timing():
    (built,) = build([calling("sleep", 1)])
    kernel = vars(timing.Kernel(built.artifact_path, [("float32", [8])]))
    job = {"kind": "race", "threads": 1, "gpu": False, "tracker": None, "timeout": 60}
    job |= {"effort": [1, 1e-3, 0, 0, 0], "reference": -1, "best_gauge": 0, "kernels": [kernel]}
    job["emulator"] = []

    def ending(exclusive):
        assert "value" in shared_worker().run([job], 60, 8, exclusive)[0]
        return time.monotonic()

    with ThreadPoolExecutor(3) as pool:
        shared = sorted(pool.map(ending, [False] * 2))
        before, alone, after = pool.map(ending, [False, True, False])
    assert shared[1] - shared[0] < 0.9 < min(abs(alone - before), abs(alone - after))
