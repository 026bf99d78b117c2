"""Finds two-dimensional convolutions by their indices, and the algorithms that take them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tvm
from tvm import tirx
from tvm.script import tirx as T

from loopcast.formats.modules import nodes_of
from loopcast.lowering.algorithms.stages import (
    IN_CALL,
    Port,
    Problem,
    Stages,
    at,
    giving,
    require,
    shape_of,
    variables_of,
)
from loopcast.lowering.nests import reduced_axes
from loopcast.lowering.prepacking import PREPACKED

# Of the zeros between an image's pixels, as a transposed convolution has them.
_WIDEST_SPREAD = 4


class _Slide(NamedTuple):
    """As lc_slide. The image's pixels lie `spread` apart."""

    size: int
    taps: int
    stride: int
    dilation: int
    pad: int
    results: int
    spread: int


def _only_load(factor: Any) -> Any:
    require(len(loads := nodes_of(factor, tvm.ir.TensorLoad)) == 1)
    return loads[0]


def _conjuncts(condition: Any) -> list[Any]:
    if isinstance(condition, tirx.And):
        return _conjuncts(condition.a) + _conjuncts(condition.b)
    return [condition]


class _Convolution:
    """Its axes and its image's dimensions are listed as image, row, column and channel."""

    def __init__(self, stages: Stages, block: Any) -> None:
        self._stages, self._block = stages, block
        pixel, self._weight = stages.factors(block)
        load, place = _only_load(pixel), [*block.body.indices]
        require(len(place) == len(load.indices) == 4 and pixel.same_as(load))
        in_weights = variables_of(self._weight)
        self.has_channels_last = place[1] not in in_weights
        self._order = (0, 1, 2, 3) if self.has_channels_last else (0, 2, 3, 1)
        self._axes, indices = ([each[n] for n in self._order] for each in (place, load.indices))
        require(in_weights.isdisjoint(self._axes[:3]) and stages.are_equal(indices[0], place[0]))
        self._extents = {each.var: int(each.dom.extent) for each in block.iter_vars}
        summed = [each.var for each in reduced_axes(block) if self._extents[each.var] > 1]
        self._summed = [self._summed_in(each, summed) for each in indices[1:]]
        used = [each for each in self._summed if each is not None]
        require({*summed} == {*used} and len(summed) == len(used))
        self.is_depthwise = self._summed[2] is None and stages.are_equal(indices[3], self._axes[3])
        channel = 0 if self._summed[2] is None else self._summed[2]
        require(self.is_depthwise or stages.are_equal(indices[3], channel))
        self.source, spacings = self._unpadded(load.source)
        self.batch, *sizes, self.inputs = (shape_of(self.source)[n] for n in self._order)
        self.outputs = self._extents[self._axes[3]]
        require(self.inputs == (self.outputs if self.is_depthwise else self._extent(2)))
        require(self.batch == self._extents[place[0]])
        self.slides = [self._slide(n, indices[n + 1], sizes[n], *spacings[n]) for n in (0, 1)]

    @staticmethod
    def _summed_in(index: Any, summed: Sequence[Any]) -> Any:
        own = [each for each in summed if each in variables_of(index)]
        require(len(own) <= 1)
        return own[0] if own else None

    def _extent(self, summed: int) -> int:
        return self._extents.get(self._summed[summed], 1)

    def _number(self, index: Any, values: dict[Any, int]) -> int:
        number = self._stages.simplified(at(index, dict.fromkeys(variables_of(index), 0) | values))
        require(isinstance(number, tirx.IntImm))
        return int(number)

    def _slide(self, side: int, index: Any, size: int, pad: int, spread: int) -> _Slide:
        axis, tap = self._axes[side + 1], self._summed[side]
        stride = max(self._number(index, {axis: 1}), 1)
        dilation = 1 if tap is None else self._number(index, {tap: 1})
        expected = axis * stride + (0 if tap is None else tap * dilation)
        require(dilation > 0 and self._stages.are_equal(index, expected))
        return _Slide(size, self._extent(side), stride, dilation, pad, self._extents[axis], spread)

    def _unpadded(self, buffer: Any) -> tuple[Any, list[tuple[int, int]]]:
        """The image that a stage only puts zeros around, with each side's pad and spread."""
        block, as_it_is = self._stages.producer(buffer), (buffer, [(0, 1), (0, 1)])
        value = block and block.body.value
        if not (isinstance(value, tvm.ir.Call) and str(value.op.name).endswith(".if_then_else")):
            return as_it_is
        is_inside, load, outside = value.args
        is_zero = isinstance(outside, tirx.FloatImm) and outside.value == 0
        if not (is_zero and isinstance(load, tvm.ir.TensorLoad) and len(load.indices) == 4):
            return as_it_is
        place, indices, shape = (
            [each[n] for n in self._order]
            for each in (block.body.indices, load.indices, shape_of(load.source))
        )
        keeps_others = all(self._stages.are_equal(indices[n], place[n]) for n in (0, 3))
        if not (keeps_others and variables_of(is_inside) <= {*place[1:3]}):
            return as_it_is
        spacings = [self._spacing(indices[n], place[n]) for n in (1, 2)]
        # With a condition for each side, one line of places along each tells all.
        require(all(len(variables_of(each)) <= 1 for each in _conjuncts(is_inside)))
        corner = {place[n + 1]: pad for n, (pad, _) in enumerate(spacings)}
        for n, (pad, spread) in enumerate(spacings):
            pixels = range(pad, pad + shape[n + 1] * spread, spread)
            for each in range(shape_of(buffer)[self._order[n + 1]]):
                is_pixel = self._number(is_inside, corner | {place[n + 1]: each})
                require(is_pixel == (each in pixels))
        return load.source, spacings

    def _spacing(self, index: Any, axis: Any) -> tuple[int, int]:
        first = self._number(index, {})
        spacings = (
            (-first * spread - short, spread)
            for spread in range(1, _WIDEST_SPREAD + 1)
            for short in range(spread)
        )
        fits = (s for s in spacings if self._stages.are_equal(index, (axis - s[0]) // s[1]))
        require((spacing := next(fits, (-1, 1)))[0] >= 0)
        return spacing

    @property
    def is_pointwise(self) -> bool:
        is_plain = all(each == (each.size, 1, 1, 1, 0, each.size, 1) for each in self.slides)
        return is_plain and self.has_channels_last and not self.is_depthwise

    def sizes(self) -> dict[str, int]:
        return {"batch": self.batch} | {
            f"{side}.{name}": size
            for side, slide in zip(("down", "across"), self.slides, strict=True)
            for name, size in slide._asdict().items()
        }

    def image_ports(self) -> dict[str, Any]:
        sizes = [self.batch, self.slides[0].size, self.slides[1].size, self.inputs]
        _, y, x, _ = indices = [*map(self._stages.index, sizes)]
        stored = [indices[self._order.index(n)] for n in range(4)]
        image = Port(indices, self._stages.inlined(tirx.BufferLoad(self.source, stored)))
        is_inside = tirx.all(y >= 0, y < sizes[1], x >= 0, x < sizes[2])
        padded = tirx.if_then_else(is_inside, image.result, tirx.const(0, "float32"))
        return {"image": image, "padded_image": Port(indices, padded)}

    def weights_port(self, *kept: int) -> Port:
        """Of those that are `kept` of its row, its column, its input and its output."""
        axes = [*self._summed, self._axes[3]]
        indices = [self._stages.index(self._extents.get(each, 1)) for each in axes]
        own = {axes[n]: indices[n] for n in kept if axes[n] is not None}
        weight = self._stages.inlined(at(self._weight, dict.fromkeys(self._extents, 0) | own))
        return Port([indices[n] for n in kept], weight)

    def port_to(self, end: Any) -> Port:
        indices = [self._stages.index(self._extents[each]) for each in self._axes]
        port = self._stages.after(
            self._block, dict(zip(self._axes, indices, strict=True)), indices, end
        )
        if not end.same_as(self._stages.result):  # The next convolution takes it at the same place.
            require(shape_of(end) == shape_of(self._block.body.buffer))
            require(all(map(self._stages.are_equal, port.result.indices, indices)))
        return port


def _whole(buffer: Any) -> Any:
    return buffer[tuple(slice(0, size) for size in buffer.ty.shape)]


def _dense(stages: Stages, convolution: _Convolution, constants: Sequence[Any]) -> Problem:
    weights, slides = convolution.weights_port(0, 1, 2, 3), convolution.slides
    sizes = convolution.sizes() | {"inputs": convolution.inputs, "outputs": convolution.outputs}
    ports = convolution.image_ports() | {"weights": weights}
    ports["result"] = convolution.port_to(stages.result)
    if any(each.spread > 1 for each in slides):
        require(all(each.stride == 1 for each in slides))
        spreads = {"down.stride": slides[0].spread, "across.stride": slides[1].spread}
        return Problem("phases", sizes | spreads, ports)
    constant = _only_load(weights.result).source
    sizes["has_channels_first"] = int(not convolution.has_channels_last)
    sizes[IN_CALL] = int(constant not in {*constants})

    def prepacked(packed: Any) -> None:
        T.reads(_whole(constant))
        T.writes(_whole(packed))
        T.sblock_attr({PREPACKED: 1})

    return Problem("winograd", sizes, ports | {"prepacked": prepacked})


def _separable(stages: Stages, chain: Sequence[_Convolution]) -> Problem:
    middle = next(n for n, each in enumerate(chain) if each.is_depthwise)
    before, depthwise, after = chain[:middle], chain[middle], chain[middle + 1 :]
    require(len(before) <= 1 and len(after) <= 1 and all(e.is_pointwise for e in (*before, *after)))
    require(all(each.spread == 1 for each in depthwise.slides))
    require(depthwise.has_channels_last or not chain[1:])
    sizes = depthwise.sizes() | {"channels": depthwise.outputs}
    ports = chain[0].image_ports() | {"filter": depthwise.weights_port(0, 1, 3)}
    ports["result"] = chain[-1].port_to(stages.result)
    for each in before:
        sizes["inputs"], ports["expansion"] = each.inputs, each.weights_port(2, 3)
        ports["expanded"] = giving(each.port_to(depthwise.source))
    for each in after:
        sizes["outputs"], ports["projection"] = each.outputs, each.weights_port(2, 3)
        ports["filtered"] = giving(depthwise.port_to(each.source))
    algorithm = "separable" if depthwise.has_channels_last else "planes"
    return Problem(algorithm, sizes, ports, bool(chain[1:]))


def convolution_problem(stages: Stages, constants: Sequence[Any]) -> Problem:
    """`constants` are the parameters whose values are known."""
    require(not stages.other_results)
    chain = [_Convolution(stages, each) for each in stages.sums]
    if any(each.is_depthwise for each in chain):
        return _separable(stages, chain)
    require(not chain[1:])
    return _dense(stages, chain[0], constants)
