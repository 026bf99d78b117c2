"""Seeded random programs, and changes to them that must leave the score alone."""

import random

import numpy as np
import pytest
import tvm

import loopcast
from support import CPU, GPU, as_candidate, context_for, module_of, sample

TEMPLATE = """
@T.prim_func(s_tir=True)
def main({a}: T.Buffer(({m}, {k}), "float32"), {b}: T.Buffer(({k}, {n}), "float32"),
         {c}: T.Buffer(({m}, {n}), "float32"), {d}: T.Buffer(({m}, {k}), "float32")):
{first}{second}"""
PRODUCT = """
    for {i}, {j}, {r} in T.grid({m}, {n}, {k}):
        with T.sblock("{product}"):
            v{i}, v{j}, v{r} = T.axis.remap("SSR", [{i}, {j}, {r}])
            with T.init():
                {c}[v{i}, v{j}] = T.float32(0)
            {c}[v{i}, v{j}] = {sum}"""
SCALE = """
    for {i}, {j} in T.grid({m}, {k}):
        with T.sblock("{scale}"):
            v{i}, v{j} = T.axis.remap("SS", [{i}, {j}])
            {d}[v{i}, v{j}] = {scaled}"""
ROLES = ["a", "b", "c", "d", "i", "j", "r", "product", "scale"]


def write(sizes, names, swap=False, wide=False, reorder=False):
    words = dict(zip(ROLES, names, strict=True))
    words |= {
        key: f"T.int64({size})" if wide else size for key, size in zip("mnk", sizes, strict=True)
    }
    order = -1 if swap else 1
    product = " * ".join(["{a}[v{i}, v{r}]", "{b}[v{r}, v{j}]"][::order])
    words["sum"] = " + ".join(["{c}[v{i}, v{j}]", product][::order]).format(**words)
    words["scaled"] = "T.max({}, {})".format(*["{a}[v{i}, v{j}]", "T.float32(2)"][::order]).format(
        **words
    )
    first, second = [PRODUCT.format(**words), SCALE.format(**words)][:: -1 if reorder else 1]
    text = TEMPLATE.format(first=first, second=second, **words)
    return tvm.s_tir.Schedule(tvm.script.from_source(text, {"T": tvm.script.tirx}))


def tile(schedule, block, seed):
    """The same random tiling for the same seed."""
    choose = random.Random(seed)
    outers, inners = [], []
    for loop in schedule.get_loops(schedule.get_sblock(block)):
        extent = int(schedule.get(loop).extent)
        factor = choose.choice([f for f in range(1, extent + 1) if extent % f == 0])
        outer, inner = schedule.split(loop, [None, factor])
        outers.append(outer)
        inners.append(inner)
    schedule.reorder(*outers, inners[2], inners[0], inners[1])
    if choose.random() < 0.5:
        schedule.vectorize(inners[1])
    if choose.random() < 0.5:
        schedule.parallel(schedule.fuse(*outers[:2]))
    return schedule


def plain_loops(schedule):
    blocks = schedule.get_child_blocks(schedule.get_sblock("root"))
    loops = [loop for block in blocks for loop in schedule.get_loops(block)]
    return [
        loop
        for loop in loops
        if schedule.get(loop).kind == tvm.tirx.ForKind.SERIAL and not schedule.get(loop).annotations
    ]


def add_unit_loops(schedule, choose):
    for _ in range(2):
        schedule.add_unit_loop(choose.choice(plain_loops(schedule)))
    return schedule


def split_then_fuse(schedule, choose, exact=False):
    loop = choose.choice(plain_loops(schedule))
    extent = int(schedule.get(loop).extent)
    factors = [f for f in range(1, extent + 1) if extent % f == 0 or not exact]
    schedule.fuse(*schedule.split(loop, [None, choose.choice(factors)]))
    return schedule


def scores(programs, target=CPU):
    context = context_for(module_of("vecadd:n=8"), target)
    return loopcast.CostModel().predict(context, [as_candidate(each) for each in programs])


@pytest.mark.parametrize("seed", range(25))
def test_spelling_does_not_change_the_score(seed):
    choose = random.Random(seed)
    sizes = [choose.choice([6, 8, 12, 20, 32, 48]) for _ in range(3)]
    other_names = [f"{role}_{choose.randrange(1000)}" for role in choose.sample(ROLES, len(ROLES))]

    def program(names=ROLES, **options):
        return tile(write(sizes, names, **options), names[ROLES.index("product")], seed)

    variants = [
        program(),
        program(other_names),
        program(swap=True),
        program(wide=True),
        program(reorder=True),
        add_unit_loops(program(), choose),
        split_then_fuse(program(), choose),
        add_unit_loops(
            split_then_fuse(program(other_names, swap=True, wide=True, reorder=True), choose),
            choose,
        ),
    ]
    assert len({loopcast.Program(each).text(names=False) for each in variants}) == 1
    results = scores(variants)
    np.testing.assert_allclose(results, results[0], rtol=1e-5)
    assert scores([write([2 * size for size in sizes], ROLES)])[0] != pytest.approx(
        results[0], rel=1e-3
    )


@pytest.mark.parametrize(
    ("workload", "target"),
    [
        ("conv2d:in=8,out=12,side=10,kernel=3,epilogue=bias_relu", CPU),
        ("softmax:rows=12,width=96", CPU),
        ("gemm:m=64,n=64,k=32", GPU),
    ],
)
def test_searched_schedules_keep_their_score_under_idle_edits(workload, target):
    choose = random.Random(0)
    before = [each.sch for each in sample(context_for(module_of(workload), target), 8)]
    after = [
        add_unit_loops(split_then_fuse(tvm.s_tir.Schedule(each.mod), choose, exact=True), choose)
        for each in before
    ]
    np.testing.assert_allclose(scores(after, target), scores(before, target), rtol=1e-5)


@pytest.mark.parametrize(("rows", "padded"), [(1, 0), (64, 2)])
def test_padding_by_a_split_leaves_unrolling_and_unit_loops_alone(rows, padded):
    def program(factor):
        schedule = tvm.s_tir.Schedule(module_of(f"gemm:m={rows},n=64,k=62"))
        loops = schedule.get_loops(schedule.get_sblock("matmul"))
        schedule.fuse(*schedule.split(loops[padded], [None, factor]))
        schedule.annotate(loops[1], "pragma_auto_unroll_max_step", 124)
        return schedule

    plain, split = scores([program(1), program(4)])
    assert plain == split
