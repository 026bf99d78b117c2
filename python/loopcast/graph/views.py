"""Concatenations and slices that need no kernel.

A slice is a view of its tensor. The parts of a concatenation are views of the whole, so their
kernels write them in place. Kernels that read or write a view follow its strides.
"""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import tvm
from tvm import relax, tirx
from tvm.target import Target

from loopcast.graph.bindings import shape_of
from loopcast.graph.merging import Flow, Step
from loopcast.lowering.algorithms.boxes import Box, boxes_of
from loopcast.lowering.algorithms.programs import problem_of
from loopcast.lowering.algorithms.stages import Unfit
from loopcast.lowering.nests import is_number, loads_of, plain_nests
from loopcast.lowering.pieces import MOST_OPERANDS, MOST_RANK
from loopcast.lowering.strides import FREE_STRIDES

IS_VIEW = "loopcast.is_view"
# A view's rows must be whole vectors, or a kernel that was scheduled for one long row gathers.
_ROW_ELEMENTS = 8


class View(NamedTuple):
    """It starts at `start` along `axis` of the result of the call of the function `whole`."""

    whole: str
    axis: int
    start: int


# By the name of a function that has one call: the views among its parameters, by their positions.
Views = dict[str, dict[int, View]]


class _Run(NamedTuple):
    """A stretch of a tensor along one axis."""

    tensor: Any
    axis: int
    places: range


def _shape(tensor: Any) -> list[int]:
    return shape_of(tensor) or []


def _copied(box: Box, step: Step, axis: int) -> _Run | None:
    """What the box is a copy of, if that differs from the result only along the axis."""
    load, analyzer = box.element.value, tvm.sym.Analyzer()
    if not isinstance(load, tvm.ir.TensorLoad) or len(load.indices) != len(box.digits):
        return None
    operand = dict(zip(step.function.params, step.operands, strict=False))[load.source]
    pairs = zip(load.indices, box.element.indices, strict=False)
    shifts = [analyzer.simplify(a - b.astype(str(a.ty.dtype))) for a, b in pairs]
    sides = zip(_shape(operand), _shape(step.variable), box.digits, shifts, strict=False)
    is_aligned = len(shifts) == len(box.digits) and all(
        n == axis or (theirs == own == len(digit.values) and is_number(shift, 0))
        for n, (theirs, own, digit, shift) in enumerate(sides)
    )
    if not (is_aligned and isinstance(shifts[axis], tirx.IntImm)):
        return None
    values, shift = box.digits[axis].values, int(shifts[axis])
    return _Run(operand, axis, range(values.start + shift, values.stop + shift))


def _runs_of(step: Step) -> list[_Run]:
    """The stretches that it lays end to end. Empty if it does anything else."""
    nests = None if step.sums else plain_nests(step.function)
    ranks = {len(load.indices) for each in nests.blocks for load in loads_of(each)} if nests else ()
    if ranks != {len(_shape(step.variable))} or relax.analysis.has_reshape_pattern(step.function):
        return []
    with contextlib.suppress(Unfit):
        boxes = boxes_of(step.function)
        for axis in range(len(_shape(step.variable))):
            if all(runs := [_copied(each, step, axis) for each in boxes]):
                return [*filter(None, runs)]
    return []


def _strided_axes(tensor: Any, axis: int) -> int:
    """How many of a view's first axes have other strides than a whole tensor's."""
    return axis if math.prod(_shape(tensor)[:axis]) > 1 else 0


class _Placer:
    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self.homes: dict[Any, _Run] = {}
        self.gone: set[Any] = set()

    def _follows_strides(self, step: Step | None, tensor: Any, axis: int) -> bool:
        if step is None or relax.analysis.has_reshape_pattern(step.function):
            return False
        if len(step.operands) >= MOST_OPERANDS or len(_shape(tensor)) > MOST_RANK:
            return False
        if not _strided_axes(tensor, axis):
            return True
        fits = str(tensor.ty.dtype) == "float32" and bool(step.sums or problem_of(step.function))
        return fits and math.prod(_shape(tensor)[axis:]) % _ROW_ELEMENTS == 0

    def _may_be_view(self, tensor: Any, axis: int) -> bool:
        """All its own views must lie along the same axis."""
        if (step := self._flow.steps.get(tensor)) is None or self._flow.is_result(tensor):
            return False
        own = (each for each in self.homes.values() if each.tensor.same_as(tensor))
        kernels = step, *self._flow.users(step)
        follow = (self._follows_strides(each, tensor, axis) for each in kernels)
        return all(each.axis == axis for each in own) and all(follow)

    def _has_own_memory(self, tensor: Any) -> bool:
        """An input's is the caller's, and a reshape's is its operand's."""
        step = self._flow.steps.get(tensor)
        is_reshape = step and relax.analysis.has_reshape_pattern(step.function)
        return bool(step) and not is_reshape and tensor not in self.homes

    def _resolved(self, run: _Run) -> _Run:
        """As a stretch of the tensor that has the memory."""
        while (home := self.homes.get(run.tensor)) and home.axis == run.axis:
            run = home._replace(places=home.places[run.places.start : run.places.stop])
        return run

    def _joined(self, runs: list[_Run]) -> Iterator[_Run]:
        last, *others = map(self._resolved, runs)
        for each in others:
            if each.tensor.same_as(last.tensor) and each.places.start == last.places.stop:
                last = last._replace(places=range(last.places.start, each.places.stop))
            else:
                yield last
                last = each
        yield last

    def place(self, step: Step) -> None:
        """In the model's order, so a concatenation may itself become a part of a later one."""
        if not (found := _runs_of(step)):
            return
        runs, axis = [*self._joined(found)], found[0].axis
        if not all(self._has_own_memory(each.tensor) for each in runs):
            return
        if not runs[1:]:
            if self._may_be_view(step.variable, axis):
                self.homes[step.variable] = runs[0]
                self.gone.add(step.variable)
            return
        are_whole = all(len(each.places) == _shape(each.tensor)[axis] for each in runs)
        are_distinct = len({each.tensor for each in runs}) == len(runs)
        if are_whole and are_distinct and all(self._may_be_view(e.tensor, axis) for e in runs):
            start = 0
            for tensor, _, places in runs:
                self.homes[tensor] = _Run(step.variable, axis, range(start, start + len(places)))
                start += len(places)
            self.gone.add(step.variable)

    def final_homes(self) -> dict[Any, _Run]:
        return {tensor: self._resolved(home) for tensor, home in self.homes.items()}


def _marked(step: Step, homes: Mapping[Any, _Run], is_gone: bool) -> tirx.PrimFunc:
    if is_gone:
        return step.function.with_attr(IS_VIEW, 1)
    tensors = *step.operands, step.variable
    counts = [_strided_axes(each, homes[each].axis) if each in homes else 0 for each in tensors]
    return step.function.with_attr(FREE_STRIDES, counts) if any(counts) else step.function


@relax.expr_functor.mutator
class _Renamer(relax.PyExprMutator):
    def __init__(self, module: tvm.IRModule, names: Mapping[Any, Any]) -> None:
        super().__init__(module)
        self._names = names

    def visit_var_binding_(self, binding: Any) -> None:
        if binding.var not in self._names:
            return super().visit_var_binding_(binding)
        call = binding.value
        own = tvm.ir.Call(call.op, [self._names[binding.var], call.args[1]], None, call.ty_args)
        return self.builder_.emit_normalized(
            relax.VarBinding(binding.var, self.builder_.normalize(own))
        )


def with_views(module: tvm.IRModule, target: Target) -> tuple[tvm.IRModule, Views]:
    """The module still computes the same by itself, with a copy for each view."""
    if target.kind.name != "llvm":
        return module, {}
    module = relax.transform.DeadCodeElimination()(module)
    placer = _Placer(flow := Flow(module, module["main"]))
    for step in flow.steps.values():
        placer.place(step)
    if not (homes := placer.final_homes()):
        return module, {}
    module, wholes = module.clone(), {each.tensor for each in homes.values()}
    taken, names = {str(each.name_hint) for each in module.get_global_vars()}, {}
    for variable, step in flow.steps.items():
        if variable in wholes or any(each in homes for each in (*step.operands, variable)):
            free = (f"{step.name}_{n}" for n in range(len(taken) + 1))
            taken.add(name := next(each for each in free if each not in taken))
            names[variable] = tvm.ir.GlobalVar(name)
            relax.expr._update_type(names[variable], module.get_global_var(step.name).ty)
            module[names[variable]] = _marked(step, homes, variable in placer.gone)
    views: Views = {
        str(name.name_hint): {
            position: View(str(names[home.tensor].name_hint), home.axis, home.places.start)
            for position, each in enumerate((*flow.steps[variable].operands, variable))
            if (home := homes.get(each))
        }
        for variable, name in names.items()
    }
    module["main"] = _Renamer(module, names).visit_expr(module["main"])
    return relax.transform.DeadCodeElimination()(module), views
