"""The fused layer that `nn.TransformerEncoderLayer` calls for inference, in plain operators."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_KEY_PADDING = 1  # The kind of mask that has a row for each sequence.


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    joint, outer, (is_gelu, is_norm_first, epsilon) = rest[:2], rest[2:4], rest[4:7]
    norms, expansion, contraction = (rest[7:9], rest[9:11]), rest[11:13], rest[13:15]
    mask, mask_kind = (*rest[15:], None, None)[:2]

    def attend(x: Tensor) -> Tensor:
        parts = functional.linear(x, *joint).chunk(3, -1)
        query, key, value = (each.unflatten(-1, (heads, -1)).transpose(1, 2) for each in parts)
        scores = query @ key.transpose(2, 3) / math.sqrt(width // heads)
        if mask is not None:
            hidden = (mask[:, None, None] if mask_kind == _KEY_PADDING else mask) != 0
            scores = scores + torch.where(hidden, -math.inf, 0).to(scores.dtype)
        return functional.linear((scores.softmax(-1) @ value).transpose(1, 2).flatten(2), *outer)

    def feed_forward(x: Tensor) -> Tensor:
        x = functional.linear(x, *expansion)
        return functional.linear(functional.gelu(x) if is_gelu else x.relu(), *contraction)

    for step, (scale, shift) in zip((attend, feed_forward), norms, strict=True):
        norm = (width,), scale, shift, epsilon
        if is_norm_first:
            x = x + step(functional.layer_norm(x, *norm))
        else:
            x = functional.layer_norm(x + step(x), *norm)
    return x


def unfuse(program: torch.export.ExportedProgram) -> None:
    """The exporter has no translation for it."""
    fused = torch.ops.aten._transformer_encoder_layer_fwd.default
    for node in program.graph.find_nodes(op="call_function", target=fused):
        node.target = _encoder_layer
    program.graph_module.recompile()
