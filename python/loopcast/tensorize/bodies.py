"""TVMScript for each intrinsic's description and implementation."""

from collections.abc import Sequence
from typing import NamedTuple

from loopcast.tensorize.records import Intrinsic

_FRAGMENT_SCOPES = {"mk": "matrix_a", "kn": "matrix_b", "mn": "accumulator"}


class Tile(NamedTuple):
    name: str
    axes: str
    dtype: str
    scope: str = "global"
    alignment: int = 1  # Of its first element, in elements.
    panel: int = 0  # If not 0, the last axis is cut to this length, and its parts come first.

    def element(self) -> str:
        *others, last = list(self.axes)
        cut = [f"{last} // {self.panel}", *others, f"{last} % {self.panel}"]
        return f"{self.name}[{', '.join(cut if self.panel else self.axes)}]"


class Form(NamedTuple):
    """The last of `tiles` is written. `sides` has each axis's extent, in the loops' order.

    The axis `0` has one element, and no loop.
    """

    tiles: Sequence[Tile]
    sides: dict[str, int]
    accumulates: bool

    def _shape(self, tile: Tile) -> list[int]:
        *others, last = shape = [self.sides[axis] for axis in tile.axes]
        return [last // tile.panel, *others, tile.panel] if tile.panel else shape

    def region(self, tile: Tile) -> str:
        return f"{tile.name}[{', '.join(f'0:{side}' for side in self._shape(tile))}]"

    def _function(self, lines: Sequence[str], is_strided: bool) -> str:
        *read, written = self.tiles
        head = []
        for tile in self.tiles:
            shape = self._shape(tile)
            options = f"offset_factor={tile.alignment}, scope='{tile.scope}'"
            if is_strided:
                strides = [
                    f"{tile.name}_{each}" for each in ("panel", "row", "step")[-len(shape) :]
                ]
                head += [f"{each} = T.int32()" for each in strides]
                options += f", strides=[{', '.join(strides)}]"
            head += [
                f"{tile.name} = T.match_buffer({tile.name}_, {shape}, '{tile.dtype}', {options})"
            ]
        reads = ", ".join(map(self.region, [written] * self.accumulates + read))
        block = [f"T.reads({reads})", f"T.writes({self.region(written)})", *lines]
        body = [*head, "with T.sblock('root'):", *(f"    {line}" for line in block)]
        parameters = ", ".join(f"{tile.name}_: T.handle" for tile in self.tiles)
        return "\n    ".join([f"@T.prim_func(s_tir=True)\ndef main({parameters}):", *body])

    def functions(self, value: str, body: Sequence[str], is_strided: bool) -> tuple[str, str]:
        """The description stores `value` for each point of the axes."""
        axes = {axis: side for axis, side in self.sides.items() if axis != "0"}
        loops = ", ".join(f"{axis}_" for axis in axes)
        kinds = "".join("S" if axis in self.tiles[-1].axes else "R" for axis in axes)
        description = [
            f"for {loops} in T.grid{tuple(axes.values())}:",
            "    with T.sblock('step'):",
            f"        {', '.join(axes)} = T.axis.remap('{kinds}', [{loops}])",
            f"        {self.tiles[-1].element()} = {value}",
        ]
        return self._function(description, False), self._function(body, is_strided)


def _cast(value: str, source: str, target: str) -> str:
    return value if source == target else f"T.Cast('{target}', {value})"


def sum_of_product(tiles: Sequence[Tile], dtypes: Sequence[str]) -> str:
    """TVM leaves a cast back to its old type around each load of a factor that was widened."""
    total = tiles[-1]
    first, second = (
        _cast(_cast(tile.element(), tile.dtype, dtype), dtype, total.dtype)
        for tile, dtype in zip(tiles, dtypes, strict=False)
    )
    return f"{total.element()} + {first} * {second}"


def _llvm_call(callee: str, operands: str, dtype: str) -> str:
    number = f"T.llvm_lookup_intrinsic_id('{callee}')"
    return f"T.call_llvm_pure_intrin({number}, {operands}, dtype='{dtype}')"


def _in_order(sums: str, lanes: int) -> str:
    """LLVM would regroup the integer additions of unrolled steps, and then run out of registers.

    Its fence costs no instruction, but takes only floats.
    """
    floats = f"float32x{lanes}"
    fenced = _llvm_call("llvm.arithmetic.fence", f"T.reinterpret('{floats}', {sums})", floats)
    return f"T.reinterpret('int32x{lanes}', {fenced})"


def _with_unsigned_factor(callee: str, sums: str, vectors: Sequence[str], lanes: int) -> str:
    """u * s is (u - 128) * s less -128 * s. The latter is computed once for all that share s."""
    result, offset = f"int32x{lanes}", f"T.broadcast(T.int8(-128), {4 * lanes})"
    signed = f"T.bitwise_xor(T.reinterpret('int8x{4 * lanes}', {vectors[0]}), {offset})"
    zeros = f"T.broadcast(T.int32(0), {lanes})"
    excess = _llvm_call(callee, f"{zeros}, {offset}, {vectors[1]}", result)
    return _llvm_call(callee, f"{sums} - {excess}, {signed}, {vectors[1]}", result)


def dot(intrinsic: Intrinsic, first: str, second: str, with_lanes: str) -> tuple[str, str]:
    """A CPU dot product into one vector of sums.

    The factor at position `with_lanes` is a full vector. The other's few elements make one 32-bit
    word, which is broadcast.
    """
    lanes, depth, dtypes = intrinsic.lanes, intrinsic.depth, (first, second)
    tiles, vectors = [], []
    for position, dtype in enumerate(dtypes):
        name, stored = "ab"[position], intrinsic.widened or dtype
        fed = "int16" if depth == 2 else stored
        has_lanes = position == int(with_lanes)
        count, origin = (lanes * depth, "0, 0") if has_lanes else (depth, "0")
        tiles.append(Tile(name, "nk" if has_lanes else "k", stored))
        load = f"{name}.vload([{origin}], '{stored}x{count}')"
        load = _cast(load, f"{stored}x{count}", f"{fed}x{count}")
        word = f"T.broadcast(T.reinterpret('int32', {load}), {lanes})"
        vectors.append(load if has_lanes else f"T.reinterpret('{fed}x{lanes * depth}', {word})")
    tiles.append(Tile("c", "n", intrinsic.sum))
    vectors = vectors if first == intrinsic.factors[0] else vectors[::-1]
    operands = ", ".join(vectors)
    sums = f"c[T.ramp(0, 1, {lanes})]"
    *pairing, callee = intrinsic.callee.split(",")
    if pairing:
        pairs = _llvm_call(pairing[0], operands, f"int16x{2 * lanes}")
        operands = f"{pairs}, T.broadcast(T.int16(1), {2 * lanes})"
    result = f"{intrinsic.sum}x{lanes}"
    if pairing or depth == 2:
        value = _in_order(f"{sums} + {_llvm_call(callee, operands, result)}", lanes)
    elif callee.endswith(".sdot") and intrinsic.factors[0] == "uint8":
        value = _with_unsigned_factor(callee, sums, vectors, lanes)
    else:
        value = _llvm_call(callee, f"{sums}, {operands}", result)
    body = ["T.sblock_attr({'loopcast.dot': 1})", f"{sums} = {value}"]
    form = Form(tiles, {"n": lanes, "k": depth}, accumulates=True)
    return form.functions(sum_of_product(tiles, dtypes), body, is_strided=False)


def _fragment(name: str, axes: str, dtype: str) -> Tile:
    scope = _FRAGMENT_SCOPES.get(axes) or _FRAGMENT_SCOPES[axes[::-1]]
    return Tile(name, axes, dtype, f"wmma.{scope}", 16)


def wmma(
    intrinsic: Intrinsic, step: str, axes: str = "mn", with_lanes: str = ""
) -> tuple[str, str]:
    side, factor = intrinsic.lanes, intrinsic.factors[0]
    shape = f"{side}, {side}, {side}"

    def place(name: str) -> str:
        """The index of a tile among its buffer's fragments."""
        row, offset = f"{name}_row", f"{name}.elem_offset"
        return f"{offset} // {row} // {side} * ({row} // {side}) + {offset} % {row} // {side}"

    total = _fragment("c", "mn", intrinsic.sum)
    if step == "fill":
        tiles, value = [total], f"T.{intrinsic.sum}(0)"
        call = f"tvm_fill_fragment(c.data, {shape}, {place('c')}, T.float32(0)"
    elif step == "store":
        tiles, value = [total, Tile("s", axes, intrinsic.sum, "shared", 16)], total.element()
        memory = f"s.access_ptr('w', ptr_type='{intrinsic.sum}'), s_row, 'row_major'"
        call = f"tvm_store_matrix_sync(c.data, {shape}, {place('c')}, {memory}"
    elif step == "load":
        tiles = [Tile("s", axes, factor, "shared.dyn", 16), _fragment("a", axes, factor)]
        value = tiles[0].element()
        major = "row" if axes in _FRAGMENT_SCOPES else "col"
        memory = f"s.access_ptr('r', ptr_type='{factor}'), s_row, '{major}_major'"
        call = f"tvm_load_matrix_sync(a.data, {shape}, {place('a')}, {memory}"
    else:
        factors = [
            _fragment("a", axes.replace("n", ""), factor),
            _fragment("b", axes.replace("m", ""), factor),
        ]
        tiles = [*(factors if int(with_lanes) else factors[::-1]), total]
        value = sum_of_product(tiles, intrinsic.factors)
        call = "tvm_mma_sync(" + ", ".join(f"{name}.data, {place(name)}" for name in "cabc")
    form = Form(tiles, dict.fromkeys(axes, side), accumulates=step == "sum")
    return form.functions(value, [f"T.evaluate(T.{call}, dtype='void'))"], is_strided=True)
