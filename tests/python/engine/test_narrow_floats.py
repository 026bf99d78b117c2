"""float16 and bfloat16 kernels, held against NumPy in float64."""

import numpy as np
import pytest
import tvm
from tvm import te

import loopcast
from loopcast.engine.verify import tolerance
from loopcast.lowering.widening import has_narrow_sums, widened
from support import CPU, case, module_of


def tune(workload, out, trials=2, **options):
    return loopcast.tune(workload, out=out, trials=trials, threads=1, quiet=True, **options)


def last_argument(function, *arrays):
    tensors = [*map(tvm.runtime.tensor, arrays)]
    function(*tensors)
    return tensors[-1].numpy().astype("float64")


def library(folder):
    return tvm.runtime.load_module(str(folder / "module.so"))["main"]


@pytest.mark.parametrize(("width", "trials"), [(8000, 0), (32000, 2)])
def test_a_long_softmax_is_right_to_its_last_places(tmp_path, width, trials):
    for _ in range(2):  # The second comes from the cache, or resumes.
        summary = tune(f"softmax:rows=4,width={width},dtype=float16", tmp_path, trials)
        assert (summary["variant"], summary["reference"]) == ("wide sums", "widened")
        assert summary["error"] <= summary["tolerance"] == 4 / 1024
        assert summary["trials"] == trials and not summary["failures"]
    x = np.random.default_rng(5).uniform(-2, 2, (4, width)).astype("float16")
    expected = np.exp(x.astype("float64"))
    expected /= expected.sum(1, keepdims=True)
    actual = last_argument(library(tmp_path), x, np.zeros_like(x))
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=6e-8)
    assert loopcast.explain(tmp_path, advice=0)["predicted_seconds"] > 0


def test_a_short_sum_keeps_its_definition_and_twice_its_own_error(tmp_path):
    summary = tune("gemm:m=16,n=32,k=256,dtype=float16", tmp_path)
    assert (summary["variant"], summary["reference"]) == ("definition", "widened")
    assert 4 / 1024 < summary["tolerance"] < 0.05 and summary["verified"]


def test_no_error_of_the_original_excuses_a_gross_one():
    counts = loopcast.Program(module_of("softmax:width=8000,dtype=float16")).counts()
    assert [tolerance(counts, error) for error in (0, 0.01, 0.4)] == [4 / 1024, 0.02, 4 / 1024]


def test_a_sum_that_skips_a_tenth_is_wrong():
    right = module_of("softmax:rows=4,width=1000,dtype=float16")
    short = right.script().replace(
        'T.grid(4, 1000):\n            with T.sblock("total")',
        'T.grid(4, 900):\n            with T.sblock("total")',
    )
    entries = loopcast.compare(right, tvm.script.from_source(short), baseline=right, threads=1)
    assert [each["verified"] for each in entries["schedules"]] == [True, False]


def test_a_kernel_that_means_its_rounding_is_held_to_itself(tmp_path):
    x = te.placeholder((64, 64), "float16")
    big = tvm.tirx.const(1024, "float16")
    steps = te.compute(x.shape, lambda *at: x[at] * x[at] * big - te.floor(x[at] * x[at] * big))
    summary = tune(te.create_prim_func([x, steps]), tmp_path)
    assert (summary["variant"], summary["reference"]) == ("definition", "unscheduled")
    assert summary["verified"]


def test_wide_sums_serve_every_size_of_a_symbolic_kernel(tmp_path):
    x = te.placeholder((rows := te.var("rows"), width := te.var("width")), "float16")
    k = te.reduce_axis((0, width))
    squares = te.compute((rows,), lambda i: te.sum(x[i, k] * x[i, k], k))
    summary = tune(te.create_prim_func([x, squares]), tmp_path, values={"rows": 4, "width": 16000})
    assert summary["variant"] == "wide sums"
    for shape in [(4, 16000), (3, 9000)]:
        ones, out = np.ones(shape, "float16"), np.ones(shape[0], "float16")
        assert (last_argument(library(tmp_path), ones, out) == shape[1]).all()


@pytest.mark.parametrize(
    "workload",
    [
        "gemm:m=8,n=8,k=64,epilogue=bias_gelu",
        "conv2d:in=4,out=4,side=6,kernel=3",
        "pool2d:channels=2,side=8,kind=avg",
        "layernorm:rows=4,width=64",
        "reduce:rows=64,width=4,over=rows",
    ],
)
def test_widening_gives_the_float64_operator_rounded_once(workload):
    narrow, double = (module_of(f"{workload},dtype={t}")["main"] for t in ("float16", "float64"))
    wide, random = widened(narrow, as_reference=True), np.random.default_rng(0)
    assert has_narrow_sums(narrow) and not has_narrow_sums(wide)
    arrays = [random.uniform(-1, 1, [*map(int, p.shape)]).astype("float16") for p in narrow.params]
    actual = last_argument(tvm.tirx.build(wide, CPU)["main"], *arrays)
    doubles = (each.astype("float64") for each in arrays)
    expected = last_argument(tvm.tirx.build(double, CPU)["main"], *doubles)
    np.testing.assert_allclose(actual, expected, rtol=2**-10, atol=6e-8)


def test_widening_keeps_what_an_update_in_place_starts_from():
    script = case("inplace_no_init").script().replace('"float32"', '"bfloat16"')
    function = tvm.script.from_source(script)["main"]
    ones = [np.ones([*map(int, p.shape)], "bfloat16") for p in function.params]
    own, wide = (tvm.tirx.build(each, CPU)["main"] for each in (function, widened(function)))
    np.testing.assert_array_equal(last_argument(wide, *ones), last_argument(own, *ones))


def test_a_kernel_that_takes_a_floats_bits_is_not_widened():
    x = te.placeholder((8,), "float16")
    bits = te.compute(x.shape, lambda i: tvm.tirx.reinterpret("uint16", x[i]))
    assert widened(te.create_prim_func([x, bits])) is None


SUMS = """
@T.prim_func(s_tir=True)
def main(x: T.Buffer((8, 8), "float16"), y: T.Buffer((8, 8), "float16")):
    t = T.sblock_alloc_buffer((8, 8), "float16")
    for i, j in T.grid(8, 8):
        with T.sblock("twice"):
            vi, vj = T.axis.remap("SS", [i, j])
            t[vi, vj] = {source}[vi, vj] * T.float16(2)
    for i, j, k in T.grid(8, {columns}, 8):
        with T.sblock("sum"):
            T.where({where})
            vi = T.axis.spatial(8, i)
            vj = T.axis.spatial(8, {column})
            vk = T.axis.reduce(8, k)
            with T.init():
                y[vi, vj] = T.float16(0)
            y[vi, vj] = y[vi, vj] + t[vi, vk]
"""


@pytest.mark.parametrize(
    "change", [{}, {"source": "y"}, {"columns": 2}, {"where": "j <= i"}, {"column": "i"}]
)
def test_wide_sums_keep_whatever_an_output_held_and_the_kernel_reads_or_leaves(change):
    plain = {"source": "x", "columns": 8, "where": "T.bool(True)", "column": "j"}
    function = tvm.script.from_source(SUMS.format(**plain | change))
    wide = widened(function)
    assert ("y_widened" in wide.script()) == bool(change)
    arrays = [np.arange(64, dtype="float16").reshape(8, 8) + shift for shift in (0, 7)]
    own, other = (tvm.tirx.build(each, CPU)["main"] for each in (function, wide))
    np.testing.assert_array_equal(last_argument(other, *arrays), last_argument(own, *arrays))
