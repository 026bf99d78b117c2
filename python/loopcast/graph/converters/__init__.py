"""ONNX's operators in Relax, by family. Importing a family puts its converters in `CONVERTERS`.

A converter takes a `Node` and its operands, each a `Value` or None, and gives its results. It
follows the specification for every opset from 7 on, or raises `Refusal`.
"""

from loopcast.graph.converters import (
    control,
    elementwise,
    indexing,
    microsoft,
    movement,
    normalization,
    pooling,
    products,
    qlinear,
    quantized,
    recurrent,
    reductions,
    resize,
    sampling,
    sequences,
    signals,
    stock,
    transposed,
)
from loopcast.graph.converters.node import CONVERTERS

__all__ = [
    "CONVERTERS",
    "control",
    "elementwise",
    "indexing",
    "microsoft",
    "movement",
    "normalization",
    "pooling",
    "products",
    "qlinear",
    "quantized",
    "recurrent",
    "reductions",
    "resize",
    "sampling",
    "sequences",
    "signals",
    "stock",
    "transposed",
]
