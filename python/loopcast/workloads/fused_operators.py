"""The built-in operators that have several sums, as a model's fused kernels do."""

import math
from typing import Any

import tvm
from tvm import te, tirx, topi

from loopcast.workloads.spec import Spec


def softmax_of(x: te.Tensor, axis: int) -> te.Tensor:
    """With one division for each row, and not for each element."""
    shifted = topi.exp(topi.subtract(x, topi.max(x, axis, keepdims=True)))
    share = topi.divide(tvm.tirx.const(1, x.dtype), topi.sum(shifted, axis, keepdims=True))
    return topi.multiply(shifted, share)


def attention(spec: Spec) -> list[te.Tensor]:
    heads, rows, keys, width = (spec[each] for each in ("heads", "queries", "keys", "width"))
    query, key, value = (
        te.placeholder((heads, length, width), spec["dtype"], name)
        for name, length in (("query", rows), ("key", keys), ("value", keys))
    )
    d, j = te.reduce_axis((0, width), "d"), te.reduce_axis((0, keys), "j")
    scores = te.compute(
        (heads, rows, keys), lambda h, i, k: te.sum(query[h, i, d] * key[h, k, d], d), "scores"
    )
    shares = softmax_of(topi.multiply(scores, tirx.const(1 / math.sqrt(width), spec["dtype"])), -1)
    out = te.compute(
        query.shape, lambda h, i, e: te.sum(shares[h, i, j] * value[h, j, e], j), "attended"
    )
    return [query, key, value, out]


def bottleneck(spec: Spec) -> list[te.Tensor]:
    """MobileNet's: a pointwise convolution, a depthwise one and a pointwise one, channels last."""
    side, taps, stride, channels = (spec[e] for e in ("side", "kernel", "stride", "channels"))
    arguments = [te.placeholder((spec["batch"], side, side, spec["in"]), spec["dtype"], "x")]

    def weight(name: str, *shape: int) -> te.Tensor:
        arguments.append(te.placeholder(shape, spec["dtype"], name))
        return arguments[-1]

    def pointwise(x: te.Tensor, outputs: int, name: str) -> te.Tensor:
        matrix, c = weight(f"{name}_weight", x.shape[3], outputs), te.reduce_axis((0, x.shape[3]))
        shape = [*[*x.shape][:3], outputs]
        return te.compute(shape, lambda n, y, z, k: te.sum(x[n, y, z, c] * matrix[c, k], c), name)

    pads = [0, taps // 2, taps // 2, 0]
    padded = topi.nn.pad(topi.nn.relu(pointwise(arguments[0], channels, "expanded")), pads)
    window = weight("filter_weight", taps, taps, channels)
    r, s = (te.reduce_axis((0, taps), name) for name in "rs")

    def filtered(n: Any, y: Any, z: Any, c: Any) -> Any:
        return te.sum(padded[n, y * stride + r, z * stride + s, c] * window[r, s, c], [r, s])

    sides = [(side + taps // 2 * 2 - taps) // stride + 1] * 2
    middle = te.compute([spec["batch"], *sides, channels], filtered, "filtered")
    out = pointwise(topi.nn.relu(middle), spec["out"], "projected")
    return [*arguments, out]
