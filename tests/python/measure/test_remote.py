"""Measuring through a real tracker and real servers."""

import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from tvm.s_tir import meta_schedule as ms
from tvm.script import tirx as T

import loopcast
from cluster import HOST, Cluster, free_port, loaded_kernels, wait_until
from loopcast.base.progress import Progress
from loopcast.collecting.collect import collect
from loopcast.collecting.sweep import Sweep
from loopcast.formats.measurements import read_measurements
from loopcast.measure import executor, timing, tracker
from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.builder import build_all
from loopcast.targets.devices import describe_device
from support import CPU, ROOT, calling, module_of, needs_no_gpu

DEVICE = str(ROOT / "configs" / "devices" / "zen3.yaml")
CPUS = len(os.sched_getaffinity(0))
GEMM = "gemm:m=32,n=64,k=48"


@pytest.fixture(scope="module")
def cluster():
    running = Cluster()
    try:
        running.steady = running.add_servers("steady", 2)
        yield running
    finally:
        running.close()


@pytest.fixture
def libraries():
    paths = []

    def build(*modules):
        paths.extend(each.path for each in build_all([(module, CPU) for module in modules], 60))
        return paths

    yield build
    for path in paths:
        remove_artifact(path)


def test_a_session_keeps_its_servers_affinity(cluster):
    """TVM would leave a pool of one thread only the first CPU."""

    @T.prim_func(s_tir=True)
    def main(x: T.Buffer((1,), "int32")):
        mask = T.alloc_buffer((128,), "uint8")
        T.call_extern("int32", "sched_getaffinity", 0, T.int64(128), mask.data)
        if T.call_extern("int32", "__sched_cpucount", T.int64(128), mask.data) != CPUS:
            T.call_extern("int32", "abort")

    (build,) = build_all([(module_of(main), CPU)], 60)
    runner = loopcast.Runner(rpc=cluster.address, rpc_key="steady")
    arguments = ms.arg_info.ArgInfo.from_prim_func(main)
    (future,) = runner.run([ms.runner.RunnerInput(str(build.path), "cpu", arguments)])
    remove_artifact(build.path)
    assert future.result().error_msg is None


def kill_in_a_race(server):
    wait_until(lambda: loaded_kernels(server) >= 2)
    server.terminate()


def test_a_crash_or_a_hang_costs_only_its_candidate_and_no_server(cluster, libraries):
    modules = [calling(name) for name in ("abs", "raise", "sleep", "exit", "abs")]
    arguments = ms.arg_info.ArgInfo.from_entry_func(modules[0])
    runner = loopcast.Runner(timeout_sec=0.3, rpc=cluster.address, rpc_key="steady")
    inputs = [ms.runner.RunnerInput(str(path), "cpu", arguments) for path in libraries(*modules)]
    results = [future.result() for future in runner.run(inputs)]
    assert [result.error_msg for result in results] == [
        None,
        "run_crash: the RPC session ended",
        "run_timeout: stopped after 0.6 s",
        "run_crash: the RPC session ended",
        None,
    ]
    assert 0 < float(results[4].run_secs[0]) < 1e-5  # Less than any round trip.
    assert cluster.count("steady") == 2


def test_servers_share_a_batch_and_work_at_once(cluster, libraries):
    paths = libraries(*(calling("usleep", micros) for micros in (10_000, 20_000, 40_000)))
    kernels = [timing.Kernel(path, [("float32", [8])]) for path in paths]
    there = executor.Executor(tracker=tracker.parse_tracker(cluster.address, "steady"))
    effort = timing.SURVEY._replace(loser_seconds=0.3)
    with ThreadPoolExecutor() as pool:
        racing = pool.submit(timing.race, kernels, 1, effort, 10, 0, there)
        wait_until(lambda: [loaded_kernels(server) for server in cluster.steady] == [2, 2], 10)
    assert [each.seconds for each in racing.result()] == pytest.approx([0.01, 0.02, 0.04], rel=0.3)


def test_times_from_a_slower_server_are_scaled_by_the_reference(tmp_path):
    class Uneven(executor.Executor):
        def servers(self):
            return 2

        def run(self, jobs, timeout):
            return [self.reply(job, slowdown) for job, slowdown in zip(jobs, [1, 3], strict=True)]

        def reply(self, job, slowdown):
            seconds = [slowdown * float(kernel["path"]) for kernel in job["kernels"]]
            return {"value": {"seconds": seconds, "samples": [[]] * len(seconds), "best_gauge": 0}}

    kernels = [timing.Kernel(str(seconds), []) for seconds in (1, 2, 4, 5)]
    outcomes = timing.race(kernels, 7, timing.SURVEY, 1, 0, Uneven())
    assert [each.seconds for each in outcomes] == pytest.approx([1, 2, 4, 5])


@pytest.mark.long
def test_a_server_that_dies_costs_no_trial_and_the_last_one_ends_the_run(cluster, tmp_path):
    first, second = cluster.add_servers("mortal", 2)
    options = {"device": DEVICE, "rpc": cluster.address, "rpc_key": "mortal"}
    with ThreadPoolExecutor() as pool:
        killing = pool.submit(kill_in_a_race, first)
        summary = loopcast.tune(GEMM, out=tmp_path, trials=8, threads=1, quiet=True, **options)
    killing.result()
    assert (summary["status"], summary["trials"], summary["failures"]) == ("tuned", 8, {})
    assert summary["verified"] and cluster.count("mortal") == 1
    rows = read_measurements([tmp_path])
    assert len(rows) == 8 and all(row.seconds and row.threads == 1 for row in rows)
    assert {json.loads(row.hardware)["name"] for row in rows} == {summary["hardware"]["name"]}
    assert summary["hardware"]["name"] == describe_device(DEVICE)["name"]

    class KillsAfterABatch(Progress):
        def line(self, _text):
            second.terminate()

    sweep = Sweep([GEMM, "gemm:m=16,n=32,k=8"], random=3, **options)
    with pytest.raises(loopcast.ToolchainError, match="no server left with the key 'mortal'"):
        collect(sweep, sweep.sources(), tmp_path / "rows", KillsAfterABatch(quiet=True))
    assert [row.failure for row in read_measurements([tmp_path / "rows"])] == [None] * 3


def test_sessions_get_the_kernels_thread_count(cluster):
    there = executor.Executor(tracker=tracker.parse_tracker(cluster.address, "steady"))
    counts = [1, min(2, os.cpu_count())]
    replies = there.run([{"kind": "describe", "threads": count} for count in counts], 10)
    assert [reply["value"]["cores"] for reply in replies] == counts


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"rpc_key": "stedy"}, loopcast.InputError, "Did you mean 'steady'"),
        ({"rpc_key": None}, loopcast.InputError, "--rpc-key KEY"),
        ({"rpc": HOST}, loopcast.InputError, "HOST:PORT"),
        ({"device": None}, loopcast.InputError, "--device"),
        pytest.param(
            {"device": "nvidia/nvidia-a100"},
            loopcast.ToolchainError,
            "no CUDA GPU",
            marks=needs_no_gpu,
        ),
    ],
)
def test_wrong_options_name_their_mend(cluster, tmp_path, options, error, message):
    options = {"device": DEVICE, "rpc": cluster.address, "rpc_key": "steady"} | options
    with pytest.raises(error, match=message):
        loopcast.tune(GEMM, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_missing_or_silent_tracker_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(tracker, "_ANSWER_SECONDS", 0.2)
    with socket.create_server((HOST, 0)) as silent:
        for port in (free_port(), silent.getsockname()[1]):
            with pytest.raises(loopcast.ToolchainError, match="No RPC tracker answers"):
                tracker.Tracker(HOST, port, "any").servers()
