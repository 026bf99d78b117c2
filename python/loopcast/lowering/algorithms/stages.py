"""A kernel's sums, and the element-wise stages between them as ports."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tvm
import tvm_ffi
from tvm import sym, tirx
from tvm.script import tirx as T

from loopcast.formats.modules import nodes_of
from loopcast.lowering.nests import (
    is_number,
    loads_of,
    plain_nests,
    reduced_axes,
    spatial_axes,
    substituted,
)

# A program repeats what it reads for each tap of a window, so that must stay small.
_MOST_LOADS = 16
# In a problem and in its plans, if the weights are no constants.
IN_CALL = "packs_in_call"


# Registered, so that it keeps its class on the way out of TVM's traversals.
@tvm_ffi.register_error
class Unfit(Exception):
    """The kernel is not one for this algorithm."""


def require(holds: object) -> None:
    if not holds:
        raise Unfit


def fixed_nests(function: tirx.PrimFunc) -> Any:
    """Of a kernel whose sizes are all known. Besides buffers, it may take floats."""
    nests = plain_nests(function)
    buffers = [each for each in function.params if isinstance(each.ty, tirx.BufferType)]
    require(nests and all(map(is_float, {*function.params} - {*buffers})))
    assert nests
    sizes = [size for each in (*buffers, *nests.scratch) for size in each.ty.shape]
    require(all(isinstance(each, tirx.IntImm) and each.value for each in sizes))
    return nests


def is_float(expression: Any) -> bool:
    return "float" in str(getattr(expression.ty, "dtype", ""))


def variables_of(*expressions: Any) -> set[Any]:
    return {variable for each in expressions for variable in nodes_of(each, tirx.Var)}


def extents_of(axes: Sequence[Any]) -> list[int]:
    return [int(each.dom.extent) for each in axes]


def shape_of(buffer: Any) -> list[int]:
    return [*map(int, buffer.ty.shape)]


def unflattened(flat: Any, shape: Sequence[int]) -> list[Any]:
    return [flat // math.prod(shape[n + 1 :]) % size for n, size in enumerate(shape)]


def flattened(indices: Sequence[Any], shape: Sequence[int]) -> Any:
    return sum(index * math.prod(shape[n + 1 :]) for n, index in enumerate(indices))


def _as(value: Any, like: Any) -> Any:
    dtype = str(like.ty.dtype)
    return tirx.const(value, dtype) if isinstance(value, int) else value.astype(dtype)


def at(expression: Any, values: Mapping[Any, Any]) -> Any:
    return substituted(expression, {own: _as(value, own) for own, value in values.items()})


class Element(NamedTuple):
    buffer: Any
    indices: list[Any]
    value: Any


class Port(NamedTuple):
    """A function for TVMScript to call. It takes its `steps`, and gives or stores its `result`.

    A step binds a variable to a value, or is an element of a further result.
    """

    parameters: Sequence[Any]
    result: Any
    steps: Sequence[Any] = ()

    @property
    def loads(self) -> list[Any]:
        return nodes_of(self.result, tvm.ir.TensorLoad)

    def __call__(self, *arguments: Any) -> Any:
        values = dict(zip(self.parameters, arguments, strict=True))

        def store(element: Element) -> None:
            indices = [at(each, values) for each in element.indices]
            T.buffer_store(element.buffer, at(element.value, values), indices)

        for step in self.steps:
            if isinstance(step, Element):
                store(step)
            else:
                values[step[0]] = T.Bind(at(step[1], values))
        return store(self.result) if isinstance(self.result, Element) else at(self.result, values)

    @property
    def stores(self) -> list[Element]:
        return [each for each in self.steps if isinstance(each, Element)]


class Stages:
    """Of a kernel with fixed sizes, whose last stage makes its `result`."""

    def __init__(self, function: tirx.PrimFunc) -> None:
        self.blocks = fixed_nests(function).blocks
        self.sums = [each for each in self.blocks if reduced_axes(each)]
        self._producers = {each.body.buffer: each for each in self.blocks}
        self.result = self.blocks[-1].body.buffer
        require(self.sums and len(self._producers) == len(self.blocks))
        require(self.result in {*function.params})
        self.other_results = {*function.params} & {*self._producers} - {self.result}
        self.index_type = str(self.sums[0].iter_vars[0].var.ty.dtype)
        self._analyzer = sym.Analyzer()
        for axis in (axis for each in self.blocks for axis in each.iter_vars):
            self._analyzer.bind(axis.var, axis.dom)

    def producer(self, buffer: Any) -> Any:
        return self._producers.get(buffer)

    def index(self, extent: int) -> Any:
        """A new variable for a port."""
        variable, ends = tirx.Var("index", self.index_type), (0, extent)
        self._analyzer.bind(variable, tvm.ir.Range(*(_as(each, variable) for each in ends)))
        return variable

    def simplified(self, index: Any) -> Any:
        return self._analyzer.simplify(index)

    def are_equal(self, a: Any, b: Any) -> bool:
        return is_number(self.simplified(a - _as(b, a)), 0)

    def is_load(self, value: Any, buffer: Any, indices: Sequence[Any]) -> bool:
        is_of_buffer = isinstance(value, tvm.ir.TensorLoad) and value.source.same_as(buffer)
        return is_of_buffer and all(map(self.are_equal, value.indices, indices))

    def factors(self, block: Any) -> tuple[Any, Any]:
        """Of a float32 sum of products that starts from 0."""
        total, start = block.body.value, getattr(block.init, "value", None)
        require(isinstance(total, tirx.Add) and isinstance(total.b, tirx.Mul))
        require(self.is_load(total.a, block.body.buffer, block.body.indices))
        require(isinstance(start, tirx.FloatImm) and start.value == 0)
        require(str(total.ty.dtype) == "float32")
        return total.b.a, total.b.b

    def inlined(self, value: Any, known: Mapping[Any, Element] | None = None) -> Any:
        """In terms of the kernel's parameters, and of the values of the `known` elements."""

        def load(each: Any) -> Any:
            indices = [*map(self.simplified, each.indices)]
            if element := (known or {}).get(each.source):
                require(all(map(self.are_equal, indices, element.indices)))
                return element.value
            if (block := self.producer(each.source)) is None:
                return tirx.BufferLoad(each.source, indices)
            require(not reduced_axes(block))
            places = dict(zip(block.body.indices, indices, strict=True))
            return self.inlined(at(block.body.value, places))

        whole = tvm_ffi.structural_map(value, (tvm.ir.TensorLoad, load))
        require(len(nodes_of(whole, tvm.ir.TensorLoad)) <= _MOST_LOADS)
        return whole

    def axes_at(self, block: Any, load: Any, element: Element) -> dict[Any, Any]:
        """The values of those of the block's axes that make the load read this element."""
        extents = {each.var: int(each.dom.extent) for each in block.iter_vars}
        shape = shape_of(element.buffer)
        sides = zip(load.indices, element.indices, shape, strict=True)
        pairs = [(own, index, size) for own, index, size in sides if size > 1]
        if all(isinstance(own, tirx.Var) and extents.get(own) == n for own, _, n in pairs):
            units = {axis: 0 for axis, extent in extents.items() if extent == 1}
            return units | {own: index for own, index, _ in pairs}
        # Then it has to be a reshape.
        place, own_shape = [*block.body.indices], shape_of(block.body.buffer)
        require(not reduced_axes(block) and math.prod(own_shape) == math.prod(shape))
        require(self.are_equal(flattened(load.indices, shape), flattened(place, own_shape)))
        indices = unflattened(flattened(element.indices, shape), own_shape)
        return dict(zip(place, map(self.simplified, indices), strict=True))

    def carried(self, start: Element, end: Any) -> tuple[Element, list[Any]]:
        """What one element becomes in the buffer `end`, and the steps that compute that."""
        known, steps = {start.buffer: start}, list[Any]()
        for block in self.blocks:
            loads = [each for each in loads_of(block) if each.source in known]
            if end in known or not loads or block.body.buffer in known:
                continue
            axes = self.axes_at(block, loads[0], known[loads[0].source])
            require(not reduced_axes(block) and len(axes) == len(spatial_axes(block)))
            value = self.inlined(at(block.body.value, axes), known)
            if not isinstance(value, tirx.Var):
                steps.append((tirx.Var("value", str(value.ty.dtype)), value))
                value = steps[-1][0]
            indices = [_as(axes[each], each) for each in block.body.indices]
            known[block.body.buffer] = Element(block.body.buffer, indices, value)
        require(end in known)
        return known[end], steps + [known[each] for each in known if each in self.other_results]

    def after(self, block: Any, axes: Mapping[Any, Any], parameters: list[Any], end: Any) -> Port:
        """From the `parameters` and the block's value at these `axes`, to the buffer `end`."""
        value = tirx.Var("value", "float32")
        indices = [_as(axes[each], each) for each in block.body.indices]
        element, steps = self.carried(Element(block.body.buffer, indices, value), end)
        return Port([*parameters, value], element, steps)


class Problem(NamedTuple):
    """A kernel as an algorithm takes it. `sizes` are named as in lc_problem.

    If it `is_fused`, it has several sums, of which a search could schedule only one well.
    """

    algorithm: str
    sizes: dict[str, int]
    ports: dict[str, Any]
    is_fused: bool = False


def giving(port: Port) -> Port:
    """The port that gives the value which this one would store."""
    return port._replace(result=port.result.value)
