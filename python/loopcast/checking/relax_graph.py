"""The graph of a Relax module's `main`. Its nodes are the bindings."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tvm
import tvm_ffi
from tvm import relax

from loopcast.checking.graphs import Graph, Node, Roles
from loopcast.checking.inputs import Port
from loopcast.graph.assertions import is_assertion
from loopcast.graph.bindings import bindings_of, operator_of, shape_of

_MOVES = "astype reshape flatten squeeze expand_dims permute_dims strided_slice broadcast_to take"


def _port(name: str, value: Any) -> Port:
    is_tensor = isinstance(value.ty, relax.TensorType)
    return Port(name, str(value.ty.dtype) if is_tensor else None, shape_of(value))


def _leaves(value: Any) -> Iterator[Any]:
    """A nested tuple's fields, in order."""
    if not isinstance(value.ty, relax.TupleType):
        yield value
        return
    for field in value.ty.fields:
        yield from _leaves(relax.Var("field", field))


def _operator(module: tvm.IRModule, value: Any) -> str:
    if is_assertion(module, value):
        return "assertion"
    if operator_of(value) == "call_tir":
        return str(value.args[0].name_hint)
    return operator_of(value) or type(value).__name__


class RelaxGraph(Graph):
    """Its outputs are named output_0, output_1 and so on."""

    roles = Roles(
        dict.fromkeys([*_MOVES.split(), "maximum", "minimum", "Var", "DataflowVar"], slice(1))
        | {"where": slice(1, 3), "assertion": slice(None)},
        ("take", "gather_elements", "gather_nd", "scatter_elements", "scatter_nd"),
        ("divide", "floor_divide", "mod", "floor_mod"),
    )

    def __init__(self, module: tvm.IRModule) -> None:
        self._module, main = module, module["main"]
        self._bindings = [*bindings_of(main)]
        self.inputs = [_port(str(each.name), each) for each in main.params]
        # Variables may share a name, so those of bindings are told apart by their positions.
        names = {each: str(each.name) for each in main.params}
        self.nodes = []
        for position, (variable, value) in enumerate(self._bindings, 1):
            direct = [names.get(each, "") for each in getattr(value, "args", ())]
            used = [names.get(each, "") for each in relax.analysis.all_vars(value)]
            names[variable] = f"{variable.name}#{position}"
            operands, results = direct + used, [names[variable]]
            self.nodes.append(
                Node(variable.name, _operator(module, value), position, operands, results)
            )
        self._variables = {name: variable for variable, name in names.items()}
        self.results = [names.get(each, "") for each in self._returned(main.body.body)]

    def _returned(self, value: Any) -> list[Any]:
        """For each output, the variable that holds it, or holds a tuple with it."""
        bound = dict(self._bindings)
        while isinstance(bound.get(value), tvm.ir.Var | relax.Tuple):
            value = bound[value]
        if isinstance(value, relax.Tuple):
            return [each for field in value.fields for each in self._returned(field)]
        return [value for _ in _leaves(value)]

    def outputs(self) -> list[Port]:
        leaves = _leaves(self._module["main"].body.body)
        return [_port(f"output_{number}", each) for number, each in enumerate(leaves)]

    def digest(self) -> str:
        return f"{tvm_ffi.structural_hash(self._module) % 2**64:016x}"

    def import_module(self) -> tvm.IRModule:
        return self._module

    def is_tensor(self, value: str) -> bool:
        return value in self._variables and isinstance(self._variables[value].ty, relax.TensorType)

    def index_bound(self, gather: Node) -> int | None:
        call = self._bindings[gather.position - 1][1]
        shape, axis = shape_of(call.args[0]), getattr(call.attrs, "axis", None)
        return None if not shape else min(shape) if axis is None else shape[int(axis)]

    def cut(self, values: Sequence[str], folder: Path) -> "RelaxGraph":
        main, wanted = self._module["main"], [self._variables[name] for name in values]
        # A variable of a dataflow block must be bound anew to be seen outside it.
        exposed = {each: relax.Var(each.name, each.ty) for each in wanted}
        blocks = []
        for block in main.body.blocks:
            made = [each.var for each in block.bindings if each.var in exposed]
            added = [relax.VarBinding(exposed[each], each) for each in made]
            blocks.append(type(block)([*block.bindings, *added]))
        result = relax.Tuple([exposed[each] for each in wanted])
        body = relax.SeqExpr(blocks, result)
        module = self._module.clone()
        module["main"] = relax.Function(main.params, body, result.ty, main.is_pure, main.attrs)
        module = relax.transform.Normalize()(module)
        return RelaxGraph(relax.transform.DeadCodeElimination()(module))
