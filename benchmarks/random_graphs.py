"""Seeded random graphs against onnxruntime: random_graphs.py [COUNT] [COUNT_THROUGH_TUNE]"""

import collections
import dataclasses
import sys

import numpy as np
import onnx
import onnxruntime
from common import our_runs, publish, table
from graph_recipes import RECIPES, TYPES
from onnx import defs, helper, numpy_helper
from onnx_runs import (
    ROUTES,
    Outcome,
    counts,
    difference,
    faults,
    outcome_of,
    resumed,
    run_onnxruntime,
)

# Relative to the largest value in the graph.
_TOLERANCES = {"float16": 1e-2, "float32": 2e-5, "float64": 1e-6}
_MOST_ELEMENTS, _MOST_NODES, _LARGEST = 5000, 6, 1e3


@dataclasses.dataclass
class Tensor:
    """An exact one has the same bits in any right implementation."""

    name: str
    values: np.ndarray
    is_exact: bool = True

    def __post_init__(self):
        self.shape, self.rank = [*self.values.shape], self.values.ndim
        self.dtype, self.is_float = self.values.dtype.name, self.values.dtype.kind == "f"


def _is_undefined(values: np.ndarray) -> bool:
    """ONNX defines no integer for a NaN or an overflow. onnxruntime gives one of the limits."""
    if values.dtype.name not in ("int32", "int64"):
        return False
    limits = np.iinfo(values.dtype)
    return bool(np.isin(values, [limits.min, limits.max]).any())


class Generator:
    """Makes `model`, `feed`, and the tensors that it should give."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.opset = self.between(7, 24)
        self._nodes, self._inputs, self._weights, self._made = [], {}, {}, []
        wanted = self.between(1, _MOST_NODES)
        while len(self._nodes) < wanted:
            self._try_node()
        read = {name for node in self._nodes for name in node.input}
        self.results = [x for x in self._made if x.name not in read or self.between(0, 5) == 0]
        self.model, self.feed = self._model(self._nodes, [each.name for each in self.results])

    def between(self, low: int, high: int) -> int:
        return int(self.random.integers(low, max(low, high) + 1))

    def pick(self, *options):
        return options[self.between(0, len(options) - 1)]

    def flip(self) -> bool:
        return self.pick(False, True)

    def some(self, **attributes) -> dict:
        """A random part of those that the operator has in this opset."""
        known = defs.get_schema(self.operator, self.opset).attributes
        return {name: value for name, value in attributes.items() if name in known and self.flip()}

    def size(self) -> int:
        return self.pick(1, 2, 3, 3, 4, 5, 7, 9)

    def shape(self, rank: int) -> list[int]:
        return [self.size() for _ in range(rank)]

    def axis(self, rank: int) -> int:
        return self.between(-rank * (self.opset >= 11), rank - 1)

    def axes(self, rank: int) -> list[int]:
        chosen = self.random.permutation(rank)[: self.between(0, rank)].tolist()
        return [each - rank * (self.opset >= 11 and self.flip()) for each in chosen]

    def broadcasting(self, shape: list[int]) -> list[int]:
        return [self.pick(n, n, 1) for n in shape[self.between(0, len(shape)) :]]

    def values(self, shape: list[int], dtype: str) -> np.ndarray:
        if "float" not in dtype:
            low, high = {"bool": (0, 2), "uint8": (0, 10)}.get(dtype, (-5, 6))
            return np.asarray(self.random.integers(low, high, shape), dtype)
        values = self.random.uniform(-2, 2, shape)
        return np.asarray(self.pick(values, values, np.round(values * 2) / 2), dtype)  # For ties.

    def operand(self, values) -> Tensor:
        """An input, or a constant."""
        name = f"x{len(self._inputs) + len(self._weights)}"
        self.pick(self._inputs, self._weights)[name] = values = np.asarray(values)
        return Tensor(name, values)

    def fresh(self, shape: list[int], dtype: str) -> Tensor:
        return self.operand(self.values(shape, dtype))

    def beside(self, x: Tensor) -> Tensor:
        alike = [y for y in self._usable() if (y.dtype, y.shape) == (x.dtype, x.shape)]
        return (
            self.pick(*alike)
            if alike and self.flip()
            else self.fresh(self.broadcasting(x.shape), x.dtype)
        )

    def of_rank(self, x: Tensor, rank: int) -> Tensor:
        return x if x.rank == rank else self.fresh(self.shape(rank), x.dtype)

    def image(self, x: Tensor) -> Tensor:
        return x if x.rank >= 3 else self.of_rank(x, self.pick(3, 4, 4, 4, 5))

    def _usable(self) -> list[Tensor]:
        """What an error of rounding could tip over gets only exact operands."""
        is_sensitive = RECIPES[self.operator][1]
        tame = (x for x in self._made if (abs(x.values.astype("float64")) < _LARGEST).all())
        return [x for x in tame if x.is_exact or not is_sensitive]

    def _model(self, nodes: list, outputs: list[str]) -> tuple[onnx.ModelProto, dict]:
        read = {name for node in nodes for name in node.input}
        feed = {name: values for name, values in self._inputs.items() if name in read}
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ]
        weights = [numpy_helper.from_array(x, n) for n, x in self._weights.items() if n in read]
        ends = [*map(helper.make_empty_tensor_value_info, outputs)]
        graph = helper.make_graph(nodes, "random", inputs, ends, weights)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed

    def _named(self, operand) -> str:
        if isinstance(operand, np.ndarray):
            self._weights[name := f"x{len(self._inputs) + len(self._weights)}"] = operand
            return name
        return operand.name if operand else ""

    def _try_node(self) -> None:
        # Each recipe is as likely as any other, and convolutions bring the change of layout in.
        make = self.pick(*dict.fromkeys(each[0] for each in RECIPES.values()))
        choices = [name for name, each in RECIPES.items() if each[0] is make]
        self.operator, self.outputs = (
            self.pick(*[self.pick(*choices)] * 7, *[self.pick(*RECIPES)] * 4, "Conv"),
            1,
        )
        if not defs.has(self.operator, self.opset):
            return
        make, _, is_exact = RECIPES[self.operator]
        x = self.pick(*usable[-2:]) if (usable := self._usable()) and self.between(0, 5) else None
        x = x or self.fresh(
            self.shape(self.pick(0, 1, 2, 2, 3, 3, 4, 4, 4, 5)), self.pick(*TYPES, "bool")
        )
        try:
            operands, attributes = make(self, x)
            names = [f"v{len(self._nodes)}_{n}" for n in range(self.outputs)]
            node = helper.make_node(
                self.operator, [*map(self._named, operands)], names, **attributes
            )
            results = run_onnxruntime(*self._model([*self._nodes, node], names))
        except Exception:  # The operand does not suit the recipe, or the node is not valid.
            return
        if self.operator in ("Pow", "ReduceProd") and _is_undefined(results[0]):
            return
        if all(each.size <= _MOST_ELEMENTS for each in results):
            has_exact = all(each.is_exact for each in operands if isinstance(each, Tensor))
            self._nodes.append(node)
            for name, values in zip(names, results, strict=True):
                self._made.append(
                    Tensor(name, values, has_exact and (is_exact or values.dtype.kind != "f"))
                )

    def fault_of(self, outputs: list) -> str | None:
        floats = [x for x in self._made if x.is_float]
        tolerance = max((_TOLERANCES[x.dtype] for x in floats), default=0)
        largest = max(
            (abs(x.values[abs(x.values) < _LARGEST]).max(initial=1) for x in floats), default=1
        )
        return difference(
            outputs, [x.values for x in self.results], tolerance, tolerance * float(largest)
        )


def outcome(route: str, seed: int) -> Outcome:
    graph = Generator(seed)
    result = outcome_of(route, graph.model, graph.feed, graph.fault_of)
    operators = " ".join(node.op_type for node in graph.model.graph.node)
    return result._replace(detail=f"{operators}: {result.detail}")


def main(count: str = "5000", tuned: str = "200") -> None:
    runs = {}
    for route, total in zip(ROUTES, (count, tuned), strict=True):
        file, seeds = our_runs("random_graphs") / f"{route}.jsonl", map(str, range(int(total)))
        runs[route] = resumed(file, seeds, lambda seed, route=route: outcome(route, int(seed)))
    used = collections.Counter(
        n for each in runs["linked"].values() for n in each.detail.split(":")[0].split()
    )
    publish(
        "random_graphs",
        "Random graphs",
        f"Against onnxruntime {onnxruntime.__version__}, with the seeds from 0 on. They have "
        f"{used.total():,} nodes of {len(used)} operators, in opsets 7 to 24.",
        table(
            ["Through", "Graphs", "Right", "Refused", "Traceback", "Wrong"],
            (
                [ROUTES[route], f"{len(each):,}", *counts(each.values())]
                for route, each in runs.items()
            ),
        ),
        *faults(runs, ("refused", "traceback", "wrong")),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
