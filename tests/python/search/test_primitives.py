"""The primitives in C against TVM's own replay."""

import itertools

import pytest
from tvm import te, topi
from tvm.s_tir import Schedule
from tvm.target import Target

from loopcast import Program
from loopcast.lowering.stock_rules import make_context
from loopcast.search.sketches import Sketches, Task
from loopcast.workloads.spec import OPERATORS
from support import CPU, GPU, case, context_for, module_of

FOUR_CORES = Target({"kind": "llvm", "num-cores": 4})
# Each has several sums. An algorithm takes them, and TVM itself replays their schedules.
WITH_PLANS = {"attention", "bottleneck"}
VARIANTS = [
    "vecadd:n=1000",
    "gemm:m=1,n=64,k=1,epilogue=bias",
    "gemm:m=61,n=96,k=83,layout=tt,dtype=float64",
    "gemm:m=64,n=64,k=32,dtype=uint8,weight_dtype=int8,out_dtype=int32",
    "conv1d:stride=3,dilation=2",
    "conv2d:stride=2",
    "conv2d:in=8,out=32,side=15,kernel=3,stride=2,epilogue=bias_gelu",
    "conv2d:in=32,out=64,side=8,kernel=3,groups=8,layout=nhwc",
    "pool2d:kind=avg,stride=2,layout=nhwc",
    "softmax:rows=1,width=60",
    "reduce:over=rows",
]


def sketches_of(module, target):
    context = make_context(module, target)
    return Sketches(Task.of(context), context.generate_design_space())


def assert_agreement(sketches, sketch, decisions, program):
    schedule = sketches.replay(sketch, decisions)
    assert (program is None) == (schedule is None), decisions
    if schedule:
        assert program.text(names=False) == Program(schedule).text(names=False), decisions
        assert program.fingerprint == Program(schedule).fingerprint


@pytest.mark.parametrize("workload", [*sorted(OPERATORS.keys() - WITH_PLANS), *VARIANTS])
@pytest.mark.parametrize(("target", "draws"), [(FOUR_CORES, 18), (GPU, 4)])
def test_every_operator_gets_the_nest_that_tvm_makes(workload, target, draws):
    sketches = sketches_of(module_of(workload), target)
    assert not any(sketches.obstacles())
    seeds = itertools.count()
    for draw in range(draws):
        sketch = draw % len(sketches)
        for seed in itertools.islice(seeds, 2000):
            decisions, program = sketches.apply(sketch, [], seed)
            if program:
                break
        assert program or "k=1," in workload
        assert_agreement(sketches, sketch, decisions, program)


def test_a_buffer_that_is_read_in_two_ways_has_no_strides():
    x = te.placeholder((24, 24))
    module = module_of(
        te.create_prim_func([x, te.compute(x.shape, lambda i, j: x[i, j] + x[j, i])])
    )
    sketches = sketches_of(module, FOUR_CORES)
    assert_agreement(sketches, 0, *sketches.apply(0, [], 0))


def test_gpu_limits_are_tvms():
    sketches = sketches_of(module_of("gemm:m=256,n=256,k=256"), GPU)

    def tiled(sketch, threads, rows, depth):
        drawn, _ = next(x for seed in range(999) if (x := sketches.apply(sketch, [], seed))[1])
        tiles = [[1, 1, threads, 1, rows], [1, 1, 16, 1, 2], [1, 1, depth]]
        wanted = [[step, each] for (step, _), each in zip(drawn, tiles, strict=False)]
        decisions, program = sketches.apply(sketch, wanted, 0)
        assert_agreement(sketches, sketch, decisions, program)
        return program is not None

    assert [tiled(0, threads, 1, 4) for threads in (1, 2, 64, 128)] == [False, True, True, False]
    # 48 KiB of shared memory hold (64 + 32) x 128 floats, and a pipeline has three or four of them.
    assert [tiled(0, 16, 4, depth) for depth in (128, 256)] == [True, False]
    assert [tiled(1, 16, 4, depth) for depth in (32, 64)] == [True, False]


def test_decisions_that_do_not_fit_are_mended_as_tvm_mends_them():
    sketches = sketches_of(module_of("conv2d:in=8,out=12,side=6,kernel=3"), CPU)
    drawn, _ = sketches.apply(0, [], 0)
    *tiles, unroll, (located, _) = drawn
    for location in range(-3, 24):
        wrong = [[step, [*own[:-1], 5]] for step, own in tiles[:2]]
        wanted = [*wrong, *tiles[2:], unroll, [located, location]]
        decisions, program = sketches.apply(0, wanted, 0)
        schedule = sketches.replay(0, wanted)
        assert program.fingerprint == Program(schedule).fingerprint
        assert decisions[-1][1] == int(schedule.trace.as_json(True)[1][-1][1])


@pytest.mark.parametrize("name", ["argmax", "gather", "inplace_no_init", "root_block"])
def test_a_function_of_another_form_is_left_to_tvm(name):
    assert all("plain loop nests" in why for why in sketches_of(case(name), CPU).obstacles())


def test_an_unknown_instruction_sends_only_its_own_sketch_to_tvm():
    context = make_context(module_of("gemm:m=32,n=32,k=32"), CPU)
    odd = Schedule(context.mod)
    odd.reindex(odd.get_sblock("matmul"), ("read", 0))
    sketches = Sketches(Task.of(context), [odd, *context.generate_design_space()])
    assert sketches.obstacles() == ["it has ReIndex", None, None, None]


def test_repacking_is_left_to_tvm_only_where_it_happens():
    x, w = te.placeholder((32, 48)), te.placeholder((64, 48))
    dense = module_of(te.create_prim_func([x, w, topi.nn.dense(x, w)]))
    for module, repacks in [(dense, True), (module_of("gemm"), False)]:
        context = context_for(module)
        obstacle, *_ = Sketches(Task.of(context), context.generate_design_space()).obstacles()
        assert obstacle == ("it has the post-processor RewriteLayout" if repacks else None)
