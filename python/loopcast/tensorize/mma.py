"""TVMScript for the intrinsics on `ldmatrix` and `mma.sync`.

A fragment is a tile that is spread over a warp's registers. To TVM it is a "local" buffer of the
whole tile's shape. Each thread keeps its part at the start of the tile's first row, and since all
indices are constant, nvcc allocates nothing for the rest. TVM's own intrinsics use the "warp"
scope, whose indices keep the thread's number, and so end up on the stack.
"""

from collections.abc import Callable

from loopcast.tensorize.bodies import Form, Tile, sum_of_product
from loopcast.tensorize.records import Intrinsic

_PTX_TYPES = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32"}
# src/tvm/read_statement.c looks for these.
_WRITES = "'loopcast.writes_fragment': 1"
_READS = "'loopcast.reads_fragment': 1"


def _sides(intrinsic: Intrinsic, axes: str) -> dict[str, int]:
    return {axis: intrinsic.depth if axis == "k" else intrinsic.lanes for axis in axes}


def _fill(intrinsic: Intrinsic, resident: str) -> tuple[str, str]:
    """It also tells ptxas how many blocks an SM is to hold. Left to guess, that spills for more."""
    zero = f"T.{intrinsic.sum}(0)"
    body = [
        f"T.sblock_attr({{{_WRITES}}})",
        f"with T.attr(0, 'tirx.launch_bounds_min_blocks_per_sm', {resident}):",
        "    for e in T.unroll(8):",
        f"        c[0, e] = {zero}",
    ]
    form = Form([Tile("c", "mn", intrinsic.sum, "local")], _sides(intrinsic, "mn"), False)
    return form.functions(zero, body, is_strided=True)


def _take(intrinsic: Intrinsic) -> tuple[str, str]:
    """Copies two neighbouring sums, which the calling thread must hold, to an ordinary array.

    Of the thread's eight sums, pairs alternate between the tile's upper and lower half, and the
    first four are of its left half. The thread's number cancels out of the indices.
    """
    tiles = [Tile(name, "0n", intrinsic.sum, "local") for name in "co"]
    row, column = "(c.elem_offset // 16 % 16)", "(c.elem_offset % 16)"
    body = [
        f"T.sblock_attr({{{_READS}}})",
        "for e in T.unroll(2):",
        f"    o[0, e] = c[0 - {row}, {column} // 8 * 4 + {row} // 8 * 2 + e - {column}]",
    ]
    return Form(tiles, {"0": 1, "n": 2}, False).functions(tiles[0].element(), body, True)


def _load(intrinsic: Intrinsic, axes: str, dtype: str, layout: str) -> tuple[str, str]:
    """Each eight threads point at the rows of one quarter of the tile."""
    sides = _sides(intrinsic, axes)
    half = sides[axes[1]] // 2
    # `mma.sync` wants the first factor's quarters with the rows' halves alternating, and the
    # second's with the depth's.
    if axes in ("mk", "kn"):
        offset = f"lane % 16 * s_row + lane // 16 * {half}"
    else:
        offset = f"(lane // 16 * 8 + lane % 8) * s_row + lane % 16 // 8 * {half}"
    marks = _WRITES + ", 'permuted_layout': 1" * (layout == "swizzled")
    places = f"a.data, a.elem_offset, s.access_ptr('r', ptr_type='{dtype}'), {offset}"
    is_transposed = axes[0] == "k"
    call = f"ldmatrix({is_transposed}, 4, '.b16', {places}, dtype='{dtype}')"
    body = [
        f"T.sblock_attr({{{marks}}})",
        "for lane in T.thread_binding(32, 'threadIdx.x'):",
        f"    T.evaluate(T.ptx_legacy.{call})",
    ]
    tiles = [Tile("s", axes, dtype, "shared.dyn"), Tile("a", axes, dtype, "local")]
    return Form(tiles, sides, False).functions(tiles[0].element(), body, is_strided=True)


def _sum(intrinsic: Intrinsic, axes: str, first: str, with_lanes: str) -> tuple[str, str]:
    """One instruction for each half of the lanes."""
    dtypes = intrinsic.factors if first == intrinsic.factors[0] else intrinsic.factors[::-1]
    a = Tile("a", axes.replace("n", ""), dtypes[1 - int(with_lanes)], "local")
    b = Tile("b", axes.replace("m", ""), dtypes[int(with_lanes)], "local")
    c = Tile("c", "mn", intrinsic.sum, "local")
    types = ", ".join(repr(_PTX_TYPES.get(each.dtype, each.dtype)) for each in (a, b, c))
    places = (
        f"a.data, a.elem_offset, b.data, b.elem_offset + half * {intrinsic.depth // 4}, "
        "c.data, c.elem_offset + half * 4"
    )
    call = f"mma('m16n8k{intrinsic.depth}', 'row', 'col', {types}, {places}, False"
    body = [
        f"T.sblock_attr({{{_WRITES}}})",
        "for half in T.unroll(2):",
        f"    T.evaluate(T.ptx_legacy.{call}, dtype='{intrinsic.sum}'))",
    ]
    tiles = [a, b, c] if int(with_lanes) else [b, a, c]
    form = Form(tiles, _sides(intrinsic, axes), accumulates=True)
    return form.functions(sum_of_product(tiles, dtypes), body, is_strided=True)


_STEPS: dict[str, Callable[..., tuple[str, str]]] = {
    "fill": _fill,
    "take": _take,
    "load": _load,
    "sum": _sum,
}


def functions(intrinsic: Intrinsic, step: str, *variant: str) -> tuple[str, str]:
    return _STEPS[step](intrinsic, *variant)
