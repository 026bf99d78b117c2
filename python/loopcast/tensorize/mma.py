"""TVMScript for the intrinsics on `ldmatrix` and `mma.sync`.

A fragment is a tile that is spread over a warp's registers. To TVM it is a "local" buffer of the
whole tile's shape. Each thread keeps its part at the start of the tile's first row, and since all
indices are constant, nvcc allocates nothing for the rest. TVM's own intrinsics use the "warp"
scope, whose indices keep the thread's number, and so end up on the stack.
"""

from collections.abc import Callable, Sequence

from loopcast.tensorize.bodies import Form, Tile, sum_of_product
from loopcast.tensorize.records import Intrinsic

_PTX_TYPES = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32"}
# src/tvm/read_statement.c looks for these.
WRITES = "'loopcast.writes_fragment': 1"
_READS = "'loopcast.reads_fragment': 1"


def _sides(intrinsic: Intrinsic, axes: str) -> dict[str, int]:
    return {axis: intrinsic.depth if axis == "k" else intrinsic.lanes for axis in axes}


def fill(intrinsic: Intrinsic, resident: str, lanes: int = 16) -> tuple[str, str]:
    """It also tells ptxas how many blocks an SM is to hold. Left to guess, that spills for more."""
    zero = f"T.{intrinsic.sum}(0)"
    body = [
        f"T.sblock_attr({{{WRITES}}})",
        f"with T.attr(0, 'tirx.launch_bounds_min_blocks_per_sm', {resident}):",
        f"    for e in T.unroll({lanes // 2}):",
        f"        c[0, e] = {zero}",
    ]
    form = Form([Tile("c", "mn", intrinsic.sum, "local")], {"m": 16, "n": lanes}, False)
    return form.functions(zero, body, is_strided=True)


def held(lanes: int) -> str:
    """Where among a thread's sums the pair `c` of a fragment is. Its number cancels out of this.

    Of each eight lanes, it has a pair in the fragment's upper half and then one in the lower.
    """
    return f"(c.elem_offset % {lanes} // 8 * 4 + c.elem_offset // {lanes} % 16 // 8 * 2)"


def own(lanes: int) -> str:
    """The pair's element `e`."""
    return f"c[0 - c.elem_offset // {lanes} % 16, {held(lanes)} + e - c.elem_offset % {lanes}]"


def take(intrinsic: Intrinsic, lanes: int = 16, before: Sequence[str] = ()) -> tuple[str, str]:
    """Copies two neighbouring sums, which the calling thread must hold, to an ordinary array."""
    tiles = [Tile(name, "0n", intrinsic.sum, "local") for name in "co"]
    body = [f"T.sblock_attr({{{_READS}}})", *before]
    body += ["for e in T.unroll(2):", f"    o[0, e] = {own(lanes)}"]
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
    marks = WRITES + ", 'permuted_layout': 1" * (layout == "swizzled")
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


def operands(
    intrinsic: Intrinsic, axes: str, first: str, with_lanes: str, scope: str
) -> tuple[list[Tile], list[str]]:
    """The factors as they are written, then the sums; and the factors' types. `b` has the lanes."""
    dtypes = intrinsic.factors if first == intrinsic.factors[0] else intrinsic.factors[::-1]
    a = Tile("a", axes.replace("n", ""), dtypes[1 - int(with_lanes)], scope)
    b = Tile("b", axes.replace("m", ""), dtypes[int(with_lanes)], scope)
    c = Tile("c", "mn", intrinsic.sum, "local")
    return [a, b, c] if int(with_lanes) else [b, a, c], dtypes


def _sum(intrinsic: Intrinsic, axes: str, first: str, with_lanes: str) -> tuple[str, str]:
    """One instruction for each half of the lanes."""
    tiles, dtypes = operands(intrinsic, axes, first, with_lanes, "local")
    types = ", ".join(repr(_PTX_TYPES.get(each.dtype, each.dtype)) for each in sorted(tiles))
    places = (
        f"a.data, a.elem_offset, b.data, b.elem_offset + half * {intrinsic.depth // 4}, "
        "c.data, c.elem_offset + half * 4"
    )
    call = f"mma('m16n8k{intrinsic.depth}', 'row', 'col', {types}, {places}, False"
    body = [
        f"T.sblock_attr({{{WRITES}}})",
        "for half in T.unroll(2):",
        f"    T.evaluate(T.ptx_legacy.{call}, dtype='{intrinsic.sum}'))",
    ]
    form = Form(tiles, _sides(intrinsic, axes), accumulates=True)
    return form.functions(sum_of_product(tiles, dtypes), body, is_strided=True)


_STEPS: dict[str, Callable[..., tuple[str, str]]] = {
    "fill": fill,
    "take": take,
    "load": _load,
    "sum": _sum,
}


def functions(intrinsic: Intrinsic, step: str, *variant: str) -> tuple[str, str]:
    return _STEPS[step](intrinsic, *variant)
