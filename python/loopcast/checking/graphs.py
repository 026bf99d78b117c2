"""What the check needs of a model's graph, whether that is ONNX or Relax."""

import abc
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import tvm

from loopcast.checking.inputs import Port, Use
from loopcast.graph.bindings import describe_node


class Node(NamedTuple):
    """`position` counts from 1. Operands and results are names of values."""

    name: str
    operator: str
    position: int
    operands: Sequence[str]
    results: Sequence[str]

    def __str__(self) -> str:
        return describe_node(self.position, self.operator, self.name, self.results)


class Roles(NamedTuple):
    """Operators by what they do with integers.

    A carrier passes the values of the given operands on. The second operand of a gather is an
    index, and that of a division its divisor.
    """

    carriers: Mapping[str, slice]
    gathers: Sequence[str]
    divisions: Sequence[str]


class Graph(abc.ABC):
    """`nodes` are in the order of execution. `results` names the value of each output."""

    roles: Roles
    inputs: list[Port]
    results: list[str]
    nodes: list[Node]
    weight_bytes = 0
    onnx_path: Path | None = None

    @abc.abstractmethod
    def outputs(self) -> list[Port]: ...

    @abc.abstractmethod
    def digest(self) -> str: ...

    @abc.abstractmethod
    def import_module(self) -> tvm.IRModule: ...

    @abc.abstractmethod
    def is_tensor(self, value: str) -> bool: ...

    @abc.abstractmethod
    def index_bound(self, gather: Node) -> int | None:
        """The size that its indices must stay below, if that is known."""

    @abc.abstractmethod
    def cut(self, values: Sequence[str], folder: Path) -> "Graph":
        """The same inputs, with these values as its outputs. Its files go in `folder`."""

    def ancestors(self, values: Iterable[str]) -> list[Node]:
        """The nodes that the values are computed by, in order."""
        needed, nodes = set(values), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.results):
                needed.update(node.operands)
                nodes.append(node)
        return nodes[::-1]

    def uses(self) -> dict[str, Use]:
        """Follows each integer input for as long as its values are only moved."""
        uses = {port.name: Use() for port in self.inputs if "int" in str(port.dtype)}
        origins = {name: {name} for name in uses}
        for node in self.nodes if uses else ():
            for name in origins.get(node.operands[1], ()) if len(node.operands) > 1 else ():
                if node.operator in self.roles.gathers and (size := self.index_bound(node)):
                    uses[name] = uses[name]._replace(bound=min(uses[name].bound or size, size))
                if node.operator in self.roles.divisions:
                    uses[name] = uses[name]._replace(is_divisor=True)
            carried = node.operands[self.roles.carriers.get(node.operator, slice(0))]
            if names := {name for each in carried for name in origins.get(each, ())}:
                origins.update(dict.fromkeys(node.results, names))
        return uses
