"""ConvTranspose, as dense convolutions of the phases of its stride, and a shuffle.

So no product is with an inserted zero, and they are tuned as any other convolution.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from tvm import tirx

from loopcast.graph.converters.indexing import take
from loopcast.graph.converters.node import Node, converts
from loopcast.graph.converters.products import biased, kernel_of
from loopcast.graph.converters.values import Value, compute, constant, emit, require
from loopcast.graph.converters.windows import stated_window


class _Phases(NamedTuple):
    """Along one axis, those that have as many `taps` each. A phase is known by its first tap."""

    first_taps: range
    taps: int


class _Axis(NamedTuple):
    """Tap j of pixel i adds to the place i x stride + j x dilation."""

    taps: int
    stride: int
    dilation: int

    @property
    def common(self) -> int:
        return math.gcd(self.stride, self.dilation)

    @property
    def period(self) -> int:
        """Taps this far apart are of one phase."""
        return self.stride // self.common

    def groups(self) -> list[_Phases]:
        fewest, longer = divmod(self.taps, self.period)
        both = _Phases(range(longer), fewest + 1), _Phases(range(longer, self.period), fewest)
        return [each for each in both if each.first_taps and each.taps]

    def locate(self, phases: _Phases, place: Any, steps: int) -> tuple[Any, Any, list[Any]]:
        """Which of the phases a place is in, and at which step; if all the tests hold."""
        inverse = pow(self.dilation // self.common, -1, self.period)
        first, taps = place // self.common * inverse % self.period, phases.first_taps
        step = place // self.stride - first * self.dilation // self.stride
        tests = [first >= taps.start, first < taps.stop, step >= 0, step < steps]
        return first - taps.start, step, [*tests, place % self.common < 1]


def _convolved(
    x: Value, weight: Value, axes: list[_Axis], own: Sequence[_Phases], groups: int
) -> Value:
    """Its channels are by groups, then by phases, and then by the outputs of a group."""
    inputs, outputs, rank = *weight.shape[:2], len(axes)
    for number, (axis, phases) in enumerate(zip(axes, own, strict=True), 2):
        taps = np.add.outer(phases.first_taps, np.arange(phases.taps)[::-1] * axis.period)
        weight = take(weight, constant(taps.ravel(), "int64"), number)
    sizes = [n for each in own for n in (len(each.first_taps), each.taps)]
    weight = weight.reshape(groups, inputs // groups, outputs, *sizes)
    weight = weight.transpose(0, *range(3, 3 + 2 * rank, 2), 2, 1, *range(4, 4 + 2 * rank, 2))
    weight = weight.reshape(-1, inputs // groups, *sizes[1::2])
    dilations = [each.dilation // each.common for each in axes]
    pads = [(each.taps - 1) * dilation for each, dilation in zip(own, dilations, strict=True)]
    return emit(f"nn.conv{rank}d", x, weight, padding=2 * pads, dilation=dilations, groups=groups)


@converts("ConvTranspose")
def _conv_transpose(node: Node, x: Value, weight: Value, bias: Value | None = None) -> Value:
    require(3 <= x.rank <= 5, "only 1 to 3 spatial axes are supported")
    kernel, groups, outputs = kernel_of(node, weight), node["group"], int(weight.shape[1])
    window = stated_window(node, x.shape[2:], kernel)
    fits = x.shape[1] == weight.shape[0] and x.shape[1] % groups == 0
    require(fits, f"a weight of {weight.shape} in {groups} groups does not fit {x.shape}")
    rank, mode, strides = x.rank - 2, node["auto_pad"], window.strides
    whole = (window.sizes - 1) * strides + window.span + (node.get("output_padding") or 0)
    if wanted := node.get("output_shape"):
        # What is wanted beyond the whole goes at the end.
        window.share_out(np.maximum(whole - wanted[-rank:], 0), mode == "SAME_UPPER")
        window.after = whole - window.before - wanted[-rank:]
    elif mode.startswith("SAME"):
        window.share_out(np.maximum(whole - window.sizes * strides, 0), mode == "SAME_UPPER")
    sizes = whole - window.after - window.before
    require((sizes > 0).all(), "its pads leave no output")
    axes = [*map(_Axis, kernel, strides.tolist(), window.dilations.tolist())]
    kinds = [*itertools.product(*(each.groups() for each in axes))]

    def element(index: list[Any], *sums: Any) -> Any:
        value, channel = tirx.const(0, x.dtype), index[1]
        group = channel // outputs if groups > 1 else 0
        for own, tensor in zip(kinds, sums, strict=True):
            slot, steps, tests = group, list[Any](), []
            for number, (axis, phases) in enumerate(zip(axes, own, strict=True)):
                before, count = int(window.before[number]), int(tensor.shape[number + 2])
                phase, step, asked = axis.locate(phases, index[number + 2] + before, count)
                *_, answers = axis.locate(phases, np.arange(sizes[number]) + before, count)
                tests += [
                    test for test, holds in zip(asked, answers, strict=True) if not holds.all()
                ]
                slot, steps = slot * len(phases.first_taps) + phase, [*steps, step]
            own_sum = tensor(index[0], (slot - group) * outputs + channel, *steps)
            value = tirx.if_then_else(tirx.all(*tests), own_sum, value) if tests else own_sum
        return value

    sums = [_convolved(x, weight, axes, own, groups) for own in kinds]
    shape = [x.shape[0], groups * outputs, *sizes.tolist()]
    return biased(compute("shuffle", shape, element, *sums), bias)
