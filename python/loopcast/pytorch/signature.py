"""What the arguments of one of Dynamo's graphs are: weights, inputs, sizes and other numbers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from loopcast.base.errors import InputError

_LIBRARIES = ("aten", "prims", "higher_order")
# A size with no upper limit gets a range that reaches at least this far.
_LEAST_TOP = 8


class Symbol(NamedTuple):
    """A size that may change: where a call shows it, and the limits that Dynamo guards."""

    place: int
    axis: int
    low: int
    high: int | None

    def range_for(self, size: int) -> tuple[int, int]:
        """Up to the power of two that is at least twice the size, if nothing else limits it."""
        return self.low, self.high or max(1 << (2 * size - 1).bit_length(), _LEAST_TOP)


def _name_of(size: Any) -> str | None:
    return (
        str(size.node.expr) if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol else None
    )


def _symbol(size: Any, place: int, axis: int) -> Symbol:
    limits = size.node.shape_env.bound_sympy(size.node.expr)
    # Larger limits come from the width of an index, and not from the model.
    high = int(limits.upper) if limits.upper <= 1 << 16 else None
    return Symbol(place, axis, max(int(limits.lower), 1), high)


def _is_weight(node: torch.fx.Node, value: torch.Tensor) -> bool:
    """Dynamo marks a module's parameters and buffers as static."""
    is_static = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    is_fixed = all(isinstance(size, int) for size in (*value.shape, *value.stride()))
    return is_fixed and bool(is_static or isinstance(value, torch.nn.Parameter))


def _require_plain_tensor(value: torch.Tensor) -> None:
    if value.device.type != "cpu":
        raise InputError(f"It has a tensor on {value.device}, and only the CPU is supported.")
    if value.layout != torch.strided or value.is_nested or value.is_quantized or value.is_complex():
        raise InputError("It has a sparse, nested, quantized or complex tensor.")


def _require_plain_node(node: torch.fx.Node) -> None:
    if isinstance(value := node.meta.get("example_value"), torch.Tensor):
        _require_plain_tensor(value)
    if node.op == "call_module" or (node.op == "get_attr" and isinstance(value, torch.Tensor)):
        raise InputError(
            f"It holds '{node.target}' itself, where a change could not be seen. Dynamo does that "
            "while Inductor's freezing is on."
        )
    name = getattr(node.target, "_qualified_op_name", None) or getattr(node.target, "_name", None)
    if isinstance(name, str) and "::" in name and name.partition("::")[0] not in _LIBRARIES:
        raise InputError(f"It calls the custom operator {name}.")
    if "_assert_async" in str(node.target):
        raise InputError("It asserts something of a tensor's values, which a library would skip.")


class Signature:
    """Arguments are known by their places. Raises InputError for a graph that no call can suit."""

    def __init__(self, graph: torch.fx.GraphModule) -> None:
        self.weights: list[int] = []
        self.inputs: list[int] = []
        self.symbols: dict[str, Symbol] = {}
        # The symbol of each input's axes, and the arguments that only repeat a symbol's value.
        self.axes: dict[int, dict[int, str]] = {}
        self.sizes: dict[int, str] = {}
        # Any other number is compiled in. Dynamo passes a float as a tensor.
        self.numbers: list[int] = []
        for node in graph.graph.nodes:
            _require_plain_node(node)
        nodes = graph.graph.find_nodes(op="placeholder")
        values = [node.meta["example_value"] for node in nodes]
        others = []
        for place, (node, value) in enumerate(zip(nodes, values, strict=True)):
            is_number = getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False)
            is_number = is_number and all(user.target == "item" for user in node.users)
            if is_number or isinstance(value, torch.SymInt | int | float):
                others.append(place)
            elif not isinstance(value, torch.Tensor):
                raise InputError(f"It takes a {type(value).__name__}, which is no tensor.")
            elif _is_weight(node, value):
                self.weights.append(place)
            else:
                self._add_input(place, value)
        for place in others:
            if (name := _name_of(values[place])) and name in self.symbols:
                self.sizes[place] = name
            elif nodes[place].users:
                self.numbers.append(place)

    def _add_input(self, place: int, value: torch.Tensor) -> None:
        self.inputs.append(place)
        self.axes[place] = {}
        for axis, size in enumerate(value.shape):
            if name := _name_of(size):
                self.axes[place][axis] = name
                self.symbols.setdefault(name, _symbol(size, place, axis))

    def numbers_in(self, arguments: Sequence[Any]) -> list[str]:
        """As text, so that a NaN equals itself and 0.0 differs from -0.0."""
        values = (arguments[place] for place in self.numbers)
        return [repr(each.item() if isinstance(each, torch.Tensor) else each) for each in values]

    def sizes_in(self, arguments: Sequence[Any]) -> dict[str, int]:
        return {name: arguments[each.place].shape[each.axis] for name, each in self.symbols.items()}
