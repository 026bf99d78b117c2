"""The built-in operators as tensor expressions. Arguments are the inputs, then the output."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tvm import te, tirx

from loopcast.base.errors import InputError
from loopcast.workloads.fused_operators import attention, bottleneck
from loopcast.workloads.spec import Spec

Tensors = list[te.Tensor]
_EPSILON = 1e-5


def _input(spec: Spec, name: str, *shape: int) -> te.Tensor:
    return te.placeholder(shape, spec["dtype"], name)


def _dtype(spec: Spec, role: str) -> str:
    chosen = spec.values.get(role, "same")
    return spec["dtype"] if chosen == "same" else chosen


def _weight(spec: Spec, *shape: int) -> te.Tensor:
    return te.placeholder(shape, _dtype(spec, "weight_dtype"), "weight")


def _dot(spec: Spec, left: Any, right: Any, axes: Sequence[Any]) -> Any:
    dtype = _dtype(spec, "out_dtype")
    return te.sum(left.astype(dtype) * right.astype(dtype), axis=list(axes))


def _with_epilogue(spec: Spec, inputs: Tensors, out: te.Tensor, channel: int) -> Tensors:
    steps = spec["epilogue"].split("_")
    dtype = _dtype(spec, "out_dtype")
    if "bias" in steps:
        bias = te.placeholder((out.shape[channel],), dtype, "bias")
        inputs = [*inputs, bias]
        plain = out
        out = te.compute(out.shape, lambda *at: plain[at] + bias[at[channel]], "biased")
    x = out
    if "relu" in steps:
        out = te.compute(x.shape, lambda *at: te.max(x[at], tirx.const(0, dtype)), "relu")
    if "gelu" in steps:
        if "float" not in dtype:
            raise InputError(f"A GELU epilogue needs a floating-point output, not {dtype}.")
        half, scale = tirx.const(0.5, dtype), tirx.const(math.sqrt(0.5), dtype)
        out = te.compute(x.shape, lambda *at: x[at] * (half + half * te.erf(x[at] * scale)), "gelu")
    return [*inputs, out]


def _vecadd(spec: Spec) -> Tensors:
    a, b = _input(spec, "a", spec["n"]), _input(spec, "b", spec["n"])
    return [a, b, te.compute(a.shape, lambda i: a[i] + b[i], "add")]


def _matmul(spec: Spec, batch: Sequence[int], m: int, n: int, k: int) -> Tensors:
    left, right = (-1 if letter == "t" else 1 for letter in spec["layout"])
    x = _input(spec, "x", *batch, *(m, k)[::left])
    weight = _weight(spec, *batch, *(k, n)[::right])
    r = te.reduce_axis((0, k), "k")

    def element(*at: Any) -> Any:
        *b, i, j = at
        return _dot(spec, x(*b, *(i, r)[::left]), weight(*b, *(r, j)[::right]), [r])

    return _with_epilogue(spec, [x, weight], te.compute((*batch, m, n), element, "matmul"), -1)


def _gemv(spec: Spec) -> Tensors:
    x, weight = _input(spec, "x", spec["m"], spec["k"]), _weight(spec, spec["k"])
    r = te.reduce_axis((0, spec["k"]), "k")
    out = te.compute((spec["m"],), lambda i: _dot(spec, x[i, r], weight[r], [r]), "gemv")
    return _with_epilogue(spec, [x, weight], out, 0)


class _Window:
    """A padded image, and a window that slides over it. Padding is half the dilated kernel."""

    def __init__(self, spec: Spec, channels: int, sides: Sequence[int], fill: Any = None) -> None:
        self.spec = spec
        self.channels_last = spec["layout"] == "nhwc"
        self.channel_axis = -1 if self.channels_last else 1
        self.image = _input(spec, "x", *self._arrange(spec["batch"], channels, sides))
        self.taps = [te.reduce_axis((0, spec["kernel"]), f"r{i}") for i in range(len(sides))]
        reach = (spec["kernel"] - 1) * spec["dilation"] + 1
        pad = reach // 2
        self.out_sides = [(side + 2 * pad - reach) // spec["stride"] + 1 for side in sides]

        def padded(*at: Any) -> Any:
            batch, channel, places = self._parts(at)
            inside = [te.all(p >= pad, p < s + pad) for p, s in zip(places, sides, strict=True)]
            value = self.image(*self._arrange(batch, channel, [p - pad for p in places]))
            outside = tirx.const(0, spec["dtype"]) if fill is None else fill
            return te.if_then_else(te.all(*inside), value, outside)

        shape = self._arrange(spec["batch"], channels, [side + 2 * pad for side in sides])
        self.padded = te.compute(shape, padded, "pad") if pad else self.image

    def _arrange(self, batch: Any, channel: Any, places: Sequence[Any]) -> tuple[Any, ...]:
        return (batch, *places, channel) if self.channels_last else (batch, channel, *places)

    def _parts(self, at: Sequence[Any]) -> tuple[Any, Any, Sequence[Any]]:
        return at[0], at[self.channel_axis], at[1:-1] if self.channels_last else at[2:]

    def slide(self, name: str, channels: int, reduce: Callable[[Any, Any], Any]) -> te.Tensor:
        """`reduce(channel, pixel)` gives an output, where `pixel(channel)` reads under the taps."""

        def element(*at: Any) -> Any:
            batch, channel, places = self._parts(at)
            under = [
                place * self.spec["stride"] + tap * self.spec["dilation"]
                for place, tap in zip(places, self.taps, strict=True)
            ]
            return reduce(channel, lambda c: self.padded(*self._arrange(batch, c, under)))

        shape = self._arrange(self.spec["batch"], channels, self.out_sides)
        return te.compute(shape, element, name)

    def filter_order(self, out: Any, within: Any, taps: Sequence[Any]) -> tuple[Any, ...]:
        return (*taps, within, out) if self.channels_last else (out, within, *taps)


def _convolution(spec: Spec, sides: Sequence[int]) -> Tensors:
    window = _Window(spec, spec["in"], sides)
    group_in, group_out = spec["in"] // spec["groups"], spec["out"] // spec["groups"]
    kernel = [spec["kernel"]] * len(sides)
    weight = _weight(spec, *window.filter_order(spec["out"], group_in, kernel))
    within = te.reduce_axis((0, group_in), "rc")

    def reduce(channel: Any, pixel: Any) -> Any:
        source = within if spec["groups"] == 1 else channel // group_out * group_in + within
        tap = weight(*window.filter_order(channel, within, window.taps))
        axes = [*window.taps, within] if window.channels_last else [within, *window.taps]
        return _dot(spec, pixel(source), tap, axes)

    out = window.slide("conv", spec["out"], reduce)
    return _with_epilogue(spec, [window.image, weight], out, window.channel_axis)


def _depthwise(spec: Spec) -> Tensors:
    window = _Window(spec, spec["channels"], [spec["side"]] * 2)
    weight = _weight(spec, *window.filter_order(spec["channels"], 1, [spec["kernel"]] * 2))

    def reduce(channel: Any, pixel: Any) -> Any:
        tap = weight(*window.filter_order(channel, 0, window.taps))
        return _dot(spec, pixel(channel), tap, window.taps)

    out = window.slide("depthwise", spec["channels"], reduce)
    return _with_epilogue(spec, [window.image, weight], out, window.channel_axis)


def _pool2d(spec: Spec) -> Tensors:
    is_max = spec["kind"] == "max"
    fill = tirx.min_value(spec["dtype"]) if is_max else None
    window = _Window(spec, spec["channels"], [spec["side"]] * 2, fill)
    combine = te.max if is_max else te.sum
    total = window.slide("pool", spec["channels"], lambda c, x: combine(x(c), axis=window.taps))
    if is_max:
        return [window.image, total]
    share = tirx.const(1 / spec["kernel"] ** 2, spec["dtype"])
    return [window.image, te.compute(total.shape, lambda *at: total[at] * share, "mean")]


def _conv2d_transpose(spec: Spec) -> Tensors:
    side, kernel, stride = spec["side"], spec["kernel"], spec["stride"]
    x = _input(spec, "x", spec["batch"], spec["in"], side, side)
    weight = _weight(spec, spec["in"], spec["out"], kernel, kernel)
    spread = (side - 1) * stride + 1
    edge = kernel - 1 - (kernel - 1) // 2

    def dilated(b: Any, c: Any, *places: Any) -> Any:
        at = [place - edge for place in places]
        hits = [te.all(p >= 0, p < spread, p % stride == 0) for p in at]
        value = x(b, c, *(p // stride for p in at))
        return te.if_then_else(te.all(*hits), value, tirx.const(0, spec["dtype"]))

    padded_side = spread + 2 * edge
    padded = te.compute((spec["batch"], spec["in"], padded_side, padded_side), dilated, "dilate")
    c, ry, rx = (
        te.reduce_axis((0, n), f"r{i}") for i, n in enumerate((spec["in"], kernel, kernel))
    )

    def element(b: Any, f: Any, y: Any, z: Any) -> Any:
        tap = weight[c, f, kernel - 1 - ry, kernel - 1 - rx]
        return _dot(spec, padded[b, c, y + ry, z + rx], tap, [c, ry, rx])

    out_side = padded_side - kernel + 1
    return [x, weight, te.compute((spec["batch"], spec["out"], *[out_side] * 2), element, "conv")]


def _rows(spec: Spec) -> te.Tensor:
    return _input(spec, "x", spec["rows"], spec["width"])


def _over_width(spec: Spec, name: str, combine: Any, value: Callable[[Any, Any], Any]) -> te.Tensor:
    j = te.reduce_axis((0, spec["width"]), "j")
    return te.compute((spec["rows"],), lambda i: combine(value(i, j), axis=j), name)


def _inverse_deviation(spec: Spec, squares: Any) -> Any:
    dtype = spec["dtype"]
    return te.rsqrt(squares / tirx.const(spec["width"], dtype) + tirx.const(_EPSILON, dtype))


def _layernorm(spec: Spec) -> Tensors:
    x = _rows(spec)
    gamma, beta = _input(spec, "gamma", spec["width"]), _input(spec, "beta", spec["width"])
    total = _over_width(spec, "total", te.sum, x)
    width = tirx.const(spec["width"], spec["dtype"])
    mean = te.compute(total.shape, lambda i: total[i] / width, "mean")
    squares = _over_width(
        spec, "squares", te.sum, lambda i, j: (x[i, j] - mean[i]) * (x[i, j] - mean[i])
    )

    def element(i: Any, j: Any) -> Any:
        return (x[i, j] - mean[i]) * _inverse_deviation(spec, squares[i]) * gamma[j] + beta[j]

    return [x, gamma, beta, te.compute(x.shape, element, "normalize")]


def _rmsnorm(spec: Spec) -> Tensors:
    x, gamma = _rows(spec), _input(spec, "gamma", spec["width"])
    squares = _over_width(spec, "squares", te.sum, lambda i, j: x[i, j] * x[i, j])

    def element(i: Any, j: Any) -> Any:
        return x[i, j] * _inverse_deviation(spec, squares[i]) * gamma[j]

    return [x, gamma, te.compute(x.shape, element, "normalize")]


def _softmax(spec: Spec) -> Tensors:
    x = _rows(spec)
    peak = _over_width(spec, "peak", te.max, x)
    exp = te.compute(x.shape, lambda i, j: te.exp(x[i, j] - peak[i]), "exp")
    total = _over_width(spec, "total", te.sum, exp)
    return [x, te.compute(x.shape, lambda i, j: exp[i, j] / total[i], "normalize")]


def _reduce(spec: Spec) -> Tensors:
    x = _rows(spec)
    combine = te.max if spec["kind"] == "max" else te.sum
    if spec["over"] == "width":
        return [x, _over_width(spec, "reduce", combine, x)]
    i = te.reduce_axis((0, spec["rows"]), "i")
    return [x, te.compute((spec["width"],), lambda j: combine(x[i, j], axis=i), "reduce")]


def _transpose(spec: Spec) -> Tensors:
    x = _rows(spec)
    return [x, te.compute((spec["width"], spec["rows"]), lambda j, i: x[i, j], "transpose")]


_DEFINITIONS: dict[str, Callable[[Spec], Tensors]] = {
    "vecadd": _vecadd,
    "gemm": lambda spec: _matmul(spec, [], spec["m"], spec["n"], spec["k"]),
    "gemv": _gemv,
    "bmm": lambda spec: _matmul(spec, [spec["batch"]], spec["size"], spec["size"], spec["size"]),
    "conv1d": lambda spec: _convolution(spec, [spec["length"]]),
    "conv2d": lambda spec: _convolution(spec, [spec["side"]] * 2),
    "conv3d": lambda spec: _convolution(spec, [spec["side"]] * 3),
    "conv2d_transpose": _conv2d_transpose,
    "depthwise": _depthwise,
    "pool2d": _pool2d,
    "layernorm": _layernorm,
    "rmsnorm": _rmsnorm,
    "softmax": _softmax,
    "attention": attention,
    "bottleneck": bottleneck,
    "reduce": _reduce,
    "transpose": _transpose,
}


def define(spec: Spec) -> tirx.PrimFunc:
    return te.create_prim_func(_DEFINITIONS[spec.operator](spec))
