"""Kernels with one known flaw each, and the same without it. A size is a multiple of 192."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import tvm
from tvm import te
from tvm.s_tir import Schedule

MISSES = {"l2_lines", "l3_lines", "memory_lines", "page_walks", "write_backs"}
SECTORS = {"global_lines", "global_sectors", "l2_loads", "l2_stores"}
SECTORS |= {"memory_loads", "memory_stores"}


class Flaw(NamedTuple):
    """It is found if the top cause has one of the `terms`, and the `word` in its text."""

    name: str
    flawed: Callable[[int], Schedule]
    mended: Callable[[int], Schedule]
    terms: set[str]
    word: str = ""
    threads: int = 1  # 0 for a GPU.

    def is_top_cause(self, explanation: dict) -> bool:
        top = explanation["causes"][0]
        return top["term"] in self.terms and self.word in top["text"]


def schedule_of(*tensors) -> tuple:
    sch = Schedule(tvm.IRModule({"main": te.create_prim_func(tensors)}))
    block = sch.get_sblock("C")
    return sch, block, sch.get_loops(block)


def _product(n: int, is_transposed: bool = False) -> tuple:
    a, b, k = (
        te.placeholder((n, n), name="A"),
        te.placeholder((n, n), name="B"),
        te.reduce_axis((0, n), "k"),
    )
    c = te.compute(
        (n, n), lambda i, j: te.sum(a[i, k] * b[(j, k) if is_transposed else (k, j)], k), "C"
    )
    return schedule_of(a, b, c)


def _elementwise(n: int, function=lambda x: 2 * x, is_transposed: bool = False) -> tuple:
    a = te.placeholder((n, n), name="A")
    return schedule_of(
        a, te.compute((n, n), lambda i, j: function(a[(j, i) if is_transposed else (i, j)]), "C")
    )


def tiled(n, rows=4, columns=32, is_vector=True, is_transposed=False, is_parallel=False):
    """With its defaults, a sound register tile."""
    sch, block, (i, j, k) = _product(n, is_transposed)
    (i_0, i_1), (j_0, j_1) = sch.split(i, [None, rows]), sch.split(j, [None, columns])
    sch.reorder(j_0, i_0, k, i_1, j_1)
    sch.unroll(i_1)
    (sch.vectorize if is_vector else sch.unroll)(j_1)
    if is_parallel:
        sch.parallel(j_0)
    sch.decompose_reduction(block, k)
    return sch


def swept(n, by_columns=False, function=lambda x: 2 * x):
    sch, _, (i, j) = _elementwise(3 * n, function)
    if by_columns:
        sch.reorder(j, i)
    else:
        sch.vectorize(sch.split(j, [None, 16])[1])
    return sch


def forked(n, per_row):
    sch, _, (i, j) = _elementwise(n)
    j_0, j_1 = sch.split(j, [None, 16])
    sch.vectorize(j_1)
    sch.parallel(j_0 if per_row else i)
    return sch


def summed_rows(n, lanes):
    a, k = te.placeholder((n // 4, 4 * n), name="A"), te.reduce_axis((0, 4 * n), "k")
    sch, _, (_, k) = schedule_of(a, te.compute((n // 4,), lambda i: te.sum(a[i, k], k), "C"))
    if lanes > 1:
        sch.vectorize(sch.get_loops(sch.rfactor(sch.split(k, [None, lanes])[1], -1))[-1])
    return sch


def gpu_swept(n, by_columns=False, threads=256):
    sch, _, (i, j) = _elementwise(16 * n)
    if by_columns:
        sch.reorder(j, i)
    outer, inner = sch.split(sch.fuse(*((j, i) if by_columns else (i, j))), [None, threads])
    sch.bind(outer, "blockIdx.x")
    sch.bind(inner, "threadIdx.x")
    return sch


def _stage(sch, block, position, loop, side):
    cache = sch.cache_read(block, position, "shared")
    sch.compute_at(cache, loop)
    _, y, x = sch.split(sch.fuse(*sch.get_loops(cache)[-2:]), [None, *side])
    sch.bind(y, "threadIdx.y")
    sch.bind(x, "threadIdx.x")
    return cache


def gpu_tiled(n, threads=(16, 16), tile=4, depth=16, is_transposed=False, is_padded=False):
    """With its defaults, the usual sound schedule."""
    sch, block, (i, j, k) = _product(8 * n, is_transposed)
    i_0, i_1, i_2 = sch.split(i, [None, threads[0], tile])
    j_0, j_1, j_2 = sch.split(j, [None, threads[1], tile])
    k_0, k_1 = sch.split(k, [None, depth])
    sch.reorder(i_0, j_0, i_1, j_1, k_0, k_1, i_2, j_2)
    for loop, axis in zip(
        (i_0, j_0, i_1, j_1),
        ("blockIdx.y", "blockIdx.x", "threadIdx.y", "threadIdx.x"),
        strict=True,
    ):
        sch.bind(loop, axis)
    sch.reverse_compute_at(sch.cache_write(block, 0, "local"), j_1)
    caches = [_stage(sch, block, position, k_0, threads) for position in (0, 1)]
    if is_padded:
        sch.storage_align(caches[1], 0, -2, 32, 1)
    sch.unroll(i_2)
    sch.unroll(j_2)
    sch.decompose_reduction(block, k_0)
    return sch


def gpu_rows(n, threads):
    """The threads share out the rows, whose sums each takes alone."""
    a, k = te.placeholder((n, 256 * n), name="A"), te.reduce_axis((0, n), "k")
    sch, _, (j, _) = schedule_of(a, te.compute((256 * n,), lambda j: te.sum(a[k, j], k), "C"))
    outer, inner, _ = sch.split(
        j, [None if threads > 32 else 4, threads, 1 if threads > 32 else None]
    )
    sch.bind(outer, "blockIdx.x")
    sch.bind(inner, "threadIdx.x")
    return sch


_wide = partial(gpu_tiled, threads=(8, 32), tile=2, depth=32, is_transposed=True)
_SPILLS = {"spills", "l2_spills", "memory_spills"}


def cpu_flaws(lanes: int) -> list[Flaw]:
    """Tiles follow the CPU's float32 `lanes`, or a sound one would spill on a narrower CPU."""
    sound = partial(tiled, columns=2 * lanes)
    scalar = partial(tiled, rows=12, columns=1, is_vector=False)
    odd = partial(tiled, columns=3 * lanes // 2)
    one_sum, sums = (partial(summed_rows, lanes=count) for count in (1, 2 * lanes))
    by_row, once = (partial(forked, per_row=per_row) for per_row in (True, False))
    return [
        Flaw("strided access", partial(swept, by_columns=True), swept, MISSES, "stride"),
        Flaw(
            "gathered vectors", partial(sound, is_transposed=True), sound, {"lane_moves"}, "stride"
        ),
        Flaw("no vectorization", scalar, sound, {"idle_lanes"}),
        Flaw("short vectors", partial(tiled, rows=12, columns=2), sound, {"idle_lanes"}),
        Flaw("spills", partial(tiled, rows=24, columns=4 * lanes), sound, {"spills"}),
        Flaw("vectors of an odd width", odd, sound, {"lane_moves"}, "power of two"),
        Flaw("one sum at a time", partial(tiled, rows=1, columns=lanes), sound, {"latency"}),
        Flaw("a scalar reduction", one_sum, sums, {"latency", "idle_lanes"}),
        Flaw("libm in the loop", partial(swept, function=te.erf), swept, {"math_calls"}),
        Flaw("one core idle", sound, partial(sound, is_parallel=True), {"idle_cores"}, threads=2),
        Flaw("a parallel inner loop", by_row, once, {"launches"}, threads=2),
    ]


GPU_FLAWS = [
    Flaw(
        "uncoalesced loads",
        partial(gpu_swept, by_columns=True),
        gpu_swept,
        SECTORS,
        "uncoalesced",
        0,
    ),
    Flaw("bank conflicts", _wide, partial(_wide, is_padded=True), {"bank_conflicts"}, threads=0),
    Flaw(
        "four threads a block",
        partial(gpu_swept, threads=4),
        gpu_swept,
        {"low_occupancy"},
        threads=0,
    ),
    Flaw(
        "four blocks in all",
        partial(gpu_rows, threads=32),
        partial(gpu_rows, threads=128),
        {"low_occupancy"},
        threads=0,
    ),
    Flaw("register spills", partial(gpu_tiled, tile=24, depth=4), gpu_tiled, _SPILLS, threads=0),
]
