"""Chooses the order of the axes of tensors that pass between kernels with no sum.

A sum's kernel has the layout that its vectors need. What lies between two of them has whatever the
exporter wrote, so a shuffle between two convolutions would transpose there and back. A layout here
is a tensor's fast axis, and its cost the elements that some kernel reads against the grain.
"""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, s_tir, tirx
from tvm.target import Target

from loopcast.formats.modules import nodes_of
from loopcast.graph.bindings import relax_functions, shape_of
from loopcast.graph.merging import Flow, Step
from loopcast.graph.rewriting import tidied
from loopcast.lowering.algorithms.boxes import boxes_of
from loopcast.lowering.algorithms.stages import Unfit, variables_of
from loopcast.lowering.nests import looped, plain_nests, sequence

# Asks TVM to find both what a block reads and what it writes.
_DETECTED = "tirx.script_parsing_detect_access"
# For each load of a kernel: its operand, the elements that it reads, and for each of the operand's
# axes those of the result that its index depends on.
Reads = list[tuple[Any, int, list[set[int]]]]


def _long_axes(tensor: Any) -> list[int]:
    return [axis for axis, size in enumerate(shape_of(tensor) or ()) if size > 1]


def _reads_of(step: Step) -> Reads:
    operands, reads = dict(zip(step.function.params, step.operands, strict=False)), []
    for box in boxes_of(step.function):
        axes = [variables_of(each) for each in box.element.indices]
        for load in nodes_of(box.element.value, tvm.ir.TensorLoad):
            indices = [variables_of(each) for each in load.indices]
            elements = math.prod(n for v, n in box.loops.items() if any(v in i for i in indices))
            follows = [{n for n, own in enumerate(axes) if own & each} for each in indices]
            reads.append((operands[load.source], elements, follows))
    return reads


class _Chooser:
    def __init__(self, flow: Flow) -> None:
        moves = {v: each for v, each in flow.steps.items() if not each.sums and _long_axes(v)}
        # Only its own kernel and its users see such a tensor, and they follow any layout.
        inner = [
            variable
            for variable, step in moves.items()
            if _long_axes(variable)[1:]
            and not flow.is_result(variable)
            and all(user and user.variable in moves for user in flow.users(step))
        ]
        self._reads: dict[Any, Reads] = {}
        self._touching = {v: [v, *(e.variable for e in flow.users(moves[v]) if e)] for v in inner}
        for variable in {each for own in self._touching.values() for each in own}:
            with contextlib.suppress(Unfit):
                self._reads[variable] = _reads_of(moves[variable])
        self._free = [v for v in inner if all(each in self._reads for each in self._touching[v])]

    def _cost(self, variables: Any, fast: Mapping[Any, int]) -> int:
        def axis_of(tensor: Any) -> int:
            return fast.get(tensor, _long_axes(tensor)[-1])

        return sum(
            elements
            for variable in variables
            for operand, elements, follows in self._reads[variable]
            if any(axis_of(variable) in each for each in follows)
            and axis_of(variable) not in follows[axis_of(operand)]
        )

    def _descend(self, fast: dict[Any, int], looks_ahead: bool) -> dict[Any, int]:
        """Gives each tensor in turn its best axis. Among equals it keeps its last."""
        for each in self._free:
            kernels = {*self._touching[each]} if looks_ahead else [each]
            costs = {n: self._cost(kernels, fast | {each: n}) for n in _long_axes(each)[::-1]}
            fast = fast | {each: min(costs, key=costs.__getitem__)}
        return fast

    def choose(self) -> dict[Any, int]:
        """A chain gains only if all of it changes, so one start carries the layouts forward."""
        starts: list[dict[Any, int]] = [{}, self._descend({}, looks_ahead=False)]
        ends = (self._descend(each, looks_ahead=True) for each in starts)
        best = min(ends, key=lambda each: self._cost(self._reads, each))
        return {each: axis for each, axis in best.items() if axis != _long_axes(each)[-1]}


def _last(items: Any, axis: int) -> list[Any]:
    return [*[*items][:axis], *[*items][axis + 1 :], items[axis]]


def _laid_out(function: tirx.PrimFunc, axes: Mapping[int, int]) -> tirx.PrimFunc:
    """`axes` has the fast axis of the parameters at some positions."""
    fast = {function.params[place]: axis for place, axis in axes.items()}
    new = {b: tirx.decl_buffer(_last(b.ty.shape, n), b.ty.dtype, b.name) for b, n in fast.items()}

    def load(each: Any) -> Any:
        if each.source not in new:
            return each
        return tirx.BufferLoad(new[each.source], _last(each.indices, fast[each.source]))

    def nest(block: Any) -> Any:
        buffer, indices = block.body.buffer, block.body.indices
        if buffer in new:
            buffer, indices = new[buffer], _last(indices, fast[buffer])
        value = tvm_ffi.structural_map(block.body.value, (tvm.ir.TensorLoad, load))
        by_variable = {each.var: each for each in block.iter_vars}
        own = [by_variable[each] for each in indices]
        loops = [tirx.IterVar(e.dom, tirx.Var("axis", e.var.ty.dtype), e.iter_type) for e in own]
        store, marks = tirx.BufferStore(buffer, value, indices), {_DETECTED: tirx.const(3, "int32")}
        body = s_tir.SBlock(own, [], [], block.name_hint, store, annotations=marks)
        return looped(loops, s_tir.SBlockRealize([each.var for each in loops], True, body))

    nests = plain_nests(function)
    assert nests
    parameters = [new.get(each, each) for each in function.params]
    bare = tirx.PrimFunc(parameters, sequence([*map(nest, nests.blocks)]), attrs=function.attrs)
    return s_tir.renew_defs(tvm.get_global_func("script.Complete")(bare, nests.scratch, True))


@relax.expr_functor.mutator
class _Relayer(relax.PyExprMutator):
    def __init__(self, module: tvm.IRModule, flow: Flow, fast: Mapping[Any, int]) -> None:
        super().__init__(module)
        self._flow, self._fast = flow, fast

    def visit_var_binding_(self, binding: Any) -> None:
        step = self._flow.steps.get(binding.var)
        tensors = [*step.operands, step.variable] if step else []
        axes = {n: self._fast[each] for n, each in enumerate(tensors) if each in self._fast}
        if step is None or not axes:
            return super().visit_var_binding_(binding)
        function = _laid_out(step.function, axes)
        result = function.params[-1].ty
        kind = relax.TensorType([*map(int, result.shape)], str(result.dtype))
        name = self.builder_.add_func(function, step.name)
        call = self.builder_.normalize(
            relax.call_tir(name, [*map(self.visit_expr, step.operands)], kind)
        )
        if step.variable in self._fast:
            return self.set_var_remap(step.variable, self.builder_.emit(call))
        return self.builder_.emit_normalized(relax.VarBinding(step.variable, call))


def with_layouts(module: tvm.IRModule, target: Target) -> tvm.IRModule:
    for name, function in relax_functions(module) if target.kind.name == "llvm" else ():
        if fast := _Chooser(flow := Flow(module, function)).choose():
            relayer = _Relayer(module, flow, fast)
            relayer.builder_.update_func(name, relayer.visit_expr(function))
            module = tidied(relayer.builder_.get())
    return module
