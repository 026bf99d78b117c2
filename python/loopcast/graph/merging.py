"""Makes one kernel of several calls, where TVM's fusion would not."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

import tvm
import tvm_ffi
from tvm import relax, s_tir, tirx

from loopcast.graph.bindings import bindings_of, is_constant, operator_of, shape_of
from loopcast.lowering.nests import plain_nests, reduced_axes, sequence, substituted


class Step(NamedTuple):
    """A call of a row of plain nests, with one result. `sums` has the class of each reduction."""

    variable: Any
    name: str
    function: tirx.PrimFunc
    operands: list[Any]
    sums: tuple[type, ...]


class Merged(NamedTuple):
    """It gives the `results` from the `operands`. The last of them is its last step's."""

    steps: list[Step]
    function: tirx.PrimFunc
    operands: list[Any]
    results: list[Any]

    @property
    def constants(self) -> list[Any]:
        pairs = zip(self.function.params, self.operands, strict=False)
        return [parameter for parameter, operand in pairs if is_constant(operand)]


class Flow:
    """The steps of a Relax function that have fixed sizes, and who uses each value."""

    def __init__(self, module: tvm.IRModule, function: relax.Function) -> None:
        self.steps: dict[Any, Step] = {}
        self._users: dict[Any, list[Any]] = collections.defaultdict(list)
        sums: dict[str, tuple[type, ...] | None] = {}
        self._results = set[Any]()
        for variable, value in [*bindings_of(function), (None, function.body.body)]:
            if isinstance(value, relax.Tuple) and function.body.body.same_as(variable):
                self._results.update(value.fields)
                continue
            for each in relax.analysis.all_vars(value):
                self._users[each].append(variable)
            if operator_of(value) != "call_tir" or len(value.args) != 2:
                continue
            name, operands = str(value.args[0].name_hint), [*value.args[1].fields]
            if any(shape_of(each) is None for each in (variable, *operands)):
                continue
            if name not in sums:
                sums[name] = _sums_of(module[name])
            if (own := sums[name]) is not None:
                self.steps[variable] = Step(variable, name, module[name], operands, own)

    def is_result(self, variable: Any) -> bool:
        """Whether it is among several of the function's. That does not count as a use."""
        return variable in self._results

    def only_user(self, step: Step) -> Step | None:
        users = self._users[step.variable]
        return self.steps.get(users[0]) if len(users) == 1 else None

    def users(self, step: Step) -> list[Step | None]:
        return [self.steps.get(each) for each in self._users[step.variable]]

    def producers(self, step: Step) -> list[Step]:
        """Of its operands."""
        return [self.steps[each] for each in dict.fromkeys(step.operands) if each in self.steps]


def _sums_of(function: Any) -> tuple[type, ...] | None:
    is_open = isinstance(function, tirx.PrimFunc) and "tirx.is_scheduled" not in function.attrs
    nests = plain_nests(function) if is_open else None
    return nests and tuple(type(e.body.value) for e in nests.blocks if reduced_axes(e))


def merged(steps: Sequence[Step], flow: Flow) -> Merged:
    """The steps are in their order. Only the last is used elsewhere, except as a model's result."""
    results = [e.variable for e in steps if e is steps[-1] or flow.is_result(e.variable)]
    buffers: dict[Any, Any] = {}
    parameters, operands, scratch, statements = [], [], list[Any](), []
    names = collections.Counter[str]()

    def renamed(block: Any) -> Any:
        """A trace finds a block by its name."""
        name = str(block.name_hint).rstrip("0123456789_")
        names[name] += 1
        own = f"{name}_{names[name] - 1}" if names[name] > 1 else name
        parts = block.body, block.init, block.alloc_buffers, block.match_buffers, block.annotations
        return s_tir.SBlock(block.iter_vars, block.reads, block.writes, own, *parts)

    for step in steps:
        function = s_tir.renew_defs(step.function)
        *own, result = function.params
        for parameter, operand in zip(own, step.operands, strict=True):
            if operand not in buffers:
                buffers[operand] = parameter
                parameters.append(parameter)
                operands.append(operand)
        shared = {p: buffers[operand] for p, operand in zip(own, step.operands, strict=True)}
        body, buffers[step.variable] = function.body, result
        if isinstance(body, s_tir.SBlockRealize) and not body.block.iter_vars:
            body, scratch = body.block.body, [*scratch, *body.block.alloc_buffers]
        body = tvm_ffi.structural_map(substituted(body, shared), (s_tir.SBlock, renamed))
        statements += [*body.seq] if isinstance(body, tirx.SeqStmt) else [body]
        scratch += [] if step.variable in {*results} else [result]
    root = s_tir.SBlock([], [], [], "root", sequence(statements), alloc_buffers=scratch)
    marks = tvm.ir.make_node("ir.DictAttrs", **{"tirx.noalias": True, "s_tir": True})
    body = s_tir.SBlockRealize([], True, root)
    function = tirx.PrimFunc([*parameters, *map(buffers.get, results)], body, attrs=marks)
    return Merged([*steps], function, operands, results)


@relax.expr_functor.mutator
class _Replacer(relax.PyExprMutator):
    def __init__(self, module: tvm.IRModule, groups: Sequence[Merged]) -> None:
        super().__init__(module)
        self._groups = {each.results[-1]: each for each in groups}

    def visit_var_binding_(self, binding: Any) -> None:
        if (group := self._groups.get(binding.var)) is None:
            return super().visit_var_binding_(binding)
        words = (each.name.removeprefix("fused_") for each in group.steps if each.sums)
        name = self.builder_.add_func(group.function, "_".join(["fused", *words]))
        operands, types = [*map(self.visit_expr, group.operands)], [e.ty for e in group.results]
        call = relax.call_tir(name, operands, types if types[1:] else types[0])
        if types[1:]:
            both = self.builder_.emit(call)
            for place, variable in enumerate(group.results[:-1]):
                self.set_var_remap(variable, self.builder_.emit(relax.TupleGetItem(both, place)))
            call = relax.TupleGetItem(both, len(types) - 1)
        value = self.builder_.normalize(call)
        return self.builder_.emit_normalized(relax.VarBinding(binding.var, value))


def with_merged(module: tvm.IRModule, name: Any, groups: Sequence[Merged]) -> tvm.IRModule:
    """In one Relax function. The calls that nothing needs any more are left for a later pass."""
    replacer = _Replacer(module, groups)
    replacer.builder_.update_func(name, replacer.visit_expr(module[name]))
    return replacer.builder_.get()
