import numpy as np
import pytest
import tvm
from tvm.script import tirx as T

import loopcast
from loopcast import Program
from support import CPU, GPU, case, context_for, module_of, sample


def test_counts_are_by_dtype():
    counts = Program(case("matmul_u8s8")).counts()
    assert counts.operations == {"int32": 2 * 32 * 48 * 64}
    assert counts.loaded_bytes == {
        "uint8": 32 * 48 * 64,
        "int8": 32 * 48 * 64,
        "int32": 4 * 32 * 48 * 64,
    }
    assert (counts.longest_reduction, counts.exact) == (64, True)


def test_a_constant_fill_counts_its_stores():
    assert Program(case("fill_int64")).counts().stored_bytes == {"int64": 8 * 3 * 20 * 96}


@pytest.mark.parametrize(
    ("name", "operations", "exact"),
    [
        ("triangular", 40 * 41, True),
        ("negative_extent", 55, True),
        ("zero_extent", 0, True),
        ("symbolic_dim", 2 * 64 * 32 * 48, False),
    ],
)
def test_loops_of_varying_length(name, operations, exact):
    counts = Program(case(name)).counts()
    assert (sum(counts.operations.values()), counts.exact) == (operations, exact)


@pytest.mark.parametrize("target", [CPU, GPU])
@pytest.mark.parametrize(
    "workload",
    [
        "gemm:m=48,n=40,k=36",
        "conv2d:in=4,out=8,side=9,kernel=3,stride=2",
        "depthwise:channels=6,side=10",
    ],
)
def test_every_schedule_touches_all_of_its_parameters_and_no_more(workload, target):
    module = module_of(workload)
    sizes = [np.prod([int(n) for n in p.ty.shape]) for p in module["main"].params]
    for candidate in sample(context_for(module, target), 5):
        program = Program(candidate)
        assert list(program.footprints()[0, : len(sizes)]) == sizes
        assert program.counts().operations == Program(module).counts().operations


def test_a_cached_tile_is_stored_as_a_tile():
    schedule = tvm.s_tir.Schedule(module_of("gemm:m=32,n=64,k=8"))
    block = schedule.get_sblock("matmul")
    i, j, k = schedule.get_loops(block)
    i0, i1 = schedule.split(i, [None, 4])
    j0, j1 = schedule.split(j, [None, 16])
    schedule.reorder(i0, j0, k, i1, j1)
    schedule.reverse_compute_at(schedule.cache_write(block, 0, "local"), j0)
    program = Program(schedule)
    assert "b3: local float32[32, 64] stored as [4, 16]" in program.text()
    assert list(program.footprints()[3]) == [4 * 8, 8 * 16, 0, 4 * 16]  # The k loop.


def test_gpu_schedules_keep_their_bindings_and_scopes():
    (candidate,) = sample(context_for(module_of("gemm:m=256,n=256,k=64"), GPU), 1)
    text = Program(candidate).text()
    assert "threadIdx.x(" in text and ": shared float32" in text and ": local float32" in text


@T.prim_func(s_tir=True)
def tensor_core(
    a: T.Buffer((32, 16), "float16"),
    b: T.Buffer((16, 16), "float16"),
    c: T.Buffer((32, 16), "float32"),
):
    for i in T.thread_binding(2, thread="blockIdx.x"):
        with T.sblock("tile"):
            vi = T.axis.spatial(2, i)
            T.reads(c[vi * 16 : vi * 16 + 16, 0:16], a[vi * 16 : vi * 16 + 16, 0:16], b[0:16, 0:16])
            T.writes(c[vi * 16 : vi * 16 + 16, 0:16])
            T.evaluate(T.tvm_mma_sync(c.data, vi, a.data, vi, b.data, 0, c.data, vi))


def test_an_intrinsic_works_on_the_regions_of_its_block():
    program = Program(tensor_core)
    assert program.counts().operations == {"float16": 2 * 32 * 16 * 16}
    assert list(program.footprints()[0]) == [512, 256, 512]


@T.prim_func(s_tir=True)
def windows(x: T.Buffer((8, 32), "float32")):
    for i in range(2, 6):
        with T.sblock("row"):
            vi = T.axis.spatial(8, i)
            T.reads()
            T.writes(x[vi, 8:24])
            row = T.match_buffer(x[vi, 8:24], (16,), "float32", offset_factor=1)
            row[0:16] = T.Broadcast(T.float32(1), 16)


def test_matched_buffers_and_explicit_vectors_resolve_to_loops_over_the_source():
    assert Program(windows).text(names=False).splitlines()[1:] == [
        "for i0 in serial(4)",
        "  for i1 in vector(16)",
        "    b0[i0 + 2, i1 + 8] = 1",
    ]


def test_the_graph_comes_as_arrays():
    graph = Program(module_of("softmax:rows=4,width=8")).graph(CPU)
    for kind, rows in graph.features.items():
        assert rows.dtype == np.float32 and rows.shape[1] == len(graph.feature_names[kind])
    assert [len(rows) for rows in graph.features.values()] == [6, 8, 5]
    assert set(graph.edges[:, 2]) == set(range(len(graph.edge_kinds)))
    assert graph.work[:, graph.terms.index("math_calls")].sum() == 32


def test_other_things_are_refused():
    with pytest.raises(loopcast.InputError, match="PrimFunc"):
        Program("gemm")


def kernel(statement, prelude="pass"):
    text = f"""
@T.prim_func(s_tir=True)
def main(a: T.Buffer((64,), "float32"), ids: T.Buffer((64,), "int32"),
         out: T.Buffer((64, 8), "float32")):
    for i, j in T.grid(64, 8):
        {prelude}
        out[i, j] = {statement}"""
    return Program(tvm.script.from_source(text.replace("        pass\n", ""), {"T": T}))


def test_each_side_of_a_branch_counts_where_it_is_taken():
    counts = kernel("T.if_then_else(i < 8, a[i] * 2.0, T.exp(a[i]) + 3.0)").counts()
    assert (counts.operations, counts.exact) == ({"float32": 8 * (8 + 2 * 56)}, True)
    assert not kernel("T.if_then_else(a[0] > 0.0, a[i], 3.0)").counts().exact


@pytest.mark.parametrize(
    "pair",
    [
        ("a[ids[i]]", "a[T.Cast('int64', ids[i])]"),
        ("a[ids[i] + ids[j]]", "a[ids[j] + ids[i]]"),
        ("a[T.max(T.min(i - 1, 60), 0)]", "a[T.max(T.min(T.Cast('int64', i) - 1, 60), 0)]"),
    ],
)
def test_indices_that_are_not_affine_keep_no_type_or_order(pair):
    assert kernel(pair[0]).text() == kernel(pair[1]).text()


def test_deeply_nested_divisions_become_an_estimate():
    lets = ["x0: T.let[T.int32] = i * 8 + j"]
    lets += [f"x{n + 1}: T.let[T.int32] = x{n} // 3 + x{n} % 3 * 341" for n in range(80)]
    program = kernel("a[x80 % 64]", "\n        ".join(lets))
    assert "unknown(" in program.text() and program.footprints()[0, 0] == 64
