"""The geometry of a sliding window, as convolutions and pooling share it."""

import dataclasses

import numpy as np

from loopcast.graph.converters.node import Node
from loopcast.graph.converters.values import require

AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


@dataclasses.dataclass
class Window:
    """Each field has a number for each spatial axis."""

    sizes: np.ndarray
    kernel: np.ndarray
    strides: np.ndarray
    dilations: np.ndarray
    before: np.ndarray
    after: np.ndarray

    @property
    def span(self) -> np.ndarray:
        return (self.kernel - 1) * self.dilations + 1

    @property
    def room(self) -> np.ndarray:
        """How far it can slide."""
        return self.sizes + self.before + self.after - self.span

    @property
    def pads(self) -> list[int]:
        return [*self.before.tolist(), *self.after.tolist()]

    def share_out(self, total: np.ndarray, is_upper: bool) -> None:
        self.before = total // 2 if is_upper else total - total // 2
        self.after = total - self.before


def stated_window(node: Node, sizes: list[int], kernel: list[int]) -> Window:
    """With the pads that the node states, whatever its auto_pad."""
    rank, sizes = len(sizes), [*map(int, sizes)]
    strides, dilations = (node.get(name) or [1] * rank for name in ("strides", "dilations"))
    pads = (node.choice("auto_pad", AUTO_PADS) == "NOTSET" and node.get("pads")) or [0] * 2 * rank
    lengths = {len(kernel), len(strides), len(dilations), len(pads) / 2}
    require(rank and lengths == {rank}, f"its attributes do not fit {rank} spatial axes")
    is_positive = min(*kernel, *strides, *dilations) > 0 and min(pads) >= 0
    require(is_positive, "a size, stride or dilation is not positive, or a pad is negative")
    return Window(*map(np.array, (sizes, kernel, strides, dilations, pads[:rank], pads[rank:])))


def sliding_window(node: Node, sizes: list[int], kernel: list[int]) -> Window:
    require(1 <= len(sizes) <= 3, "only 1 to 3 spatial axes are supported")
    window = stated_window(node, sizes, kernel)
    if (mode := node.get("auto_pad", "")).startswith("SAME"):
        last = (window.sizes - 1) // window.strides * window.strides
        window.share_out(np.maximum(last + window.span - window.sizes, 0), mode == "SAME_UPPER")
    return window
