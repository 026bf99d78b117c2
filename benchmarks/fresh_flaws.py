"""More kernels with one flaw each, of other operators than those of flawed.py.

They were written once the causes' rules were fixed, and so test those. If a rule is changed for one
of them, move it to flawed.py.
"""

from functools import partial

from flawed import MISSES, SECTORS, Flaw, schedule_of
from tvm import te

CHANNELS = 64


def convolution(n, lanes, pixels=4, vectors=2, along_pixels=False, parallel=False):
    """3x3, with channels last. With its defaults, a sound register tile."""
    side = n // 8
    x = te.placeholder((side + 2, side + 2, CHANNELS), name="X")
    w = te.placeholder((3, 3, CHANNELS, CHANNELS), name="W")
    r, s, c = (te.reduce_axis((0, e), name) for e, name in ((3, "r"), (3, "s"), (CHANNELS, "c")))
    y = te.compute(
        (side, side, CHANNELS),
        lambda h, p, f: te.sum(x[h + r, p + s, c] * w[r, s, c, f], [r, s, c]),
        "C",
    )
    sch, block, (h, p, f, *summed) = schedule_of(x, w, y)
    p_0, p_1 = sch.split(p, [None, 8 if along_pixels else pixels])
    f_0, f_1 = sch.split(f, [None, 1 if along_pixels else vectors * lanes])
    unrolled, vector = (f_1, p_1) if along_pixels else (p_1, f_1)
    sch.reorder(h, p_0, f_0, *summed, unrolled, vector)
    sch.unroll(unrolled)
    sch.vectorize(vector)
    if parallel:
        sch.parallel(h)
    sch.decompose_reduction(block, summed[0])
    return sch


def _mapped(shape, function):
    x, y = te.placeholder(shape, name="X"), te.placeholder(shape, name="Y")
    return schedule_of(x, y, te.compute(shape, lambda *i: function(x[i], y[i]), "C"))


def residual(n, batch_inside=False):
    sch, _, (b, i, j) = _mapped((n // 8, 128, 256), lambda x, y: x + y)
    if batch_inside:
        sch.reorder(i, j, b)
    else:
        sch.vectorize(sch.split(j, [None, 16])[1])
    return sch


def small_residual(n, rows_apart):
    sch, _, (b, i, j) = _mapped((n, 2, 32), lambda x, y: x + y)
    sch.vectorize(j)
    sch.parallel(i if rows_apart else b)
    return sch


def gated(n, function):
    """It fits the first cache or the second."""
    sch, _, (_, j) = _mapped((8, n), function)
    sch.vectorize(sch.split(j, [None, 16])[1])
    return sch


def row_maxima(n, lanes):
    x, k = te.placeholder((32, 4 * n), name="X"), te.reduce_axis((0, 4 * n), "k")
    sch, _, (_, k) = schedule_of(x, te.compute((32,), lambda i: te.max(x[i, k], k), "C"))
    if lanes > 1:
        sch.vectorize(sch.get_loops(sch.rfactor(sch.split(k, [None, lanes])[1], -1))[-1])
    return sch


def chain(n, is_fused):
    """Three maps of a tensor that is larger than the second cache."""
    x = y = te.placeholder((8 * n, 2048), name="X")
    for name in "ABC":
        y = (lambda z, own: te.compute(z.shape, lambda i, j: z[i, j] * 3 + 1, own))(y, name)
    sch, *_ = schedule_of(x, y)
    for name in "ABC":
        if is_fused and name != "C":
            sch.compute_inline(sch.get_sblock(name))
        else:
            sch.vectorize(sch.split(sch.get_loops(sch.get_sblock(name))[1], [None, 16])[1])
    return sch


def outer_products(n, lanes, is_tiled):
    """A batch of small products, whose sums are kept in memory or in registers."""
    x, y = (te.placeholder((n // 8, 32, 64), name=name) for name in "XY")
    k = te.reduce_axis((0, 32), "k")
    z = te.compute((n // 8, 64, 64), lambda b, i, j: te.sum(x[b, k, i] * y[b, k, j], k), "C")
    sch, block, (b, i, j, k) = schedule_of(x, y, z)
    (i_0, i_1), (j_0, j_1) = sch.split(i, [None, 4]), sch.split(j, [None, 2 * lanes])
    sch.reorder(*((b, i_0, j_0, k) if is_tiled else (b, k, i_0, j_0)), i_1, j_1)
    sch.unroll(i_1)
    sch.vectorize(j_1)
    sch.decompose_reduction(block, k)
    return sch


def gpu_residual(n, batch_inside=False, threads=256, blocks=None):
    sch, _, (b, i, j) = _mapped((n, 128, 512), lambda x, y: x + y)
    order = (i, j, b) if batch_inside else (b, i, j)
    sch.reorder(*order)
    outer, _, inner = sch.split(sch.fuse(*order), [blocks, None if blocks else 1, threads])
    sch.bind(outer, "blockIdx.x")
    sch.bind(inner, "threadIdx.x")
    return sch


def gpu_transposition(n, is_padded):
    x = te.placeholder((2 * n, 2 * n), name="X")
    sch, block, (i, j) = schedule_of(x, te.compute(x.shape, lambda i, j: x[j, i], "C"))
    (i_0, i_1), (j_0, j_1) = sch.split(i, [None, 32]), sch.split(j, [None, 32])
    sch.reorder(i_0, j_0, i_1, j_1)
    sch.compute_at(cache := sch.cache_read(block, 0, "shared"), j_0)
    sch.bind(i_0, "blockIdx.y")
    sch.bind(j_0, "blockIdx.x")
    for rows, columns in ((i_1, j_1), sch.get_loops(cache)[-2:]):
        sch.bind(sch.split(rows, [None, 8])[1], "threadIdx.y")
        sch.bind(columns, "threadIdx.x")
    if is_padded:
        sch.storage_align(cache, 0, -2, 32, 1)
    return sch


def fresh_flaws(lanes: int) -> list[Flaw]:
    sound, product = partial(convolution, lanes=lanes), partial(gated, function=lambda x, y: x * y)
    in_memory, tiled = (partial(outer_products, lanes=lanes, is_tiled=x) for x in (False, True))
    apart, fused = (partial(chain, is_fused=each) for each in (False, True))
    by_row, once = (partial(small_residual, rows_apart=each) for each in (True, False))
    one_maximum, maxima = (partial(row_maxima, lanes=count) for count in (1, 2 * lanes))
    bare, padded = (partial(gpu_transposition, is_padded=each) for each in (False, True))
    traffic, idle = MISSES | {"cold_lines"}, {"low_occupancy"}
    return [
        Flaw("vectors across pixels", partial(sound, along_pixels=True), sound, {"lane_moves"}),
        Flaw("two channels a vector", partial(sound, lanes=1, pixels=12), sound, {"idle_lanes"}),
        Flaw("a tile of 96 sums", partial(sound, pixels=24, vectors=4), sound, {"spills"}),
        Flaw("a tile of one sum", partial(sound, pixels=1, vectors=1), sound, {"latency"}),
        Flaw("a serial convolution", sound, partial(sound, parallel=True), {"idle_cores"}, "", 2),
        Flaw("the batch innermost", partial(residual, batch_inside=True), residual, traffic),
        Flaw("a launch for two rows", by_row, once, {"launches"}, threads=2),
        Flaw(
            "divisions", partial(gated, function=lambda x, y: x / y / x / y), product, {"divisions"}
        ),
        Flaw("a power by libm", partial(gated, function=te.power), product, {"math_calls"}),
        Flaw("a scalar maximum", one_maximum, maxima, {"latency", "idle_lanes"}),
        Flaw("unfused maps", apart, fused, traffic),
        Flaw("sums in memory", in_memory, tiled, {"loads", "stores"}),
        Flaw(
            "threads along the batch",
            partial(gpu_residual, batch_inside=True),
            gpu_residual,
            SECTORS,
            "uncoalesced",
            0,
        ),
        Flaw(
            "eight threads a block", partial(gpu_residual, threads=8), gpu_residual, idle, threads=0
        ),
        Flaw("eight blocks in all", partial(gpu_residual, blocks=8), gpu_residual, idle, threads=0),
        Flaw("an unpadded transposition", bare, padded, {"bank_conflicts"}, threads=0),
    ]
