"""Mappings, and their programs against NumPy and against TVM's own replay."""

import numpy as np
import pytest
import tvm
from tvm import relax, te

from loopcast import Program
from loopcast.search.sketches import Breadth
from mapped import (
    A100,
    T4,
    U8S8,
    assert_matches_numpy,
    draw,
    inputs_for,
    portable,
    run,
    runs_here,
    sketches_of,
    x86,
)
from references import contraction
from support import CASES, module_of

AVX2, AVX512 = x86("haswell"), x86("icelake-server")
HALF = "dtype=float16,out_dtype=float32"
AWKWARD = [
    (AVX2, "gemm:m=13,n=37,k=19,epilogue=bias_gelu"),
    (AVX512, "gemm:m=7,n=17,k=67,layout=nt,epilogue=bias_relu"),
    (AVX2, "gemm:m=12,n=48,k=5,layout=tn"),
    (AVX512, "gemm:m=19,n=3,k=2,layout=tt"),
    (AVX2, "gemm:m=1,n=33,k=32,layout=nt"),
    (AVX2, "gemm:m=11,n=1,k=23"),
    (AVX2, "gemv:m=17,k=70,epilogue=bias"),
    (AVX512, "bmm:batch=3,size=11,layout=nt"),
    (AVX2, "conv1d:in=3,out=11,length=23,stride=2,dilation=3"),
    (AVX2, "conv1d:in=17,out=5,length=7,layout=nhwc,batch=2"),
    (AVX512, "conv2d:in=5,out=19,side=7,kernel=3,epilogue=bias_relu"),
    (AVX2, "conv2d:in=3,out=9,side=11,kernel=3,stride=2,dilation=2,layout=nhwc"),
    (AVX2, "conv2d:in=4,out=16,side=8,stride=2"),
    (AVX2, "conv2d:in=6,out=10,side=5,kernel=3,groups=2,epilogue=bias"),
    (AVX2, "conv2d:in=5,out=9,side=1,kernel=3"),
    (AVX2, "conv3d:in=2,out=3,side=3"),
    (AVX2, "conv2d_transpose:in=3,out=7,side=3"),
    (AVX2, "depthwise:channels=11,side=5,layout=nhwc,epilogue=relu"),
    (AVX2, "depthwise:channels=3,side=9,stride=2"),
    (AVX2, f"gemm:m=13,n=37,k=67,{U8S8}"),
    (AVX512, f"gemm:m=5,n=33,k=24,layout=nt,epilogue=bias_relu,{U8S8}"),
    (AVX512, f"gemv:m=19,k=3,{U8S8}"),
    (AVX512, f"conv1d:in=6,out=17,length=9,layout=nhwc,{U8S8}"),
    (AVX2, "conv1d:in=3,out=5,length=9,stride=2,dtype=int8,out_dtype=int32"),
    (x86("alderlake"), "gemm:m=9,n=11,k=13,dtype=int8,weight_dtype=uint8,out_dtype=int32"),
    (A100, f"gemm:m=33,n=50,k=69,epilogue=bias_relu,{HALF}"),
    (A100, f"conv1d:in=5,out=17,length=21,stride=2,{U8S8}"),
    (T4, f"gemm:m=33,n=50,k=19,epilogue=bias_relu,{HALF}"),
    (T4, "gemm:m=17,n=32,k=40,layout=tt,dtype=float16"),
    (T4, "bmm:batch=2,size=19,layout=nt,dtype=int8,out_dtype=int32"),
    (T4, f"conv1d:in=5,out=17,length=21,stride=2,{HALF}"),
]


@pytest.mark.parametrize(("target", "name"), AWKWARD, ids=[name for _, name in AWKWARD])
def test_every_mapping_matches_numpy(target, name):
    sketches = sketches_of(name, target, Breadth.UNPRUNED)
    assert len(sketches) == sketches.mappings["enumerated"] > 0
    for sketch in range(len(sketches)):
        decisions, _, schedule = draw(sketches, sketch)
        module = schedule.mod if runs_here(sketches) else portable(name, schedule)
        assert_matches_numpy(name, module, (sketch, decisions))


@pytest.mark.parametrize(
    ("target", "name"),
    [
        (AVX2, "gemm:m=72,n=200,k=96,epilogue=bias"),
        (AVX512, "gemm:m=61,n=96,k=83,layout=nt"),
        (AVX512, "conv2d:in=12,out=64,side=14,kernel=3"),
        (AVX2, "conv2d:in=8,out=24,side=12,kernel=3,stride=2,layout=nhwc,epilogue=bias_relu"),
        (AVX2, "depthwise:channels=32,side=12,layout=nhwc"),
        (AVX2, "conv2d:in=4,out=16,side=12,kernel=3,groups=2,epilogue=relu"),
        (T4, "conv1d:in=32,out=32,length=16,groups=2,epilogue=relu,dtype=float16"),
        (AVX2, f"gemm:m=36,n=72,k=50,{U8S8}"),
        (AVX512, f"conv2d:in=8,out=32,side=8,kernel=3,{U8S8}"),
        (T4, f"gemm:m=96,n=128,k=70,{HALF}"),
        (T4, "conv2d:in=16,out=32,side=8,kernel=3,dtype=int8,out_dtype=int32"),
    ],
)
def test_c_builds_the_nest_that_tvm_makes(target, name):
    sketches = sketches_of(name, target)
    for seed in range(16):
        decisions, program, schedule = draw(sketches, seed % len(sketches), seed)
        assert program.text(names=False) == Program(schedule).text(names=False), decisions


def groups_of(sketches):
    return {
        tuple("".join(each[side]) for side in ("rows", "lanes", "depth"))
        for each in sketches.mappings["kept"]
    }


def test_mappings_come_from_the_indices_and_not_from_names():
    a, b = te.placeholder((5, 40, 24)), te.placeholder((32, 40, 5))
    r = te.reduce_axis((0, 40), "r")
    out = te.compute(
        (32, 24, 5), lambda p, q, s: te.sum(b[p, r, s] * a[s, r, q], axis=r), "softmax"
    )
    assert groups_of(sketches_of(te.create_prim_func([a, b, out]), AVX2)) == {
        ("p", "q", ""),
        ("q", "p", ""),
    }


def test_a_convolution_has_partial_mappings_in_both_orientations():
    name = f"conv2d:in=64,out=64,side=56,kernel=3,{HALF}"
    every = groups_of(sketches_of(name, T4, Breadth.UNPRUNED))
    assert len(every) == 2 * 3 * 7  # Subsets of the pixels' two axes, and of the three summed ones.
    assert groups_of(sketches_of(name, T4, Breadth.WHOLE)) == {("i2i3", "i1", "rcr0r1")}
    pruned = sketches_of(name, T4)
    assert {lanes == "i1" for _, lanes, _ in groups_of(pruned)} == {True, False}
    assert all("rc" in depth for _, _, depth in groups_of(pruned))  # Taps alone are mostly padding.
    assert sum(pruned.mappings["pruned"].values()) == len(every) - len(pruned)


def sum_from(start):
    return tvm.script.from_source(f"""
@T.prim_func(s_tir=True)
def main(a: T.Buffer((32, 32)), b: T.Buffer((32, 32)), c: T.Buffer((32, 32))):
    for i_, j_, k_ in T.grid(32, 32, 32):
        with T.sblock("sum"):
            i, j, k = T.axis.remap("SSR", [i_, j_, k_])
            with T.init():
                c[i, j] = {start}
            c[i, j] = c[i, j] + a[i, k] * b[j, k]
""")


def test_a_sum_may_start_from_any_constant():
    sketches, arrays = (
        sketches_of(sum_from("T.float32(5)"), AVX2),
        inputs_for(module_of(sum_from("0.0"))),
    )
    for sketch in range(len(sketches)):
        result = run(draw(sketches, sketch)[2].mod, arrays)
        np.testing.assert_array_equal(result, 5 + arrays[0] @ arrays[1].T)


def square_of_a_matrix():
    x, r = te.placeholder((16, 16)), te.reduce_axis((0, 16))
    return te.create_prim_func(
        [x, te.compute(x.shape, lambda i, j: te.sum(x[i, r] * x[j, r], axis=r))]
    )


@pytest.mark.parametrize(
    ("source", "target", "reason"),
    [
        ("softmax", AVX2, "no sum of products"),
        ("gemm:k=1", AVX2, "one term"),
        ("gemm:m=1,n=1", AVX2, "axes do not fit"),
        ("gemm:dtype=float64", AVX2, "sums float64 times float64 into float64"),
        ("gemm", x86("nehalem"), "no intrinsic of this target"),
        ("gemm:dtype=int32", A100, "sums int32 times int32"),
        (f"gemv:{HALF}", A100, "axes do not fit"),
        (square_of_a_matrix(), AVX2, "one buffer"),
        (sum_from("a[i, j]"), AVX2, "start from a constant"),
        (CASES / "inplace_no_init.py", AVX2, "plain loop nests"),
    ],
)
def test_a_kernel_with_no_mapping_says_why(source, target, reason):
    sketches = sketches_of(source, target)
    assert not sketches.mappings["kept"] and reason in sketches.mappings["obstacle"]


def fused_by_relax():
    """Its indices have 64 bits, and its bias is broadcast from constant places."""
    shapes = [(1, 5, 9, 9), (19, 5, 3, 3), (1, 19, 1, 1)]
    x, w, bias = arguments = [
        relax.Var("x", relax.TensorType(shape, "float32")) for shape in shapes
    ]
    builder = relax.BlockBuilder()
    with builder.function("main", arguments):
        with builder.dataflow():
            out = builder.emit_output(relax.op.nn.relu(relax.op.nn.conv2d(x, w, 2, 1) + bias))
        builder.emit_func_output(out)
    functions = relax.get_pipeline("zero")(builder.get()).functions.values()
    return next(each for each in functions if isinstance(each, tvm.tirx.PrimFunc))


def test_a_function_that_relax_fused_is_mapped_with_its_epilogue():
    function = fused_by_relax()
    sketches, arrays = sketches_of(function, AVX2), inputs_for(module_of(function))
    expected = contraction("conv2d:kernel=3,stride=2,epilogue=bias_relu", *arrays[:-1])
    assert len(sketches) > 1
    for sketch in range(len(sketches)):
        _, program, schedule = draw(sketches, sketch)
        assert program.fingerprint == Program(schedule).fingerprint
        np.testing.assert_array_equal(run(schedule.mod, arrays), expected)


def test_stages_that_cannot_join_the_contraction_still_run():
    x, w = te.placeholder((9, 21)), te.placeholder((21, 19))
    k, j, other = (te.reduce_axis((0, n)) for n in (21, 19, 21))
    peak = te.compute((9,), lambda i: te.max(x[i, other], axis=other), "peak")
    shifted = te.compute(x.shape, lambda i, c: x[i, c] - peak[i], "shifted")
    product = te.compute((9, 19), lambda i, c: te.sum(shifted[i, k] * w[k, c], axis=k), "product")
    function = te.create_prim_func(
        [x, w, te.compute((9,), lambda i: te.sum(product[i, j], axis=j))]
    )
    sketches, (a, b, _) = sketches_of(function, AVX2), (arrays := inputs_for(module_of(function)))
    for seed in range(4):
        result = run(draw(sketches, seed % len(sketches), seed)[2].mod, arrays)
        np.testing.assert_array_equal(result, ((a - a.max(1, keepdims=True)) @ b).sum(1))


def test_a_factor_can_be_packed_apart_from_the_kernel_by_its_layout():
    sketches, at_root = sketches_of("conv2d:in=5,out=19,side=6,kernel=3", AVX2), [[2, 1]]
    decisions, _, schedule = draw(sketches, 0, wanted=at_root)
    weights = sketches.transcript(0, decisions)["notes"]["factors"][1]
    assert weights["site"] == "root"
    function = schedule.mod["main"]
    root = function.body.block
    (pack,) = (each for each in root.body.seq if "weight[" in each.script())
    (packed,) = (each for each in root.alloc_buffers if f"  {each.name}[" in pack.script())
    arguments = [function.params[1], packed]
    block = tvm.s_tir.SBlock([], [], [], "root", pack)
    alone = tvm.tirx.PrimFunc(
        arguments, tvm.s_tir.SBlockRealize([], True, block), attrs=function.attrs
    )
    source, _ = arrays = inputs_for(module := tvm.IRModule({"main": alone}))
    layout = weights["layout"]
    grids = np.indices([each["extent"] for each in layout])
    index = [
        sum(
            grid * each["divisor"]
            for grid, each in zip(grids, layout, strict=True)
            if each["axes"] == [axis]
        )
        for axis in ("i1", "rc", "r0", "r1")
    ]
    padded = np.pad(source, [(0, 64), (0, 0), (0, 0), (0, 0)])
    np.testing.assert_array_equal(run(module, arrays), padded[tuple(index)])
