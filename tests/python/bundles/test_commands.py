"""`collect` and `tune` with a bundle."""

import json
import re
import shutil

import numpy as np
import pytest
import tvm
from onnx import TensorProto

import loopcast
from bundled import IMPATIENT, measure, needs_runner, needs_stand_in, run
from loopcast.base.progress import Progress
from loopcast.collecting.collect import collect
from loopcast.collecting.sweep import Sweep
from loopcast.engine import bundled, finals
from loopcast.formats.measurements import merge, read_file, stream_measurements
from loopcast.search import sketches
from loopcast.tensorize.intrinsics import available
from loopcast.tensorize.records import INTRINSICS
from loopcast.training.recipe import Recipe
from loopcast.training.train import train
from small_models import Graph, product_model
from support import cli

pytestmark = needs_runner
GEMM = "gemm:m=32,n=48,k=64"
QUIET = Progress(quiet=True)


@pytest.fixture(autouse=True)
def short_races(monkeypatch):
    monkeypatch.setattr("loopcast.collecting.bundled.SURVEY", IMPATIENT)
    monkeypatch.setattr("loopcast.engine.task.THOROUGH", finals.THOROUGH._replace(final=IMPATIENT))


def collecting(folder, sources=(GEMM, "softmax:rows=8,width=32"), **settings):
    sweep = Sweep(**{"random": 3, **settings})
    return collect(sweep, sources, folder / "out", QUIET, folder / "bundle")


def rows_in(folder):
    return list(stream_measurements([folder / "out"]))


@pytest.fixture(scope="module")
def collected(tmp_path_factory):
    """Measured by the bundle's own script, and not yet taken in."""
    folder = tmp_path_factory.mktemp("collected")
    places = "--out", folder / "out", "--bundle", folder / "bundle"
    ran = cli("collect", GEMM, "softmax:rows=8,width=32", "--random", 3, *places)
    assert f"sh {folder}/bundle/run" in ran.stdout, ran.stderr
    measure(folder / "bundle", script=True)
    return folder


@pytest.fixture
def folder(collected, tmp_path):
    return shutil.copytree(collected, tmp_path / "copy")


def test_results_are_taken_in_once_and_a_sweep_can_grow(folder):
    assert [collecting(folder)["measurements"] for _ in range(2)] == [6, 0]
    for _ in range(2):
        assert collecting(folder, random=4)["bundle"]["waiting"] == 2
    measure(folder / "bundle")
    assert collecting(folder, random=4)["measurements"] == 2
    rows = rows_in(folder)
    assert len({(row.workload, row.trace) for row in rows}) == len(rows) == 8
    assert all(row.seconds for row in rows)
    # They are this machine's, so a sweep on it finds nothing left.
    assert collect(Sweep(random=4), [GEMM], folder / "out", QUIET)["measurements"] == 0


@pytest.mark.parametrize("damage", [lambda data: data[:-40], lambda data: data[:-5] + b"1]}]}\n"])
def test_damaged_results_lose_only_their_line(folder, damage):
    results = folder / "bundle" / "results"
    results.write_bytes(damage(results.read_bytes()))
    with pytest.raises(loopcast.InputError, match="cut short, or has been edited, at line 2"):
        collecting(folder)
    assert len(rows_in(folder)) == 3
    assert measure(folder / "bundle").stdout.count("kernels timed") == 1
    assert collecting(folder)["measurements"] == 3


def test_results_survive_a_copy_through_windows(folder):
    results = folder / "bundle" / "results"
    results.write_bytes(results.read_bytes().replace(b"\n", b"\r\n"))
    assert "kernels timed" not in measure(folder / "bundle").stdout
    assert collecting(folder)["measurements"] == 6


@pytest.mark.parametrize("pattern", ["manifest", "files/*.txt", "files/*.rows"])
def test_a_damaged_bundle_is_named_and_its_results_stay(folder, pattern):
    path = next((folder / "bundle").glob(pattern))
    whole = path.read_bytes()
    path.write_bytes(whole[:-1])
    with pytest.raises(loopcast.InputError, match=f"{path.name} is cut short"):
        collecting(folder)
    path.write_bytes(whole)
    assert collecting(folder)["measurements"] == 6


def test_what_belongs_to_another_run_is_refused(folder, tmp_path):
    with pytest.raises(loopcast.InputError, match="another run, which differs in its workloads"):
        collecting(folder, [GEMM])
    with pytest.raises(loopcast.InputError, match="differs in its command"):
        loopcast.tune(GEMM, out=folder / "out", bundle=folder / "bundle", quiet=True)
    collecting(tmp_path, ["vecadd:n=64"], random=1)
    shutil.copy(folder / "bundle" / "results", tmp_path / "bundle")
    with pytest.raises(loopcast.InputError, match="belongs to another bundle"):
        collecting(tmp_path, ["vecadd:n=64"], random=1)
    ran = run(tmp_path / "bundle")
    assert ran.returncode == 2 and "another bundle" in ran.stderr and not rows_in(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": 5}, "no --time"),
        ({"trials": 0}, "--trials above 0"),
        ({"rpc": "localhost:1", "rpc_key": "any"}, "Give only one"),
        ({"bundle": "out"}, "a folder of its own"),
        ({"bundle": "notes"}, "is not empty"),
    ],
)
def test_options_that_do_not_go_with_it_are_refused(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "run").write_text("mine")
    with pytest.raises(loopcast.InputError, match=message):
        loopcast.tune(GEMM, out="out", quiet=True, **{"bundle": "bundle", **options})
    assert (tmp_path / "notes" / "run").read_text() == "mine"


def tuning(workload, folder, **options):
    places = {"out": folder / "out", "bundle": folder / "bundle"}
    return loopcast.tune(workload, **places, quiet=True, **options)


def test_a_kernel_is_tuned_in_rounds(tmp_path, monkeypatch):
    monkeypatch.setattr(bundled, "_MOST_IN_A_ROUND", 3)
    history = []
    for _ in range(3):
        summary = tuning(GEMM, tmp_path, trials=5, threads=1)
        history.append((summary["status"], summary["trials"], summary["bundle"]["waiting"]))
        measure(tmp_path / "bundle")
    assert history == [("predicted", 0, 1), ("tuned", 3, 1), ("tuned", 5, 0)]
    assert tuning(GEMM, tmp_path, trials=5, threads=1)["trials"] == 5
    rows = list(read_file(tmp_path / "out" / "measurements.parquet"))
    assert len(rows) == 5 and summary["seconds"] == min(row.seconds for row in rows)
    assert summary["verified_on"] == "device" and summary["speedup"] > 1
    arrays = [np.random.default_rng(0).random(s, "float32") for s in [(32, 64), (64, 48), (32, 48)]]
    tensors = [*map(tvm.runtime.tensor, arrays)]
    tvm.runtime.load_module(str(tmp_path / "out" / "module.so"))["main"](*tensors)
    np.testing.assert_allclose(tensors[2].numpy(), arrays[0] @ arrays[1], rtol=1e-5)


def test_a_cpu_that_this_one_cannot_stand_in_for_is_checked_there(tmp_path, monkeypatch):
    monkeypatch.setattr("loopcast.measure.machine.masked_features", lambda target: ["avx2"])
    summary = tuning(GEMM, tmp_path, trials=2, threads=1)
    assert not summary["verified"] and "cannot run code" in summary["unverified_reason"]
    measure(tmp_path / "bundle")
    summary = tuning(GEMM, tmp_path, trials=2, threads=1)
    assert summary["verified_on"] == "device" and summary["error"] <= summary["tolerance"]


def half_convolution(path):
    graph = Graph()
    weight = graph.constant(graph.random.normal(0, 0.06, (64, 32, 3, 3)), "float16")
    x = graph.input("image", [1, 32, 14, 14], TensorProto.FLOAT16)
    return graph.save(path, graph("Conv", x, weight, pads=[1] * 4))


@pytest.mark.parametrize(
    ("make", "device", "packing"),
    [
        (product_model, None, r"\.o kernel_\w+ 1 \w+\.o float32"),
        pytest.param(half_convolution, "a100", "packing 1", marks=needs_stand_in),
    ],
)
def test_a_model_is_tuned_with_its_weights_packed(tmp_path, monkeypatch, make, device, packing):
    monkeypatch.setenv("LOOPCAST_REHEARSAL", str(tmp_path))
    model = make(tmp_path / "model.onnx")
    assert tuning(model, tmp_path, trials=4, device=device)["status"] == "predicted"
    assert any(re.search(packing, each.read_text()) for each in tmp_path.glob("bundle/*/*.txt"))
    measure(tmp_path / "bundle", STAND_IN_ARCH=80)
    summary = tuning(model, tmp_path, trials=4, device=device)
    assert (summary["status"], summary["trials"], summary["verified"]) == ("tuned", 4, True)
    assert not summary["failures"] and all(each["verified"] for each in summary["tasks"])


@needs_stand_in
def test_a_gpu_kernel_is_verified_there_and_made_up_times_stay_aside(tmp_path, monkeypatch):
    workload, aside = "gemm:m=64,n=64,k=64,dtype=float16,out_dtype=float32", tmp_path / "out"
    assert tuning(workload, tmp_path, trials=3, device="h100")["verified_on"] == "interpreter"
    measure(tmp_path / "bundle")
    with pytest.raises(loopcast.InputError, match="simulated device"):
        tuning(workload, tmp_path, trials=3, device="h100")
    assert not rows_in(tmp_path)
    monkeypatch.setenv("LOOPCAST_REHEARSAL", str(aside))
    summary = tuning(workload, tmp_path, trials=3, device="h100")
    assert (summary["status"], summary["verified_on"]) == ("tuned", "device")
    assert summary["hardware"] == json.loads(rows_in(tmp_path)[0].hardware)
    with pytest.raises(loopcast.InputError, match="simulated device"):
        merge([aside], tmp_path / "data.parquet")
    with pytest.raises(loopcast.InputError, match="simulated device"):
        train(Recipe([str(aside)], str(tmp_path / "weights"), validation=0), QUIET)
    assert {each.name for each in tmp_path.iterdir()} == {"out", "bundle"}


@needs_stand_in
def test_wgmma_is_chosen_only_once_it_has_run_there(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOPCAST_REHEARSAL", str(tmp_path))
    is_wgmma = [name.startswith("wgmma") for name in INTRINSICS]
    only = sum(flag << bit for bit, flag in enumerate(is_wgmma))
    # The search has no other intrinsic, and prefers any to none.
    monkeypatch.setattr(sketches, "available", lambda *given: available(*given) & only)
    workload = "gemm:m=256,n=256,k=512,dtype=float16,out_dtype=float32"
    assert tuning(workload, tmp_path, trials=2, device="h100")["mapping"] is None
    assert " sm_90a " in next(tmp_path.glob("bundle/files/*.txt")).read_text()
    measure(tmp_path / "bundle")
    summary = tuning(workload, tmp_path, trials=2, device="h100")
    assert (summary["mapping"]["intrinsic"], summary["verified_on"]) == ("wgmma_f16_f32", "device")
