"""What kernels and models share."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from tvm import te, topi

import loopcast
from loopcast.base.progress import Progress
from loopcast.checking.source import load_source
from loopcast.engine import loop, parallel
from loopcast.engine.budget import Budget
from loopcast.engine.run import Run
from loopcast.engine.task import Demand
from loopcast.engine.variant import Variant
from loopcast.formats.outcome import Outcome
from loopcast.graph.bindings import BUILDING
from loopcast.graph.operators import DEFINITIONS
from loopcast.graph.prepare import prepare
from loopcast.graph.tasks import extract_kernels
from loopcast.measure.builder import build_all
from loopcast.measure.executor import LOCAL_CPU
from loopcast.measure.machine import find_machine
from loopcast.measure.timing import Kernel, Stopwatch
from loopcast.model.network import Network
from loopcast.search.searcher import Settings
from loopcast.workloads.workload import load_workload
from small_models import Graph, assert_matches_onnxruntime, floats, image_model
from support import CPU, calling, cli

GEMM = "gemm:m=32,n=64,k=48"


@pytest.mark.long
def test_a_model_whose_trials_all_fail_stops_early_with_its_first_choices(tmp_path, monkeypatch):
    failure = Outcome((), "run_crash", "killed by Bus error")
    monkeypatch.setattr(Stopwatch, "time", lambda _, kernels: [failure] * len(kernels))
    model = image_model(tmp_path / "image.onnx")
    summary = loopcast.tune(model, out=tmp_path, trials=1000, threads=1, quiet=True)
    assert 16 <= summary["trials"] == summary["failures"]["run_crash"] < 32
    assert summary["status"] == "predicted"
    assert_matches_onnxruntime(tmp_path / "module.so", model, {"image.1": floats(1, 3, 12, 12)})


def test_trials_are_shared_among_variants_and_only_a_right_one_wins(tmp_path):
    x, w, k = te.placeholder((32, 48)), te.placeholder((48, 64)), te.reduce_axis((0, 4))
    short = te.compute((32, 64), lambda i, j: te.sum(x[i, k] * w[k, j], k))
    machine, settings = find_machine(None, None, [1], None, None), Settings(Network.for_target(CPU))
    run = Run(tmp_path, machine, settings, Budget(24, None), 0, False, Progress(True), "uniform")
    with contextlib.ExitStack() as stack:
        engine = loop.Engine([Demand(load_workload(GEMM), symbol="product")], run, stack)
        (task,) = engine.tasks
        cheat = load_workload(te.create_prim_func([x, w, short]))
        task.variants.append(Variant("cheat", cheat, "product", run, stack))
        engine.tune()
    right, wrong = ({row.failure for row in each.rows.values()} for each in task.variants)
    assert "wrong_result" in wrong - right
    assert task.variant.name == "definition" and task.choice and task.is_measured


def test_a_float16_model_sums_in_float32(tmp_path):
    graph = Graph()
    x = graph("Cast", graph.input("x", [2, 20000]), to=10)
    model = graph.save(tmp_path / "m.onnx", graph("Cast", graph("Softmax", x), to=1))
    summary = loopcast.tune(model, out=tmp_path, trials=0, threads=1, quiet=True)
    assert (summary["reference"], summary["status"]) == ("onnxruntime", "predicted")
    assert summary["tolerance"] < 0.02


def test_a_failed_check_publishes_nothing_and_names_the_node(tmp_path, monkeypatch):
    monkeypatch.setitem(DEFINITIONS, "relax.tanh", lambda b, call: b.call_te(topi.sin, *call.args))
    graph = Graph()
    x = graph("Tanh", graph("Relu", graph.input("x", [4, 16])))
    model = graph.save(tmp_path / "m.onnx", graph("MatMul", x, graph.weight(16, 16)))
    with pytest.raises(loopcast.VerificationError, match=r"against onnxruntime.*first.*Tanh"):
        loopcast.tune(model, out=tmp_path / "out", trials=2, threads=1, quiet=True)
    assert not [*(tmp_path / "out").iterdir()]


def test_the_users_outputs_decide_the_exit_status(tmp_path):
    graph, x = Graph(), floats(4, 16)
    name = graph("Relu", graph.input("x", [4, 16]))
    np.savez(tmp_path / "in.npz", x=x)
    options = ["--trials=0", "--inputs=in.npz", "--outputs=want.npz", "--out=out"]
    for expected, status in [(x, 1), (np.maximum(x, 0), 0)]:
        np.savez(tmp_path / "want.npz", **{name: expected})
        run = cli("tune", graph.save(tmp_path / "m.onnx", name), *options, cwd=tmp_path)
        assert run.returncode == status and "Traceback" not in run.stderr
        assert (tmp_path / "out" / "module.so").exists() == (status == 0)
        assert "against the given outputs" in (run.stderr if status else run.stdout)
    assert "x the speed of onnxruntime" in run.stdout


def test_a_silent_stage_is_printed_where_there_is_no_terminal(capsys):
    with Progress() as progress:
        progress.stage("Linking \x1b[2J", 1, 3)
        time.sleep(2.2)
    assert capsys.readouterr().err.startswith("Linking \\x1b[2J: 1 of 3 (")


def test_one_tasks_error_ends_the_others_jobs(tmp_path, monkeypatch):
    (build,) = build_all([(calling("sleep", 300), CPU)], 60)
    job = {"kind": "race", "threads": 1, "effort": [1, 1e-3, 0, 0, 0], "reference": -1}
    job |= {"best_gauge": 0, "kernels": [vars(Kernel(str(build.path), [("float32", [8])]))]}
    monkeypatch.setattr(parallel, "usable_cores", lambda: 2)
    has_started, start = threading.Event(), time.monotonic()

    def work(hangs):
        if hangs:
            has_started.set()
            LOCAL_CPU.run([job], 300)
        elif has_started.wait():
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        parallel.map_in_threads(work, [True, False], Progress(True), "")
    assert time.monotonic() - start < 200


def test_two_threads_never_lower_operators_at_once(tmp_path):
    """TVM's tags for operators are global, and a second one raises "nested op_tag"."""
    module = load_source(image_model(tmp_path / "image.onnx")).import_module()
    with ThreadPoolExecutor(1) as pool:
        with BUILDING:
            started = pool.submit(prepare, module, CPU)
            assert not wait([started], timeout=1.5).done
        assert extract_kernels(started.result(), True)
