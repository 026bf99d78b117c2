import json
import sys

import numpy as np
import tvm
from tvm import te, topi
from tvm.s_tir import meta_schedule as ms

import loopcast
from loopcast.engine.folder import Folder
from loopcast.engine.verify import tolerance
from loopcast.formats.measurements import read_measurements
from loopcast.lowering.schedules import as_candidate
from loopcast.measure.arguments import relative_error
from loopcast.search.searcher import Proposal, Searcher
from support import CASES, CPU, module_of, python, scratch_entries

GEMM = "gemm:m=64,n=128,k=96"
USE_WITHOUT_LOOPCAST = """
import sys, numpy as np, tvm
a, b = np.random.rand(64, 96).astype("f"), np.random.rand(96, 128).astype("f")
out = tvm.runtime.empty((64, 128))
tvm.runtime.load_module(sys.argv[1])["main"](tvm.runtime.tensor(a), tvm.runtime.tensor(b), out)
np.testing.assert_allclose(out.numpy(), a @ b, rtol=1e-4)
assert "loopcast" not in sys.modules
"""


def tune(workload, out, trials=4):
    return loopcast.tune(workload, out=out, trials=trials, threads=1, quiet=True)


def by_rows():
    schedule = tvm.s_tir.Schedule(module_of(GEMM))
    block = schedule.get_sblock("matmul")
    i, j, k = schedule.get_loops(block)
    schedule.reorder(i, k, j)
    schedule.vectorize(j)
    schedule.decompose_reduction(block, k)
    return schedule


def propose_only(monkeypatch, *programs):
    schedules = [
        p if isinstance(p, tvm.s_tir.Schedule) else tvm.s_tir.Schedule(p) for p in programs
    ]
    batches = [[Proposal(0, as_candidate(each), 1e-3, arm=0, mapping=None) for each in schedules]]
    monkeypatch.setattr(Searcher, "propose", lambda *_: batches.pop() if batches else [])
    monkeypatch.setattr(Searcher, "tell", lambda *_: None)


def test_a_tuned_folder_serves_stock_tvm(tmp_path):
    before, out = scratch_entries(), tmp_path / "out é"
    summary = tune(GEMM, out, trials=10)
    assert summary == json.loads((out / "summary.json").read_text())
    assert (summary["status"], summary["trials"]) == ("tuned", 10)
    assert summary["speedup"] > 2 and summary["error"] <= summary["tolerance"] < 1e-4
    assert len(read_measurements([out])) == 10
    search = summary["search"]
    assert search["scored"] > 10000 and search["replayed"] == search["corrected"] == 0
    assert python("-c", USE_WITHOUT_LOOPCAST, out / "module.so").returncode == 0
    database = ms.database.JSONDatabase(work_dir=str(out))
    assert len(database) == 10
    assert ms.tir_integration.compile_tir(database, module_of(GEMM), CPU) is not None
    assert "tvm.s_tir.tensor_intrin" not in sys.modules
    assert scratch_entries() <= before


def test_a_fast_but_wrong_kernel_cannot_win(tmp_path, monkeypatch):
    x, w = te.placeholder((64, 96)), te.placeholder((96, 128))
    k = te.reduce_axis((0, 8))
    cheat = te.create_prim_func(
        [x, w, te.compute((64, 128), lambda i, j: te.sum(x[i, k] * w[k, j], k))]
    )
    propose_only(monkeypatch, module_of(cheat))
    summary = tune(GEMM, tmp_path)
    assert (summary["status"], summary["failures"]) == ("original", {"wrong_result": 1})
    assert [row.failure for row in read_measurements([tmp_path])] == ["wrong_result"]
    assert python("-c", USE_WITHOUT_LOOPCAST, tmp_path / "module.so").returncode == 0


def test_a_planted_wrong_schedule_loses_to_a_slower_right_one_at_every_moment(
    tmp_path, monkeypatch
):
    right = by_rows()
    planted = tvm.script.from_source(right.mod.script().replace("range(96)", "range(8)"))
    propose_only(monkeypatch, planted, right)
    published, publish = [], Folder.publish
    monkeypatch.setattr(
        Folder, "publish", lambda *a: published.append(publish(*a)) or published[-1]
    )
    summary = tune(GEMM, tmp_path)
    assert (summary["status"], summary["failures"]) == ("tuned", {"wrong_result": 1})
    interim = [each for each in published[:-1] if each["status"] == "tuned"]
    assert interim and all(each["failures"] and each["error"] < 1e-4 for each in interim)
    assert python("-c", USE_WITHOUT_LOOPCAST, tmp_path / "module.so").returncode == 0


def test_a_slower_kernel_does_not_replace_the_original(tmp_path, monkeypatch):
    fast = by_rows()
    propose_only(monkeypatch, module_of(GEMM))
    summary = tune(fast.mod, tmp_path)
    assert (summary["status"], summary["speedup"]) == ("original", 1)
    chosen = ms.tir_integration.compile_tir(
        ms.database.JSONDatabase(work_dir=str(tmp_path)), fast.mod, CPU
    )
    assert loopcast.Program(chosen).fingerprint == loopcast.Program(fast).fingerprint


def test_with_no_trials_the_models_choice_is_verified_and_not_timed(tmp_path):
    summary = tune(GEMM, tmp_path, trials=0)
    assert (summary["status"], summary["verified"], summary["trials"]) == ("predicted", True, 0)
    assert summary["seconds"] is None and 0 < summary["predicted_seconds"] < 1e-2
    assert python("-c", USE_WITHOUT_LOOPCAST, tmp_path / "module.so").returncode == 0


def test_a_wrong_prediction_gives_way_to_the_original(tmp_path, monkeypatch):
    propose_only(monkeypatch, module_of("gemm:m=64,n=128,k=96,epilogue=relu"))
    summary = tune(GEMM, tmp_path, trials=0)
    assert summary["status"] == "original" and "none of the model's choices" in summary["reason"]


def test_layout_free_weights_keep_their_shape_in_the_library(tmp_path):
    x, w = te.placeholder((32, 48)), te.placeholder((64, 48))
    assert tune(te.create_prim_func([x, w, topi.nn.dense(x, w)]), tmp_path)["failures"] == {}
    arrays = [
        np.random.default_rng(0).random(shape, "f") for shape in [(32, 48), (64, 48), (32, 64)]
    ]
    tensors = [tvm.runtime.tensor(array) for array in arrays]
    tvm.runtime.load_module(str(tmp_path / "module.so")).main(*tensors)
    np.testing.assert_allclose(tensors[2].numpy(), arrays[0] @ arrays[1].T, rtol=1e-4)


def test_a_space_of_one_program_costs_one_trial(tmp_path):
    assert tune(CASES / "zero_dim.py", tmp_path, trials=32)["trials"] == 1


def test_tolerance_follows_the_type_and_the_reduction():
    def of(workload):
        return tolerance(loopcast.Program(module_of(workload)).counts())

    assert of("gemm:k=400") == 2 * of("gemm:k=100")
    assert (
        of("gemm:dtype=int32")
        == 0
        < of("gemm:dtype=float64")
        < of("gemm")
        < of("gemm:dtype=float16")
    )
    assert of("gemm:dtype=float16,out_dtype=float32") == of("gemm")


def test_errors_are_not_hidden_by_special_or_huge_values():
    expected = np.array([1, 2, 3, -1e30, np.nan], np.float32)
    assert relative_error(expected.copy(), expected) == 0
    for place, value in [(0, 2), (1, np.nan), (2, np.inf), (4, 0)]:
        actual = expected.copy()
        actual[place] = value
        assert relative_error(actual, expected) > 0.1


def test_what_an_activation_shrinks_does_not_set_the_scale_of_errors():
    sums = np.linspace(-9, 9, 1001, dtype="float32")
    relu, silu = np.maximum(sums, 0), sums / (1 + np.exp(-sums))
    errors = [relative_error(each + np.float32(1e-3), each) for each in (relu, silu)]
    assert errors[1] < 1.2 * errors[0]
    masked = np.where(sums > 1, np.float32(1e9), -1)
    assert relative_error(masked + (masked == -1), masked) > 0.05


def test_integer_divisors_are_never_zero(tmp_path):
    a, b = (te.placeholder((1, 4096), "int32") for _ in range(2))
    divide = te.create_prim_func([a, b, te.compute(a.shape, lambda *at: te.truncdiv(a[at], b[at]))])
    summary = tune(divide, tmp_path)
    assert summary["trials"] >= 1 and summary["failures"] == {}


def test_a_time_limit_that_has_passed_allows_one_trial(tmp_path):
    assert loopcast.tune(GEMM, out=tmp_path, time=1e-3, threads=1, quiet=True)["trials"] == 1
