"""TVMScript for the intrinsics on `wgmma`. No GPU has confirmed this reading of the specification.

To TVM each warp multiplies its own 16 rows, and holds one fragment (mma.py) as wide as the tile.
The four warps of a group give the instruction the address of the first one's rows.

A factor's tile in shared memory is cut into panels along its last axis. Those of 16-bit elements
are 128 bytes wide, and swizzled. TVM cannot swizzle bytes, so theirs are 16 wide, and plain.
"""

import dataclasses

from loopcast.tensorize import mma
from loopcast.tensorize.bodies import Form, Tile, sum_of_product
from loopcast.tensorize.records import Intrinsic

_PTX_TYPES = {"float16": "f16", "bfloat16": "bf16", "int8": "s8", "uint8": "u8"}
_SUMS = {"float32": ("f32", "float", "f"), "int32": ("s32", "int", "r")}
_PASSES = 4  # Instructions in a step, each 32 bytes deep.
_WARP_ROWS = 16


@dataclasses.dataclass(frozen=True)
class _Layout:
    """In bytes. `leading` and `stride` are the descriptor's, which are C++ expressions here."""

    leading: str
    stride: int
    swizzle: int  # The descriptor's number for it.
    per_warp: int  # From one warp's rows to the next's,
    per_pass: str  # and from one instruction's depth to the next's.


def _layout(tile: Tile, panel_step: str) -> _Layout:
    if tile.dtype.endswith("int8"):
        return _Layout(panel_step, 8 * 16, 0, _WARP_ROWS * 16, f"2 * {panel_step}")
    if tile.axes[0] == "k":
        return _Layout("64 * 128", 8 * 128, 1, _WARP_ROWS * 2, "16 * 128")
    return _Layout("16", 8 * 128, 1, _WARP_ROWS * 128, "32")


def _descriptor(tile: Tile) -> str:
    layout = _layout(tile, f"{tile.name}_panel")
    warp = f" - threadIdx.y % 4 * {layout.per_warp}" * ("m" in tile.axes)
    start = f"(unsigned)__cvta_generic_to_shared({tile.name}){warp} + pass * {layout.per_pass}"
    low = f"(({start}) >> 4 & 0x3fff) | ({layout.leading}) >> 4 << 16"
    return f"({low}) | {layout.stride >> 4}ull << 32 | {layout.swizzle}ull << 62"


def _call(name: str, parameters: str, statements: list[str], *arguments: str) -> str:
    """Calls a function of CUDA C++, which TVM puts in the source once."""
    source = "\n  ".join([f"__forceinline__ __device__ void {name}({parameters}) {{", *statements])
    source = f"\n{source}\n}}\n"
    operands = ", ".join([repr(name), *arguments])
    return f"T.evaluate(T.cuda.func_call({operands}, source_code={source!r}))"


def _asm(text: str) -> str:
    return f'asm volatile("{text};" ::: "memory");'


def _wait(pending: int) -> str:
    wait = _asm(f"wgmma.wait_group.sync.aligned {pending}")
    return _call(f"loopcast_wgmma_wait_{pending}", "", [wait])


def _multiply(intrinsic: Intrinsic, lanes: int, a: Tile, b: Tile) -> str:
    sum_type, c_type, constraint = _SUMS[intrinsic.sum]
    count, types = lanes // 2, [_PTX_TYPES[each.dtype] for each in (a, b)]
    transposes = [int(each.axes[0] == "k") for each in (a, b)]
    options = "" if sum_type == "s32" else ", 1, 1, {}, {}".format(*transposes)
    shape = f"m64n{lanes}k{intrinsic.depth // _PASSES}"
    registers = ", ".join(f"%{i}" for i in range(count))
    instruction = (
        f"{{ .reg .pred adds; setp.eq.b32 adds, 0, 0; wgmma.mma_async.sync.aligned.{shape}."
        f"{sum_type}.{'.'.join(types)} {{{registers}}}, %{count}, %{count + 1}, adds{options}; }}"
    )
    sums = ", ".join(f'"+{constraint}"(c[{i}])' for i in range(count))
    statements = [
        # A swizzle is one of addresses. All dynamic arrays start at the same one.
        "extern __shared__ __align__(1024) char loopcast_aligned[];",
        'asm volatile("" :: "l"(loopcast_aligned));',
        f"{c_type}* c = ({c_type}*)sums;",
        f'asm volatile("" : {sums} :: "memory");',  # They must be set before the fence.
        _asm("fence.proxy.async.shared::cta"),
        _asm("wgmma.fence.sync.aligned"),
        "#pragma unroll",
        f"for (int pass = 0; pass < {_PASSES}; pass++) {{",
        f"  const unsigned long long first = {_descriptor(a)};",
        f"  const unsigned long long second = {_descriptor(b)};",
        f'  asm volatile("{instruction}" : {sums} : "l"(first), "l"(second) : "memory");',
        "}",
        _asm("wgmma.commit_group.sync.aligned"),
    ]
    arguments = [f"c.access_ptr('rw', ptr_type='{intrinsic.sum}')"]
    for each in (a, b):
        arguments += [f"{each.name}.access_ptr('r', ptr_type='{each.dtype}')"]
        arguments += [f"{each.name}_panel" if each.dtype.endswith("int8") else "0"]
    name = "_".join(["loopcast_wgmma", shape, *types, a.axes, b.axes])
    parameters = "void* sums, void* a, unsigned a_panel, void* b, unsigned b_panel"
    return _call(name, parameters, statements, *arguments)


def _sum(
    intrinsic: Intrinsic, lanes: int, axes: str, first: str, with_lanes: str
) -> tuple[str, str]:
    """Two statements, which a pipeline runs a step apart.

    The second waits for the step before the one just started. As it claims to read that step's
    factors, TVM keeps them in shared memory for that long.
    """
    sides = {axis: {"m": _WARP_ROWS, "n": lanes, "k": intrinsic.depth}[axis] for axis in axes}
    tiles, dtypes = mma.operands(intrinsic, axes, first, with_lanes, "shared.dyn")
    panel = 16 if first.endswith("int8") else 64
    tiles[:2] = [
        each._replace(panel=panel) if sides[each.axes[1]] > panel else each for each in tiles[:2]
    ]
    form = Form(tiles, sides, accumulates=True)
    a, b, c = sorted(tiles)
    factors = f"{form.region(a)}, {form.region(b)}"
    body = [
        f"T.sblock_attr({{{mma.WRITES}}})",
        "with T.sblock('multiply'):",
        f"    T.reads({form.region(c)}, {factors})",
        f"    T.writes({form.region(c)})",
        f"    {_multiply(intrinsic, lanes, a, b)}",
        "with T.sblock('release'):",
        f"    T.reads({factors})",
        "    T.writes()",
        f"    {_wait(1)}",
    ]
    return form.functions(sum_of_product(tiles, dtypes), body, is_strided=True)


def _take(intrinsic: Intrinsic, lanes: int) -> tuple[str, str]:
    """The first waits for the last step. The compiler must not read any sum before that."""
    _, c_type, constraint = _SUMS[intrinsic.sum]
    keep = f'asm volatile("" : "+{constraint}"(*({c_type}*)sum) :: "memory");'
    address = f"T.address_of({mma.own(lanes)})"
    before = [
        f"if {mma.held(lanes)} == 0:",
        f"    {_wait(0)}",
        "for e in T.unroll(2):",
        f"    {_call(f'loopcast_keep_{c_type}', 'void* sum', [keep], address)}",
    ]
    return mma.take(intrinsic, lanes, before)


def functions(intrinsic: Intrinsic, lanes: str, step: str, *variant: str) -> tuple[str, str]:
    if step == "fill":
        return mma.fill(intrinsic, variant[0], int(lanes))
    if step == "take":
        return _take(intrinsic, int(lanes))
    return _sum(intrinsic, int(lanes), *variant)
