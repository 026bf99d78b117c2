"""Kinds of GPU program that the search leaves out are really wrong, and really left out."""

import pytest
from tvm.s_tir import Schedule

from loopcast import Program
from loopcast.model.network import Network
from loopcast.search.searcher import Settings
from loopcast.search.space import make_searcher, random_candidates
from mutants import Bench
from support import CASES

ARGMAX = CASES / "argmax.py"
BYTE_SUM = "reduce:rows=4,width=96,dtype=int8"


def across_threads(threads):
    def schedule(sch):
        rows, depth = sch.get_loops(sch.get_child_blocks(sch.get_sblock("root"))[0])
        sch.bind(rows, "blockIdx.x")
        sch.bind(sch.split(depth, [None, threads])[1], "threadIdx.x")

    return schedule


def in_vectors(width):
    def schedule(sch):
        loops = sch.get_loops(sch.get_child_blocks(sch.get_sblock("root"))[0])
        threads, lanes = sch.split(sch.fuse(*loops), [None, width])
        sch.bind(threads, "threadIdx.x")
        sch.vectorize(lanes)

    return schedule


@pytest.mark.parametrize(
    ("source", "schedule", "failure"),
    [
        (ARGMAX, across_threads(32), "relative error"),
        (BYTE_SUM, across_threads(32), "races"),
        ("reduce:rows=4,width=96", across_threads(48), "races"),
        ("reduce:rows=4,width=96", across_threads(32), None),
        ("transpose:rows=16,width=24,dtype=float16", in_vectors(8), "does not build"),
        ("vecadd:n=48,dtype=bfloat16", in_vectors(3), "does not build"),
        ("vecadd:n=48,dtype=float16", in_vectors(8), None),
    ],
)
def test_a_hazard_is_named_just_where_the_program_fails(source, schedule, failure, tmp_path):
    with Bench(source, "a100", tmp_path) as bench:
        schedule(program := Schedule(bench.workload.module))
        (result,) = bench.checker.execute([program])
    assert (Program(program).hazard is None) == (failure is None) == (result.failure is None)
    assert failure is None or failure in result.failure


@pytest.mark.parametrize("source", [ARGMAX, BYTE_SUM])
def test_neither_the_search_nor_a_random_draw_has_one(source, tmp_path):
    with Bench(source, "a100", tmp_path) as bench:
        where = bench.workload.module, bench.target
        searcher = make_searcher(*where, 1, Settings(Network.for_target(bench.target), "a100"))
        found = [each.candidate for each in searcher.propose(3)] + random_candidates(*where, 3, 1)
        assert len(found) > 3
        assert not any(each.failure for each in bench.checker.execute([c.sch for c in found]))
