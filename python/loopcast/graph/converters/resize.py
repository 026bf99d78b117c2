"""Resize, as a weighted sum along one axis after another, with weights that are known ahead."""

import dataclasses
import math
from typing import Any

import numpy as np

from loopcast.graph.converters.indexing import take
from loopcast.graph.converters.movement import distinct_axes
from loopcast.graph.converters.node import Node, converts, optionals
from loopcast.graph.converters.values import Value, constant, emit, filled, require, where
from loopcast.workloads.sizes import Size

_TRANSFORMS = """
half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric tf_half_pixel_for_nn
tf_crop_and_resize
"""
# Positions that differ by less count as the same.
_ROUNDING_ERROR = 1e-6
_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda at: np.ceil(at.astype("float64") - 0.5 - _ROUNDING_ERROR),
    "round_prefer_ceil": lambda at: np.floor(at.astype("float64") + 0.5 + _ROUNDING_ERROR),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclasses.dataclass
class _Axis:
    number: int
    old: int
    new: int
    scale: float
    region: tuple[float, float] = (0.0, 1.0)

    def sources(self, transform: str, dtype: str = "float64") -> np.ndarray:
        """Where in the input each output is."""
        at, last = np.arange(self.new, dtype=dtype), self.old - 1
        if transform in ("align_corners", "tf_crop_and_resize"):
            start, end = self.region if transform == "tf_crop_and_resize" else (0, 1)
            if self.new == 1:
                return at + (transform != "align_corners") * (start + end) * last / 2
            return start * last + at * (end - start) * last / (self.new - 1)
        if transform in ("asymmetric", "tf_half_pixel_for_nn"):
            return (at + 0.5 * (transform != "asymmetric")) / self.scale
        if transform == "pytorch_half_pixel" and self.new == 1:
            return at
        spare = self.old - self.new / self.scale if transform == "half_pixel_symmetric" else 0
        return spare / 2 + (at + 0.5) / self.scale - 0.5


def cubic(distance: Any, a: float) -> tuple[Any, Any]:
    """The weight of a sample that is up to 1 away, and of one that is from 1 to 2 away."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return near, ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a


def _axes(node: Node, x: Value, roi: Any, scales: Any, sizes: Any) -> list[_Axis]:
    """A size in a range must stay as it is, and its axis is left out."""
    is_cropped = node.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    numbers = distinct_axes(x, node.get("axes") or [*range(x.rank)])
    old = [x.shape[each] for each in numbers]
    factors = node.numbers("scales", scales)
    new = node.numbers("sizes", sizes)
    require(bool(factors) != bool(new), "it needs either scales or sizes")
    require(len(factors or new) == len(old), "it needs a scale or a size for each axis")
    policy = node.choice("keep_aspect_ratio_policy", ("stretch", "not_larger", "not_smaller"))
    for place in reversed(range(len(old))):
        is_kept = factors[place] == 1 if factors else new[place] == old[place]
        if isinstance(old[place], Size) and is_kept and policy == "stretch" and not is_cropped:
            del numbers[place], old[place], (factors or new)[place]
    if not old:
        return []
    old, new = [*map(int, old)], [*map(int, new)]
    require(min(factors or new) > 0 and min(old) > 0, "a scale or a size is not positive")
    if factors:  # In float32, where 0.7 of 10 is 7.
        new = [int(np.float32(n) * np.float32(f)) for n, f in zip(old, factors, strict=True)]
    else:
        factors = [m / n for m, n in zip(new, old, strict=True)]
        if policy != "stretch":
            factors = [(min if policy == "not_larger" else max)(factors)] * len(old)
            new = [math.floor(n * factors[0] + 0.5) for n in old]
    axes = [*map(_Axis, numbers, old, new, factors)]
    if is_cropped:
        ends = node.numbers("roi", roi)
        require(len(ends) == 2 * len(axes), "it needs a start and an end for each axis")
        for axis, start, end in zip(axes, ends, ends[len(axes) :], strict=False):
            axis.region = start, end
    return axes


def _nearest(node: Node, axis: _Axis, at: np.ndarray) -> np.ndarray:
    rounding = node.choice("nearest_mode", [*_ROUNDINGS])
    if node.opset < 11:  # It names no rounding. This is onnxruntime's.
        rounding = "ceil" if axis.scale < 1 else "floor"
    return np.clip(_ROUNDINGS[rounding](at), 0, axis.old - 1)


def _interpolated(node: Node, x: Value, axis: _Axis, at: np.ndarray) -> Value:
    squeeze = min(axis.scale, 1) if node.get("antialias") else 1
    reach = math.ceil((2 if node["mode"] == "cubic" else 1) / squeeze)
    taps = np.floor(at)[:, None] + np.arange(1 - reach, reach + 1)
    distances = abs(taps - at[:, None]) * squeeze
    weights = np.maximum(1 - distances, 0)
    if node["mode"] == "cubic":
        weights = np.select(
            [distances <= 1, distances < 2], cubic(distances, node["cubic_coeff_a"])
        )
    if node.get("exclude_outside"):
        weights *= (taps >= 0) & (taps < axis.old)
    totals = weights.sum(1, keepdims=True)
    weights /= np.where(totals, totals, 1)
    samples = take(x, constant(np.clip(taps, 0, axis.old - 1).T, "int64"), axis.number)
    weights = weights.T.reshape(*weights.T.shape, *[1] * (x.rank - axis.number - 1))
    return emit("sum", samples * weights, axis.number)


def _stock_options(node: Node, axes: list[_Axis], sources: list[np.ndarray]) -> Any:
    """For TVM's own operator, through which a layout passes; or None if it would differ."""
    pairs = [*zip(axes, sources, strict=True)]
    if node["mode"] == "nearest":
        repeats = (
            a.new % a.old == 0
            and (_nearest(node, a, at) == np.arange(a.new) * a.old // a.new).all()
            for a, at in pairs
        )
        return ("nearest_neighbor", "asymmetric", "floor") if all(repeats) else None
    if node["mode"] != "linear" or node.get("antialias") or min(a.new for a in axes) == 1:
        return None
    for transform in ("half_pixel", "align_corners", "asymmetric"):
        own = (
            dataclasses.replace(a, scale=a.new / a.old).sources(transform) - at for a, at in pairs
        )
        if all(abs(each).max() < _ROUNDING_ERROR for each in own):
            return "linear", transform
    return None


@converts("Resize", "Upsample")
def _resize(node: Node, x: Value, *operands: Value | None) -> Value:
    is_old = node.operator == "Upsample" or node.opset < 11
    roi, scales, sizes = optionals((None,) * is_old + operands, 3)
    mode, dtype = node.choice("mode", ("nearest", "linear", "cubic")), x.dtype
    require(mode == "nearest" or x.is_float, "interpolating integers is not supported")
    transform = (
        "asymmetric"
        if is_old
        else node.choice("coordinate_transformation_mode", _TRANSFORMS.split())
    )
    # An axis that keeps its scale keeps its elements, whatever the transform.
    axes = [a for a in _axes(node, x, roi, scales, sizes) if (a.scale, a.region) != (1, (0, 1))]
    if any(each.new == 0 for each in axes):
        new = {each.number: each.new for each in axes}
        return filled([new.get(*each) for each in enumerate(x.shape)], 0, dtype)
    # Which element is nearest can turn on a last bit. Scales are float32, and so is onnxruntime.
    sources = [a.sources(transform, "float32" if mode == "nearest" else "float64") for a in axes]
    x = x if mode == "nearest" else x.widened()
    is_image = x.rank == 4 and x.dtype == "float32" and sorted(a.number for a in axes) == [2, 3]
    if is_image and (options := _stock_options(node, axes, sources)):
        size = [a.new for a in sorted(axes, key=lambda a: a.number)]
        return emit("image.resize2d", x, size, None, "NCHW", *options).astype(dtype)
    for axis, at in zip(axes, sources, strict=True):
        if mode == "nearest":
            x = take(x, constant(_nearest(node, axis, at), "int64"), axis.number)
        else:
            x = _interpolated(node, x, axis, at)
    for axis, at in zip(axes, sources, strict=True) if transform == "tf_crop_and_resize" else ():
        if (outside := (at < -_ROUNDING_ERROR) | (at > axis.old - 1 + _ROUNDING_ERROR)).any():
            x = where(Value(outside).along(axis.number, x.rank), node["extrapolation_value"], x)
    return x.astype(dtype)
