"""Whatever the kernel, `tune` gives a library that computes what it does."""

import shutil

import numpy as np
import pytest
import tvm
from tvm import te, tirx

import loopcast
from loopcast.engine import variant
from loopcast.formats.outcome import Outcome
from loopcast.measure import trials
from support import CASES, CPU, GPU, as_candidate, calling, case, context_for, module_of

# The others may be tuned, or kept because nothing was faster.
REASONS = {
    "bare_call": "",
    "negative_extent": "reject every schedule",
    "scalar_param": "--value gain=",
    "symbolic_dim": "--value rows=",
    "triangular": "cannot schedule",
    "while_loop": "no schedule passed its checks (build_error",
    "zero_extent": "no work",
}
BODIES = {
    "data-dependent bounds": """
    for i in range(24):
        for j in range(T.min(T.abs(ids[i]), 24)):
            with T.sblock("ragged"):
                vi, vj = T.axis.spatial(24, i), T.axis.spatial(24, j)
                out[vi, vj] = x[vi, vj]""",
    "a scatter": """
    for i, j in T.grid(24, 24):
        with T.sblock("scatter"):
            vi, vj = T.axis.remap("SS", [i, j])
            out[ids[vi], vj] = out[ids[vi], vj] + x[vi, vj]""",
    "a dependence between steps": """
    for i, j in T.grid(24, 23):
        with T.sblock("scan"):
            vi, vj = T.axis.remap("SS", [i, j])
            out[vi, vj + 1] = out[vi, vj] * T.float32(0.5) + x[vi, vj]""",
    "a dependence that its regions hide": """
    for i, j in T.grid(24, 23):
        with T.sblock("scan"):
            vi, vj = T.axis.remap("SS", [i, j])
            T.reads(x[vi, vj])
            T.writes(out[vi, vj + 1])
            out[vi, vj + 1] = out[vi, vj] * T.float32(0.5) + x[vi, vj]""",
    "an update in place": """
    for i, j in T.grid(24, 24):
        with T.sblock("flip"):
            vi, vj = T.axis.remap("SS", [i, j])
            x[vi, vj] = x[vj, vi] - x[vi, vj]""",
    "no blocks": """
    for i, j in T.grid(24, 24):
        out[i, j] = x[j, i]""",
    "an empty reduction": """
    for i, k in T.grid(24, 0):
        with T.sblock("sum"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                out[vi, 0] = T.float32(0)
            out[vi, 0] = out[vi, 0] + x[vi, vk]""",
    "a schedule already": """
    for i in T.parallel(24):
        for j in T.vectorized(24):
            with T.sblock("double"):
                vi, vj = T.axis.remap("SS", [i, j])
                out[vi, vj] = x[vi, vj] * T.float32(2)""",
}
UNTUNABLE = {
    "data-dependent bounds": "reject every schedule",
    "a scatter": "reject every schedule",
    "a dependence between steps": "reject every schedule",
    "a dependence that its regions hide": "no schedule passed its checks (wrong_result",
    "an update in place": "reject every schedule",
    "an empty reduction": "no work",
}
HEAD = """
@T.prim_func(s_tir=True)
def main(x: T.Buffer((24, 24), "float32"), ids: T.Buffer((24,), "int32"),
         out: T.Buffer((24, 24), "float32")):"""
DTYPES = ["bool", "int8", "uint16", "uint64", "float16", "bfloat16", "float64", "float8_e4m3fn"]


def tune(workload, out, trials=2, **options):
    return loopcast.tune(workload, out=out, trials=trials, threads=1, quiet=True, **options)


def results(function, parameters, values):
    arguments, random = [], np.random.default_rng(7)
    for each in parameters:
        if not hasattr(each.ty, "shape"):
            arguments.append(values[each.name])
            continue
        shape = [n.value if isinstance(n, tirx.IntImm) else values[n.name] for n in each.ty.shape]
        numbers = random.integers(0, 24, shape) / (1 if "int" in str(each.ty.dtype) else 16)
        arguments.append(tvm.runtime.tensor(np.asarray(numbers).astype(str(each.ty.dtype))))
    function(*arguments)
    return [each.numpy().astype("float64") for each in arguments if hasattr(each, "numpy")]


def assert_same_results(module, folder, rtol=1e-5, **values):
    """On inputs that the tuner has not seen, against a plain build by stock TVM."""
    library = shutil.copy(folder / "module.so", folder / f"{len([*folder.iterdir()])}.so")
    functions = tvm.runtime.load_module(str(library)), tvm.tirx.build(module, CPU)
    actual, expected = (results(each["main"], module["main"].params, values) for each in functions)
    for own, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(own, wanted, rtol=rtol, atol=rtol)


@pytest.mark.parametrize("name", [path.stem for path in sorted(CASES.glob("*.py"))])
def test_every_case(tmp_path, name):
    summary = tune(CASES / f"{name}.py", tmp_path)
    if name in REASONS:
        assert summary["status"] == "original" and REASONS[name] in summary["reason"]
    elif name == "inplace_no_init":  # TVM may give it a write cache that is never filled.
        assert summary["verified"] and summary["failures"].keys() <= {"wrong_result"}
    elif name not in ("argmax", "inplace_no_axes", "root_block"):
        assert summary["trials"] >= 1 and summary["failures"] == {}
    assert bool(summary["reason"]) == (summary["status"] == "original")
    assert_same_results(case(name), tmp_path, 0.05 if "f16" in name else 1e-5, rows=5, gain=1.5)


@pytest.mark.parametrize("kind", BODIES)
def test_others_of_their_kinds(tmp_path, kind):
    module = module_of(tvm.script.from_source(HEAD + BODIES[kind]))
    for target in (CPU, GPU):
        (score,) = loopcast.CostModel().predict(context_for(module, target), [as_candidate(module)])
        assert 0 < score < np.inf
    summary = tune(module, tmp_path)
    if kind in UNTUNABLE:
        assert summary["status"] == "original" and UNTUNABLE[kind] in summary["reason"]
    else:  # Timing decides whether a schedule beats the original.
        assert summary["verified"] and summary["trials"] >= 1 and summary["failures"] == {}
    assert_same_results(module, tmp_path)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_is_measured(tmp_path, dtype):
    x = te.placeholder((48, 32), dtype)
    module = module_of(te.create_prim_func([x, te.compute((32, 48), lambda i, j: x[j, i])]))
    summary = tune(module, tmp_path, trials=1)
    assert summary["verified"] and summary["trials"] == 1 and summary["failures"] == {}
    assert_same_results(module, tmp_path)


def test_a_schedule_that_breaks_ties_in_another_way_is_wrong():
    split = tvm.s_tir.Schedule(case("argmax"))
    (block,) = split.get_child_blocks(split.get_sblock("root"))
    split.rfactor(split.split(split.get_loops(block)[-1], [None, 4])[1], 1)
    (entry,) = loopcast.compare(split, baseline=case("argmax"), threads=1)["schedules"]
    assert "wrong" in entry["failure"]


def test_a_library_for_one_size_is_right_at_every_size(tmp_path):
    summary = tune(CASES / "symbolic_dim.py", tmp_path, values={"rows": "6.4e1"})
    assert (summary["status"], summary["values"]) == ("tuned", {"rows": 64})
    for rows in (64, 5, 128):
        assert_same_results(case("symbolic_dim"), tmp_path, rows=rows)
    assert loopcast.explain(tmp_path, advice=0)["roofline"]["operations"] == 2 * 64 * 32 * 48


def test_a_library_for_given_scalars_is_right_for_all_others(tmp_path):
    n, gain, shift = te.var("n"), te.var("gain", "float32"), te.var("shift")
    x, w, k = te.placeholder((n, 40)), te.placeholder((40, 64)), te.reduce_axis((0, 40))
    product = te.compute((n, 64), lambda i, j: te.sum(x[i, k] * w[k, j], k))
    out = te.compute((n, 64), lambda i, j: gain * product[i, j] + shift.astype("float32"))
    module = module_of(te.create_prim_func([x, gain, w, shift, out]))
    summary = tune(module, tmp_path, values={"n": 32, "gain": 0.5, "shift": -3})
    assert summary["status"] == "tuned"
    for values in [(32, 0.5, -3), (32, 2.0, -3), (32, 0.5, 4), (3, 0.5, -3)]:
        assert_same_results(
            module, tmp_path, **dict(zip(("n", "gain", "shift"), values, strict=True))
        )


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"ROWS": 4}, "Did you mean 'rows'"),
        ({"row": 4}, "Did you mean 'rows'"),
        ({"rows": 2.5}, "whole number"),
        ({"rows": -1}, "at least 0"),
        ({"rows": 2**31}, "cannot hold"),
    ],
)
def test_wrong_values_are_refused(tmp_path, values, message):
    with pytest.raises(loopcast.InputError, match=message):
        tune(CASES / "symbolic_dim.py", tmp_path, values=values)


def test_a_float_beyond_its_type_is_refused(tmp_path):
    with pytest.raises(loopcast.InputError, match="'gain' is of type float32, which cannot hold"):
        tune(CASES / "scalar_param.py", tmp_path, values={"gain": "1e300"})


def test_a_kernel_that_crashes_on_generated_inputs_is_kept_unmeasured(tmp_path):
    summary = tune(calling("raise", 11), tmp_path)
    assert (summary["status"], summary["measured"], summary["verified"]) == (
        "original",
        False,
        False,
    )
    assert "Segmentation fault" in summary["reason"] and (tmp_path / "module.so").exists()


def test_when_every_trial_fails_the_search_stops_early_and_shows_the_cause(tmp_path, monkeypatch):
    failure = Outcome((), "run_crash", "killed by Bus error")
    unbuilt = trials.Build(tmp_path / "none.so", None, failure)
    monkeypatch.setattr(
        variant, "build_candidates", lambda own, *_: [trials.Built(c, unbuilt) for c in own]
    )
    summary = tune("gemm:m=32,n=48,k=16", tmp_path, trials=1000)
    assert summary["trials"] == 16 and "Bus error" in summary["reason"]
