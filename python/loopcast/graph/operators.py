"""Our own definitions of the operators whose stock ones do needless work on a CPU."""

from typing import Any

import tvm
from tvm import te, topi

from loopcast.graph.bindings import shape_of


def _channels_last_conv2d(x: te.Tensor, weight: te.Tensor, call: Any) -> te.Tensor:
    """It copies its input only to pad it, and a depthwise one has no sum over channels."""
    top, left, bottom, right = map(int, call.attrs.padding)
    if top or left or bottom or right:
        x = topi.nn.pad(x, [0, top, left, 0], [0, bottom, right, 0], name="padded")
    height, width, depth, outputs = weight.shape
    r, s, c = (te.reduce_axis((0, n), name) for n, name in zip(weight.shape, "rsc", strict=False))
    strides, dilation, groups = call.attrs.strides, call.attrs.dilation, call.attrs.groups
    dtype = call.ty.dtype
    sizes = {r: height, s: width, c: depth}
    summed = [axis for axis, size in sizes.items() if int(size) > 1] or [c]
    dy, dx, dc = (axis if any(map(axis.same_as, summed)) else 0 for axis in sizes)

    def element(n: Any, y: Any, x_: Any, channel: Any) -> Any:
        first = channel // (outputs // groups) * depth if groups > 1 else 0
        row, column = y * strides[0] + dy * dilation[0], x_ * strides[1] + dx * dilation[1]
        factors = x[n, row, column, first + dc], weight[dy, dx, dc, channel]
        return te.sum(factors[0].astype(dtype) * factors[1].astype(dtype), summed)

    return te.compute(call.ty.shape.values, element, "conv2d", varargs_names=None)


def _conv2d(builder: Any, call: Any) -> Any:
    layouts = call.attrs.data_layout, call.attrs.kernel_layout, call.attrs.out_layout
    if layouts != ("NHWC", "HWIO", "NHWC") or shape_of(call) is None:
        return call.op.get_attr("FLegalize")(builder, call)
    name = "depthwise" if 1 < call.attrs.groups == shape_of(call)[-1] else "conv2d"  # type: ignore[index]
    return builder.call_te(
        lambda x, weight: _channels_last_conv2d(x, weight, call),
        *call.args,
        primfunc_name_hint=name,
    )


def _softmax_of(x: te.Tensor, axis: int) -> te.Tensor:
    """With one division for each row, and not for each element."""
    shifted = topi.exp(topi.subtract(x, topi.max(x, axis, keepdims=True)))
    share = topi.divide(tvm.tirx.const(1, x.dtype), topi.sum(shifted, axis, keepdims=True))
    return topi.multiply(shifted, share)


def _softmax(builder: Any, call: Any) -> Any:
    if str(call.ty.dtype) != "float32":
        return call.op.get_attr("FLegalize")(builder, call)
    return builder.call_te(_softmax_of, call.args[0], call.attrs.axis, primfunc_name_hint="softmax")


CPU_DEFINITIONS = {"relax.nn.conv2d": _conv2d, "relax.nn.softmax": _softmax}
