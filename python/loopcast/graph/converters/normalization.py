"""Norms. A variance is that of the centred values, as a difference of squares loses digits."""

from typing import Any

from tvm import relax

from loopcast.graph.converters.movement import distinct_axes
from loopcast.graph.converters.node import Node, converts, dtype_of, in_float32
from loopcast.graph.converters.reductions import norm
from loopcast.graph.converters.values import Value, bound, emit, filled, require, where


def _moments(x: Value, axes: list[int]) -> tuple[Value, Value]:
    mean = emit("mean", x, axes, True)
    centred = x - mean
    return mean, emit("mean", centred * centred, axes, True)


def _standardized(x: Value, axes: list[int], epsilon: float) -> Value:
    mean, variance = _moments(x, axes)
    return (x - mean) * (1 / emit("sqrt", variance + epsilon))


def _by_channel(x: Value, scale: Value, shift: Value) -> Value:
    return x * scale.astype(x.dtype).along(1, x.rank) + shift.astype(x.dtype).along(1, x.rank)


def layer_norm(x: Value, scale: Value, shift: Value | None, axis: int, epsilon: float) -> Value:
    axes, sizes = [*range(axis, x.rank)], x.shape[axis:]
    shift = shift or filled(sizes, 0, x.dtype)
    if x.dtype in ("float16", "float32") and max(scale.rank, shift.rank) <= len(sizes):
        return emit(
            "nn.layer_norm", x, scale.broadcast(sizes), shift.broadcast(sizes), axes, epsilon
        )
    wide = _standardized(x.widened(), axes, epsilon) * scale.widened() + shift.widened()
    return wide.astype(x.dtype)


@converts("LayerNormalization")
def _layer_norm(node: Node, x: Value, scale: Value, shift: Value | None = None) -> Any:
    axis = x.axis(node["axis"])
    result = layer_norm(x, scale, shift, axis, node["epsilon"])
    if not any(node.wanted[1:]):
        return result
    mean, variance = _moments(x.widened(), [*range(axis, x.rank)])
    statistics = mean, 1 / emit("sqrt", variance + node["epsilon"])
    return result, *(each.astype(dtype_of(node["stash_type"])) for each in statistics)


@converts("RMSNormalization")
def _rms_norm(node: Node, x: Value, scale: Value) -> Value:
    wide = x.widened()
    squares = emit("mean", wide * wide, [*range(x.axis(node["axis"]), x.rank)], True)
    return (wide * (1 / emit("sqrt", squares + node["epsilon"]))).astype(scale.dtype) * scale


@converts("BatchNormalization")
def _batch_norm(node: Node, x: Value, *parameters: Value) -> Any:
    """Before opset 14, more than one output means training."""
    require(node.get("spatial", 1), "statistics for each position are not supported")
    require(node.opset >= 14 or not any(node.wanted[1:]), "training needs opset 14")
    is_constant = all(each.array is not None and each.dtype == x.dtype for each in parameters)
    if is_constant and x.rank > 1 and not node.get("training_mode"):  # It may fold into weights.
        operands = (each.expr for each in (x, *parameters))
        call = relax.op.nn.batch_norm(*operands, 1, node["epsilon"], training=False)
        return bound(relax.TupleGetItem(call, 0))
    wide = x.widened().reshape(-1, 1) if x.rank == 1 else x.widened()
    scale, shift, *running = (each.astype(wide.dtype).along(1, wide.rank) for each in parameters)
    moments: Any = running
    if node.get("training_mode"):
        moments = _moments(wide, [each for each in range(wide.rank) if each != 1])
    result = (wide - moments[0]) * (scale / emit("sqrt", moments[1] + node["epsilon"])) + shift
    kept = node["momentum"]
    updated = (old * kept + new * (1 - kept) for old, new in zip(running, moments, strict=True))
    statistics = (each.reshape(-1).astype(parameters[2].dtype) for each in updated)
    return result.astype(x.dtype).reshape(*x.shape), *statistics


@converts("InstanceNormalization")
@in_float32
def _instance_norm(node: Node, x: Value, scale: Value, shift: Value) -> Value:
    return _by_channel(_standardized(x, [*range(2, x.rank)], node["epsilon"]), scale, shift)


@converts("GroupNormalization")
@in_float32
def _group_norm(node: Node, x: Value, scale: Value, shift: Value) -> Value:
    """Before opset 21, the scale and the shift are by group."""
    groups = node["num_groups"]
    require(groups > 0 and x.shape[1] % groups == 0, f"its channels make no {groups} groups")
    rows = _standardized(x.reshape(x.shape[0], groups, -1), [2], node["epsilon"])
    if node.opset < 21:
        return _by_channel(rows, scale, shift).reshape(*x.shape)
    return _by_channel(rows.reshape(*x.shape), scale, shift)


@converts("MeanVarianceNormalization")
@in_float32
def _mean_variance_norm(node: Node, x: Value) -> Value:
    mean, variance = _moments(x, distinct_axes(x, node["axes"]) or [*range(x.rank)])
    return (x - mean) / (emit("sqrt", variance) + node.get("epsilon", 1e-9))


@converts("LpNormalization")
@in_float32
def _lp_norm(node: Node, x: Value) -> Value:
    length = norm(x, node.choice("p", (2, 1)), [x.axis(node["axis"])])
    return where(length.equals(0), 0, x / length)


@converts("LRN")
@in_float32
def _local_response_norm(node: Node, x: Value) -> Value:
    size, rows = node["size"], x.reshape(x.shape[0], 1, x.shape[1], -1)
    pads = [(size - 1) // 2, 0, size // 2, 0]
    means = emit("nn.avg_pool2d", rows * rows, [size, 1], padding=pads, count_include_pad=True)
    return x / (means.reshape(*x.shape) * node["alpha"] + node["bias"]) ** node["beta"]
