"""The fused operators that onnxruntime's optimizer puts into BERT and its kin."""

from typing import Any

import numpy as np

from loopcast.graph.converters.guards import positions
from loopcast.graph.converters.indexing import take
from loopcast.graph.converters.node import Node, converts, optionals
from loopcast.graph.converters.normalization import layer_norm
from loopcast.graph.converters.products import matmul
from loopcast.graph.converters.values import Value, counted, emit, filled, require, where


@converts("com.microsoft.SkipLayerNormalization")
def _skip_norm(
    node: Node, x: Value, skip: Value, scale: Value, shift: Any = None, bias: Any = None
) -> Any:
    total = x + skip + bias if bias else x + skip
    return (
        layer_norm(total, scale, shift, x.rank - 1, node.get("epsilon", 1e-12)),
        None,
        None,
        total,
    )


@converts("com.microsoft.EmbedLayerNormalization")
def _embed_norm(node: Node, tokens: Value, segments: Value | None, *operands: Any) -> Any:
    by_token, by_place, by_segment, scale, shift, mask, places, *_ = *operands, None, None

    def embedded(table: Value, ids: Value) -> Value:
        return take(table, positions(node, ids, table.shape[:1]), 0)

    places = places or counted(0, tokens.shape[1])
    total = embedded(by_token, tokens) + embedded(by_place, places)
    total = total + embedded(by_segment, segments) if segments else total
    lengths = emit("sum", mask, 1) if mask else filled(tokens.shape[:1], 0, "int32")
    return layer_norm(total, scale, shift, 2, node.get("epsilon", 1e-12)), lengths, total


@converts("com.microsoft.Attention")
def _attention(node: Node, x: Value, weight: Value, *optional: Any) -> Value:
    bias, *rest = optionals(optional, 4)
    return attend(node, matmul(x, weight) + bias if bias else matmul(x, weight), *rest)


def attend(node: Node, mixed: Value, mask: Any, past: Any, added: Any = None) -> Value:
    """`mixed` has the queries, the keys and the values side by side."""
    require(not past and not node.get("do_rotary"), "a past or a rotation is not supported")
    (batch, length, _), heads = mixed.shape, node["num_heads"]
    parts = mixed.split(2, node.get("qkv_hidden_sizes") or [mixed.shape[2] // 3] * 3)
    q, k, v = (each.reshape(batch, length, heads, -1).transpose(0, 2, 1, 3) for each in parts)
    scores = matmul(q, k.transpose(0, 1, 3, 2)) * (node.get("scale") or q.shape[3] ** -0.5)
    scores = scores + added if added else scores
    if mask:
        forms = [batch], [batch, length], [batch, length, length]
        require(mask.shape in forms, f"a mask of the shape {mask.shape} is not supported")
        kept = mask.reshape(batch, 1) > counted(0, length) if mask.rank == 1 else mask > 0
        lowered = scores + node.get("mask_filter_value", -10000.0)
        scores = where(kept.reshape(batch, 1, -1, length), scores, lowered)
    if node.get("unidirectional"):
        scores = where(counted(0, length) <= counted(0, length).reshape(-1, 1), scores, -np.inf)
    mixed = matmul(emit("nn.softmax", scores, -1), v)
    return mixed.transpose(0, 2, 1, 3).reshape(batch, length, -1)
