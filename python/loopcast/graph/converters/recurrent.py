"""RNN, GRU and LSTM. The inputs of all steps are projected at once, and the rest is a loop."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

from loopcast.graph.converters.functions import repeat
from loopcast.graph.converters.guards import within
from loopcast.graph.converters.indexing import reversed_within
from loopcast.graph.converters.node import Node, converts, in_float32, optionals
from loopcast.graph.converters.products import matmul
from loopcast.graph.converters.values import Value, concat, emit, filled, require, where

Activation = Callable[[Value], Value]
# Of a tensor and a matrix of weights. It is also told their direction, and if they are recurrent.
Product = Callable[[Value, Value, int, bool], Value]

# By name: the function, and the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "relu": (lambda x: x.at_least(0), ()),
    "tanh": (lambda x: emit("tanh", x), ()),
    "sigmoid": (lambda x: emit("sigmoid", x), ()),
    "affine": (lambda a, b, x: x * a + b, (1, 0)),
    "leakyrelu": (lambda a, x: where(x < 0, x * a, x), (0.01,)),
    "thresholdedrelu": (lambda a, x: where(x > a, x, 0), (1,)),
    "scaledtanh": (lambda a, b, x: emit("tanh", x * b) * a, (1, 1)),
    "hardsigmoid": (lambda a, b, x: (x * a + b).at_least(0).at_most(1), (0.2, 0.5)),
    "elu": (lambda a, x: where(x < 0, (emit("exp", x) - 1) * a, x), (1,)),
    "softsign": (lambda x: x / (emit("abs", x) + 1), ()),
    "softplus": (lambda x: x.at_least(0) + emit("log", emit("exp", 0 - emit("abs", x)) + 1), ()),
}
_USUAL = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def _activations(node: Node, names: list[str]) -> Iterator[Activation]:
    given = [iter(node.get(name, ())) for name in ("activation_alpha", "activation_beta")]
    for name in names:
        require(name.lower() in _ACTIVATIONS, f"the activation {name!r} is not supported")
        function, defaults = _ACTIVATIONS[name.lower()]
        yield functools.partial(function, *map(next, given, defaults))


@dataclasses.dataclass
class _Cell:
    """One direction. `recurrence` is [hidden, gates x hidden], and `bias` is its own."""

    node: Node
    activations: list[Activation]
    recurrence: Value
    bias: Value
    peepholes: Value | None
    times: Callable[[Value, Value], Value]

    def _gate(self, number: int, x: Value) -> Value:
        limit = self.node.get("clip")
        return self.activations[number](x if limit is None else x.at_least(-limit).at_most(limit))

    def rnn(self, x: Value, h: Value) -> list[Value]:
        return [self._gate(0, x + matmul(h, self.recurrence))]

    def gru(self, x: Value, h: Value) -> list[Value]:
        size = h.shape[1]
        parts = [2 * size, size]
        (x_gates, x_new), bias = x.split(1, parts), self.bias.split(0, parts)[1]
        if resets_last := self.node["linear_before_reset"]:
            h_gates, h_new = matmul(h, self.recurrence).split(1, parts)
        else:
            for_gates, for_new = self.recurrence.split(1, parts)
            h_gates = matmul(h, for_gates)
        update, reset = (self._gate(0, each) for each in (x_gates + h_gates).split(1, [size] * 2))
        h_new = reset * (h_new + bias) if resets_last else matmul(reset * h, for_new) + bias
        return [(1 - update) * self._gate(1, x_new + h_new) + update * h]

    def lstm(self, x: Value, h: Value, c: Value) -> list[Value]:
        size = h.shape[1]
        i, o, f, new = (x + self.times(h, self.recurrence)).split(1, [size] * 4)
        if self.peepholes:
            on_i, on_o, on_f = self.peepholes.split(0, [size] * 3)
            i, f = i + on_i * c, f + on_f * c
        i = self._gate(0, i)
        c = (1 - i if self.node["input_forget"] else self._gate(0, f)) * c + i * self._gate(1, new)
        return [self._gate(0, o + on_o * c if self.peepholes else o) * self.activations[2](c), c]


def _run(
    cell: _Cell, x: Value, states: list[Value], lengths: Value | None
) -> tuple[Value, list[Value]]:
    def step(number: Value, old: list[Value], elements: list[Value]) -> Any:
        new = getattr(cell, cell.node.operator.lower())(*elements, *old)
        output = new[0]
        if lengths:
            is_live = number < lengths.astype("int64").reshape(-1, 1)
            output = where(is_live, output, 0)
            new = [where(is_live, *pair) for pair in zip(new, old, strict=True)]
        return new, [output] if cell.node.wants(0) else []

    states, outputs = repeat(x.shape[0], step, states, [x])
    return outputs[0] if outputs else x, states


@converts("RNN", "GRU", "LSTM")
@in_float32
def _recurrent(node: Node, *operands: Any) -> Any:
    return layer(node, lambda x, weights, *_: matmul(x, weights), *operands)


def layer(
    node: Node, product: Product, x: Value, weights: Value, recurrence: Value, *optional: Any
) -> Any:
    """Only an LSTM takes its `product` in each step too."""
    biases, lengths, first_h, first_c, peepholes = optionals(optional, 5)
    direction = node.choice("direction", ("forward", "reverse", "bidirectional"))
    backwards = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    initial = [first_h, first_c] if node.operator == "LSTM" else [first_h]
    if node.get("layout"):
        x, *initial = (each and each.transpose(1, 0, 2) for each in (x, *initial))
    (steps, batch, features), size = x.shape, recurrence.shape[-1]
    width, usual = _GATES[node.operator] * size, _USUAL[node.operator]
    wanted = [[len(backwards), width, n] for n in (features, size)]
    require([weights.shape, recurrence.shape] == wanted, f"its weights need the shapes {wanted}")
    require(steps, "its sequence is empty")
    if lengths and lengths.array is not None and (lengths.array == steps).all():
        lengths = None
    lengths = lengths and within(node, lengths, 0, steps, "a sequence's length")
    activations = [*_activations(node, node.get("activations") or usual * len(backwards))]

    def flipped(sequence: Value) -> Value:
        return reversed_within(sequence, lengths, 0, 1) if lengths else emit("flip", sequence, 0)

    outputs, finals = [], []
    for place, is_backward in enumerate(backwards):

        def own(tensor: Value, place: int = place) -> Value:
            return tensor.slice(0, place, place + 1).reshape(*tensor.shape[1:])

        bias, inner = (own(biases) if biases else filled([2 * width], 0, x.dtype)).split(
            0, [width] * 2
        )
        # All of the recurrence's bias can be added ahead, but for what a GRU's reset gate scales.
        ahead = [1] * 2 * size + [0] * size if node.operator == "GRU" else 1

        def times(h: Value, matrix: Value, place: int = place) -> Value:
            return product(h, matrix, place, True)

        rows = (flipped(x) if is_backward else x).reshape(-1, features)
        projected = product(rows, own(weights).transpose(1, 0), place, False)
        projected += bias + inner * ahead
        functions = activations[place * len(usual) :]
        matrix = own(recurrence).transpose(1, 0)
        cell = _Cell(node, functions, matrix, inner, peepholes and own(peepholes), times)
        states = [own(each) if each else filled([batch, size], 0, x.dtype) for each in initial]
        output, states = _run(cell, projected.reshape(steps, batch, width), states, lengths)
        if node.wants(0):
            outputs.append(
                (flipped(output) if is_backward else output).reshape(steps, 1, batch, size)
            )
        if lengths:  # As in onnxruntime, a sequence of no steps ends with zeros.
            states = [where(lengths.reshape(-1, 1) > 0, each, 0) for each in states]
        finals.append([each.reshape(1, batch, size) for each in states])
    whole = concat(outputs, 1) if outputs else None
    states = [concat(each, 0) for each in zip(*finals, strict=True)]
    if node.get("layout"):
        return whole and whole.transpose(2, 0, 1, 3), *(s.transpose(1, 0, 2) for s in states)
    return whole, *states
