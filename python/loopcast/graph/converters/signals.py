"""Fourier transforms, as products with their matrices."""

import numpy as np

from loopcast.graph.converters.indexing import take
from loopcast.graph.converters.node import Node, converts, in_float32
from loopcast.graph.converters.products import matmul
from loopcast.graph.converters.values import Value, constant, require

# The matrix of a longer transform takes more than 256 MB.
_LONGEST = 4096


def _transform(x: Value, length: int, is_inverse: bool, is_onesided: bool) -> Value:
    """`x` is [..., samples, 1 or 2]. Missing samples are zeros."""
    require(0 < length <= _LONGEST, f"only lengths from 1 to {_LONGEST} are supported")
    require(x.shape[-1] in (1, 2), "its last axis must hold a real or a complex number")
    half = length // 2 + 1
    gives_real = is_inverse and is_onesided
    x = x.slice(x.rank - 2, 0, min(x.shape[-2], half if gives_real else length))
    inputs, outputs = (
        np.arange(x.shape[-2]),
        np.arange(half if is_onesided and not is_inverse else length),
    )
    turns = np.outer(inputs, outputs) % length / length
    waves = np.exp(2j * np.pi * turns) / length if is_inverse else np.exp(-2j * np.pi * turns)
    if gives_real:  # Each frequency also stands for its mirror image, if it has one.
        waves *= np.where(2 * inputs % length, 2, 1)[:, None]
    waves = np.stack([waves, waves * 1j][: x.shape[-1]], 1)
    matrix = np.stack([waves.real] if gives_real else [waves.real, waves.imag], -1)
    rows = x.reshape(-1, x.shape[-2] * x.shape[-1])
    product = matmul(rows, constant(matrix.reshape(rows.shape[1], -1), x.dtype))
    return product.reshape(*x.shape[:-2], *matrix.shape[2:])


@converts("DFT")
@in_float32
def _dft(node: Node, x: Value, length: Value | None = None, along: Value | None = None) -> Value:
    axis = x.axis(*node.numbers("axis", along) or [-2])
    require(axis < x.rank - 1, "its last axis holds no samples")
    order = [*(each for each in range(x.rank - 1) if each != axis), axis, x.rank - 1]
    is_inverse, is_onesided = bool(node["inverse"]), bool(node["onesided"])
    usual = 2 * (x.shape[axis] - 1) if is_inverse and is_onesided else x.shape[axis]
    (count,) = node.numbers("dft_length", length) or [usual]
    result = _transform(x.transpose(*order), count, is_inverse, is_onesided)
    return result.transpose(*np.argsort(order).tolist())


@converts("STFT")
@in_float32
def _stft(
    node: Node, x: Value, step: Value, window: Value | None = None, length: Value | None = None
) -> Value:
    x = x.reshape(*x.shape[:2], -1)
    (count,) = node.numbers("frame_length", length) or (window.shape if window else x.shape[1:2])
    (hop,) = node.numbers("frame_step", step)
    require(hop > 0 and count <= x.shape[1], "its frames do not fit its signal")
    places = np.arange(0, x.shape[1] - count + 1, hop)[:, None] + np.arange(count)
    frames = take(x, constant(places, "int64"), 1)
    frames = frames * window.reshape(-1, 1) if window else frames
    return _transform(frames, count, False, bool(node["onesided"]))
