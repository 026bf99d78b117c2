"""A product of tensors with ranges of sizes reads its factors where they lie.

Attention would otherwise copy a whole cache several times for each new token: to repeat its heads,
to transpose it and to scale it.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tvm
from tvm import relax, te

from loopcast.graph.bindings import is_constant, operator_of, relax_functions, sizes_of
from loopcast.graph.rewriting import tidied
from loopcast.workloads.sizes import Size, ranges_in

# From the indices of an element to those at which its operand holds it.
Move = Callable[[list[Any]], list[Any]]


class _Factor(NamedTuple):
    """It is `source` times the `scales`, seen through the `moves`."""

    source: Any
    moves: list[Move]
    scales: list[Any]

    def place(self, index: list[Any]) -> list[Any]:
        return functools.reduce(lambda indices, move: move(indices), self.moves, index)


def _reshaping(new: Sequence[Any], old: Sequence[Any]) -> Move | None:
    """None unless each size in a range stays an axis of its own."""
    cuts = [[n for n, size in enumerate(each) if isinstance(size, Size)] for each in (new, old)]
    if [new[n] for n in cuts[0]] != [old[n] for n in cuts[1]]:
        return None
    new_runs, old_runs = (
        [slice(first + 1, end) for first, end in zip([-1, *own], [*own, len(shape)], strict=True)]
        for own, shape in zip(cuts, (new, old), strict=True)
    )
    runs = [*zip(new_runs, old_runs, strict=True)]
    if any(math.prod(new[a]) != math.prod(old[b]) for a, b in runs):
        return None

    def move(index: list[Any]) -> list[Any]:
        result = []
        for a, b in runs:
            flat = sum(i * math.prod(new[a][n + 1 :]) for n, i in enumerate(index[a]))
            result += [flat // math.prod(old[b][n + 1 :]) % size for n, size in enumerate(old[b])]
            result += index[a.stop : a.stop + 1]
        return result

    return move


def _move_of(call: Any, may_transpose: bool) -> Move | None:
    operator = operator_of(call)
    if operator not in ("reshape", "expand_dims", "squeeze", "broadcast_to", "permute_dims"):
        return None
    if (new := sizes_of(call)) is None or (old := sizes_of(call.args[0])) is None:
        return None
    if operator == "broadcast_to":
        kept = new[len(new) - len(old) :]
        if (
            not old
            or old[-1] != new[-1]
            or ranges_in(
                [*new[: -len(old)], *(a for a, b in zip(kept, old, strict=True) if a != b)]
            )
        ):
            return None
        return lambda index: [
            i if n != 1 else 0 for i, n in zip(index[-len(old) :], old, strict=True)
        ]
    if operator != "permute_dims":
        return _reshaping(new, old)
    axes = [int(each) % len(old) for each in call.attrs.axes or range(len(old))[::-1]]
    if not may_transpose and axes[-1:] != [len(old) - 1]:
        return None
    return lambda index: [index[axes.index(axis)] for axis in range(len(old))]


def _product(a: te.Tensor, b: te.Tensor, shape: list[Any], depth: Any, like: Any) -> te.Tensor:
    factors, shapes, dtype = like
    k = te.reduce_axis((0, depth), "k")

    def element(*index: Any) -> Any:
        *batch, row, column = index
        terms = []
        for tensor, factor, own, last in zip(
            (a, b), factors, shapes, ([row, k.var], [k.var, column]), strict=True
        ):
            outer = zip(batch[len(index) - len(own) :], own, strict=False)
            place = factor.place([*(i if size != 1 else 0 for i, size in outer), *last])
            terms.append(tensor(*place).astype(dtype))
        return te.sum(terms[0] * terms[1], k)

    return te.compute(shape, element, "matmul")


@relax.expr_functor.mutator
class _Rewriter(relax.PyExprMutator):
    def _factor(self, value: Any, may_transpose: bool) -> _Factor:
        found = factor = _Factor(value, [], [])
        while isinstance(factor.source, tvm.ir.Var) and operator_of(
            call := self.lookup_binding(factor.source)
        ):
            is_scale = operator_of(call) == "multiply" and is_constant(call.args[1])
            if is_scale and not call.args[1].ty.ndim:
                factor = _Factor(call.args[0], factor.moves, [call.args[1], *factor.scales])
            elif move := _move_of(call, may_transpose):
                found = factor = _Factor(call.args[0], [*factor.moves, move], factor.scales)
            else:
                break
        return found

    def visit_call_(self, call: Any) -> Any:
        call = self.builder_.normalize(self.visit_expr_post_order(call))
        if operator_of(call) != "matmul" or any(map(is_constant, call.args)):
            return call
        shapes: Any = [*map(sizes_of, call.args)]
        if not all(each and each[1:] for each in shapes) or not ranges_in(shapes[0] + shapes[1]):
            return call
        # With as many rows as columns, it is cheaper to transpose once than for each piece.
        may_transpose = shapes[0][-2] != shapes[1][-1]
        factors = [self._factor(each, may_transpose) for each in call.args]
        sources = [
            self.builder_.emit(functools.reduce(relax.op.multiply, each.scales, each.source))
            if each.scales
            else each.source
            for each in factors
        ]
        if sources[0].same_as(sources[1]):
            return call
        define = functools.partial(_product, like=(factors, shapes, str(call.ty.dtype)))
        sizes = [*call.ty.shape.values], call.args[0].ty.shape.values[-1]
        return self.builder_.emit_te(define, *sources, *sizes, primfunc_name_hint="matmul")


def with_direct_products(module: tvm.IRModule) -> tvm.IRModule:
    inputs = (
        sizes_of(each) or [] for _, function in relax_functions(module) for each in function.params
    )
    if not any(map(ranges_in, inputs)):
        return module
    rewriter = _Rewriter(module)
    for name, function in relax_functions(module):
        rewriter.builder_.update_func(name, rewriter.visit_expr(function))
    return tidied(rewriter.builder_.get())
