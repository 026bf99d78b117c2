"""Small quantized models, and their exact results."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx_runs import run_library

from loopcast.checking.source import load_source
from loopcast.graph.link import Linker
from loopcast.graph.prepare import prepare
from loopcast.graph.tasks import extract_kernels
from onnx_models import Graph, noise
from support import CPU


def drawn(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    generator = np.random.default_rng([seed, *shape])
    return generator.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def bell(*shape, seed=0, largest=127):
    """As trained weights are: few come near the largest."""
    values = np.random.default_rng([seed, *shape]).standard_normal(shape)
    return np.rint(values * largest / abs(values).max()).astype("int8")


def convolution(x, weights, strides=(1, 1), pads=(0,) * 4, dilations=(1, 1), group=1):
    """Of centred integers, in int64."""
    x = np.pad(x.astype("int64"), [(0, 0), (0, 0), pads[::2], pads[1::2]])
    span = [(n - 1) * step + 1 for n, step in zip(weights.shape[2:], dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, span, (2, 3))
    windows = windows[:, :, :: strides[0], :: strides[1], :: dilations[0], :: dilations[1]]
    parts = zip(np.split(windows, group, 1), np.split(weights.astype("int64"), group), strict=True)
    return np.concatenate([np.einsum("nchwrs,kcrs->nkhw", *each) for each in parts], 1)


def compiled(model, feed, folder, target=CPU):
    """Its kernels as they are defined for the target, and what they give here with no schedule."""
    folder = Path(tempfile.mkdtemp(dir=folder))
    onnx.save(model, path := folder / "model.onnx")
    prepared = prepare(load_source(path, inputs=feed).import_module(), target)
    Linker(prepared, CPU, folder).link({}, library := folder / "module.so")
    kernels = [each.workload for each in extract_kernels(prepared, False) if not each.obstacle]
    return kernels, run_library(library, feed)


def residual_network(path):
    """In float32, with a stem, a depthwise layer, a residual and a classifier."""
    g = Graph(17)

    def layer(x, inputs, outputs, size, **options):
        weight = noise(outputs, inputs, size, size) * (3 / inputs / size**2) ** 0.5
        return g.Conv(x, weight, noise(outputs) / 4, pads=[size // 2] * 4, **options)

    x = g.Relu(layer(g.input(noise(1, 3, 24, 24)), 3, 16, 3, strides=[2, 2]))
    y = layer(g.Relu(layer(x, 1, 16, 3, group=16)), 16, 16, 1)
    x = g.MaxPool(g.Add(x, y), kernel_shape=[2, 2], strides=[2, 2])
    model, feed = g.done(g.Gemm(g.Flatten(x), noise(40, 576) / 16, noise(40), transB=1))
    onnx.save(model, path)
    return feed


def statically_quantized(folder, form, activations, weights, per_channel):
    """`residual_network`, by onnxruntime's tool."""
    from onnxruntime import quantization as q

    class Calibration:
        get_next = [None, residual_network(folder / "float.onnx")].pop

    q.quantize_static(
        folder / "float.onnx",
        path := folder / "quantized.onnx",
        Calibration(),
        q.QuantFormat[form],
        per_channel=per_channel,
        activation_type=q.QuantType[activations],
        weight_type=q.QuantType[weights],
    )
    return path
