"""A GPU's programs for kernels with no mapping, executed on the PTX interpreter."""

import re

import pytest
from tvm import te, tirx, topi

from executed import drawn, execute, first_choice, needs_compiler, texts_by_term
from loopcast import Program
from loopcast.lowering.cuda import compile_source
from loopcast.lowering.widening import widened
from loopcast.search.space import mapped_candidates
from mapped import A100, sketches_of
from support import CASES, module_of

ROWS, VECTORS = "thread_rows", "thread_vectors"


def function_of(define, shape, dtype="float32"):
    x = te.placeholder(shape, dtype)
    return te.create_prim_func([x, define(x)])


ATTENTION = function_of(topi.nn.softmax, (1, 3, 4, 32))
HEADS = function_of(lambda x: topi.transpose(topi.reshape(x, (6, 3, 8)), (1, 0, 2)), (6, 24))
POSITIVE = function_of(lambda x: te.compute(x.shape, lambda i: x[i] > 0), (64,))
DRAWS = [
    (ROWS, "softmax:rows=6,width=200", {"run": 4, "threads": 16}),
    (ROWS, "softmax:rows=1,width=1001", {}),
    (ROWS, widened(function_of(topi.nn.softmax, (4, 127), "float16")), {"threads": 64}),
    (ROWS, ATTENTION, {"rows": 2}),
    (ROWS, "layernorm:rows=4,width=1000", {"run": 4, "threads": 64, "rows": 2}),
    (ROWS, "rmsnorm:rows=3,width=72,dtype=float16", {"run": 8}),
    (ROWS, "gemv:m=10,k=1040,dtype=int8,out_dtype=int32,epilogue=bias_relu", {"run": 16}),
    (ROWS, "reduce:rows=8,width=77,kind=max", {}),
    (VECTORS, "vecadd:n=1000,dtype=bfloat16", {"run": 8}),
    (VECTORS, "gemm:m=1,n=64,k=96,epilogue=bias", {"run": 4, "threads": 8, "parts": 8}),
    (VECTORS, "reduce:rows=64,width=32,over=rows", {"run": 4, "threads": 4, "parts": 2}),
    (VECTORS, "depthwise:channels=12,side=5,layout=nhwc,stride=2,epilogue=bias_relu", {"run": 4}),
    (VECTORS, "pool2d:channels=3,side=6,stride=1", {}),
    (VECTORS, HEADS, {"run": 4, "threads": 4}),
    (VECTORS, POSITIVE, {"run": 8}),
]


@needs_compiler
@pytest.mark.parametrize("seed", range(len(DRAWS)))
def test_a_random_program_is_right_and_is_the_one_that_c_scored(seed):
    kind, source, values = DRAWS[seed]
    program, schedule = drawn(source, "a100", kind, seed, **values)
    assert program.hazard is None
    assert program.text(names=False) == Program(schedule).text(names=False)
    execute(source, "a100", schedule)


@needs_compiler
def test_a_softmax_reads_its_row_once_in_vectors_and_takes_one_exp():
    name = "softmax:rows=4,width=384"
    source = execute(name, "a100", drawn(name, "a100", ROWS, run=4, threads=32)[1]).source
    image, _ = compile_source(source, "sm_80")
    accesses = re.findall(rb"(ld|st)\.global\S*?(\.v4)?\.[fub]32", image)
    assert accesses == [(b"ld", b".v4")] * 3 + [(b"st", b".v4")] * 3
    assert image.count(b"ex2.approx") == 384 // 32


def test_no_thread_holds_a_single_element():
    with pytest.raises(StopIteration):
        drawn("softmax:rows=4,width=127", "a100", ROWS, threads=128)


def peak_from_zero(x):
    reducer = te.comm_reducer(lambda a, b: te.max(a, b), lambda dtype: tirx.const(0, dtype))
    j = te.reduce_axis((0, x.shape[1]))
    return te.compute(x.shape[:1], lambda i: reducer(x[i, j], axis=j))


def test_sketches_that_tvm_keeps_refusing_give_way_to_the_others():
    function = function_of(peak_from_zero, (64, 4096))
    assert not len(sketches_of(function, A100))
    assert "threadIdx.x" in first_choice(function, "a100").candidate.sch.mod.script()


@pytest.mark.parametrize(
    ("source", "kinds"),
    [
        ("gemv", [ROWS]),
        ("gemm:m=1,layout=nt", [ROWS]),
        ("gemm:m=1", [VECTORS]),
        ("softmax:dtype=bfloat16", []),  # TVM has no shuffle for its sums.
        ("softmax:rows=2,width=1000000", []),
        (function_of(lambda x: topi.nn.softmax(x, 0), (8, 16)), []),
    ],
)
def test_a_kernel_gets_the_programs_that_read_along_its_rows(source, kinds):
    assert [each["kind"] for each in sketches_of(source, A100).descriptions] == kinds
    assert len(mapped_candidates(module_of(source), A100, 2, 0, "a100")) == 2 * len(kinds)


def test_every_awkward_kernel_gets_programs_that_tvm_accepts_or_none():
    replayed = 0
    for path in sorted(CASES.glob("*.py")):
        sketches = sketches_of(path, A100)
        for sketch in range(len(sketches)):
            draws = [sketches.apply(sketch, [], seed) for seed in range(64)]
            for decisions in [decisions for decisions, program in draws if program][:2]:
                assert sketches.replay(sketch, decisions), path
                replayed += 1
    assert replayed > 10


@pytest.mark.parametrize(
    "name",
    ["softmax:rows=8192,width=4096", "gemv:m=4096,k=4096", "vecadd:n=16777216,dtype=float16"],
)
def test_the_model_prefers_whole_vectors(name):
    text = first_choice(name, "a100").candidate.sch.mod.script()
    assert f"T.vectorized({8 if 'float16' in name else 4})" in text and '"shared"' not in text


def test_explanations_tell_of_narrow_accesses_and_shared_rows():
    narrow, wide = (
        texts_by_term(drawn(f"softmax:width={width}", "a100", ROWS, threads=threads)[0], "a100")
        for width, threads in [(895, 128), (896, 32)]
    )
    assert "4 bytes at a time, where a vector has 16" in narrow["memory_instructions"]
    assert "at a time" not in wide["memory_instructions"]
    assert "128 threads share each result" in narrow["barriers"]
    assert "through shared memory" in narrow["barriers"] and "by shuffles" in wide["barriers"]
