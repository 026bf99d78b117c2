"""The operators in NumPy."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import erf

from loopcast.workloads.spec import parse_spec


def windows(x, kernel, stride=1, dilation=1, fill=0.0):
    """NC..., then the window's own axes."""
    rank, reach = x.ndim - 2, (kernel - 1) * dilation + 1
    padded = np.pad(x, [(0, 0)] * 2 + [(reach // 2,) * 2] * rank, constant_values=fill)
    view = sliding_window_view(padded, (reach,) * rank, axis=tuple(range(2, x.ndim)))
    return view[(..., *[slice(None, None, stride)] * rank, *[slice(None, None, dilation)] * rank)]


def gelu(x):
    return x / 2 * (1 + erf(x / 2**0.5))


def transposed_convolution(x, w):
    """With a 3x3 kernel and a stride of 2."""
    side = x.shape[-1]
    out = np.zeros((1, w.shape[1], 2 * side + 1, 2 * side + 1))
    for y, z in np.ndindex(side, side):
        patch = np.einsum("c,cfij->fij", x[0, :, y, z], w)
        out[0, :, 2 * y : 2 * y + 3, 2 * z : 2 * z + 3] += patch
    return out[:, :, 1:-1, 1:-1]


def convolution(spec, x, w):
    is_last = spec["layout"] == "nhwc"
    x, w = (np.moveaxis(x, -1, 1), np.moveaxis(w, (-1, -2), (0, 1))) if is_last else (x, w)
    rank, groups = x.ndim - 2, x.shape[1] // w.shape[1]
    view = windows(x, spec["kernel"], spec["stride"], spec["dilation"])
    places, taps = "zyx"[:rank], "ijk"[:rank]
    out = np.einsum(
        f"ngc{places}{taps},gfc{taps}->ngf{places}",
        view.reshape(len(x), groups, -1, *view.shape[2:]),
        w.reshape(groups, -1, *w.shape[1:]),
    )
    out = out.reshape(len(x), -1, *out.shape[3:])
    return np.moveaxis(out, 1, -1) if is_last else out


def contraction(name, *inputs):
    """Any built-in operator that is one, in float64."""
    spec, (x, w, *bias) = parse_spec(name), (each.astype("float64") for each in inputs)
    layout, epilogue = spec.values.get("layout", "nn"), spec.values.get("epilogue", "")
    if spec.operator in ("gemm", "bmm", "gemv"):
        x, w = (
            a.swapaxes(-1, -2) if turn == "t" else a for a, turn in zip((x, w), layout, strict=True)
        )
        out = x @ w
    elif spec.operator == "conv2d_transpose":
        out = transposed_convolution(x, w)
    else:
        out = convolution(spec, x, w)
    for each in bias:
        out = out + each.reshape(-1, *[1] * (out.ndim - 2) * (layout == "nchw"))
    return np.maximum(out, 0) if "relu" in epilogue else gelu(out) if "gelu" in epilogue else out
