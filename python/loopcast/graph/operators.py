"""Our own definitions of the operators whose stock ones do needless work."""

import functools
from typing import Any

import tvm
from tvm import te, topi

from loopcast.graph.bindings import sizes_of
from loopcast.graph.extrema import EXTREMA
from loopcast.workloads.fused_operators import softmax_of

# Below this, three terms of the series of log(1 + x) are nearer than the logarithm of the sum.
_SERIES_BELOW = {"float32": 2e-2, "float64": 1e-4}


def padded_image(x: te.Tensor, call: Any, value: Any = 0.0) -> te.Tensor:
    """It is copied only if the convolution pads it."""
    top, left, bottom, right = pads = [*map(int, call.attrs.padding)]
    before, after = [0, top, left, 0], [0, bottom, right, 0]
    return topi.nn.pad(x, before, after, value, name="padded") if any(pads) else x


def convolved(x: te.Tensor, weight: te.Tensor, call: Any) -> te.Tensor:
    """Of a padded image with its channels last. A depthwise one has no sum over channels."""
    *sizes, outputs = map(int, weight.shape)
    strides, dilation, groups = call.attrs.strides, call.attrs.dilation, call.attrs.groups
    axes = [
        te.reduce_axis((0, size), name) if size > 1 or (name == "c" and max(sizes) == 1) else None
        for size, name in zip(sizes, "rsc", strict=True)
    ]
    dy, dx, dc = (0 if axis is None else axis for axis in axes)

    def element(n: Any, h: Any, w: Any, channel: Any) -> Any:
        first = channel // (outputs // groups) * sizes[2] if groups > 1 else 0
        row, column = h * strides[0] + dy * dilation[0], w * strides[1] + dx * dilation[1]
        factors = x[n, row, column, first + dc], weight[dy, dx, dc, channel]
        left, right = (each.astype(call.ty.dtype) for each in factors)
        return te.sum(left * right, [axis for axis in axes if axis is not None])

    return te.compute([x.shape[0], *call.ty.shape.values[1:]], element, "conv2d")


def _channels_last_conv2d(x: te.Tensor, weight: te.Tensor, call: Any) -> te.Tensor:
    return convolved(padded_image(x, call), weight, call)


def has_channels_last(call: Any) -> bool:
    layouts = call.attrs.data_layout, call.attrs.kernel_layout, call.attrs.out_layout
    return layouts == ("NHWC", "HWIO", "NHWC")


def _conv2d(builder: Any, call: Any) -> Any:
    if not has_channels_last(call) or (shape := sizes_of(call)) is None:
        return call.op.get_attr("FLegalize")(builder, call)
    name = "depthwise" if 1 < call.attrs.groups == shape[-1] else "conv2d"
    define = functools.partial(_channels_last_conv2d, call=call)
    return builder.call_te(define, *call.args, primfunc_name_hint=name)


def _log_softmax_of(x: te.Tensor, axis: int) -> te.Tensor:
    """The largest term's 1 is kept out of the sum, where it would hide a near certainty."""

    def each(function: Any, *of: te.Tensor) -> te.Tensor:
        return te.compute(of[0].shape, lambda *index: function(*(t(*index) for t in of)), "part")

    def log1p(rest: Any) -> Any:
        series = rest * (one - rest * (one / 2 - rest / 3))
        return tvm.tirx.Select(rest < _SERIES_BELOW[str(x.dtype)], series, te.log(one + rest))

    def log_of_sum(rest: Any, ones: Any) -> Any:
        """A row of minus infinities has no term that is 1."""
        return tvm.tirx.Select(ones < one, te.log(rest), log1p(rest + (ones - one)))

    zero, one = (tvm.tirx.const(n, x.dtype) for n in (0, 1))
    shifted = topi.subtract(x, topi.max(x, axis, keepdims=True))
    lesser = each(lambda s: tvm.tirx.Select(s >= zero, zero, te.exp(s)), shifted)
    largest = each(lambda s: tvm.tirx.Select(s >= zero, one, zero), shifted)
    sums = (topi.sum(terms, axis, keepdims=True) for terms in (lesser, largest))
    return topi.subtract(shifted, each(log_of_sum, *sums))


def _log_softmax(builder: Any, call: Any) -> Any:
    if str(call.ty.dtype) not in _SERIES_BELOW:
        return call.op.get_attr("FLegalize")(builder, call)
    operands = call.args[0], call.attrs.axis
    return builder.call_te(_log_softmax_of, *operands, primfunc_name_hint="log_softmax")


def _softmax(builder: Any, call: Any) -> Any:
    if str(call.ty.dtype) != "float32":
        return call.op.get_attr("FLegalize")(builder, call)
    return builder.call_te(softmax_of, call.args[0], call.attrs.axis, primfunc_name_hint="softmax")


DEFINITIONS = EXTREMA | {
    "relax.nn.conv2d": _conv2d,
    "relax.nn.softmax": _softmax,
    "relax.nn.log_softmax": _log_softmax,
}
