"""TVM's lowering of operators to TIR, done once for each distinct call."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import tvm
import tvm_ffi
from tvm import relax

from loopcast.graph.bindings import (
    bindings_of,
    calls_of,
    is_constant,
    operator_of,
    relax_functions,
    sizes_of,
)
from loopcast.graph.constants import view_of
from loopcast.lowering.widening import has_narrow_sums, widened

Definition = Callable[[Any, Any], Any]

# A definition may build the values of a constant this small into its kernel.
_MOST_INLINED = 8


def _operands(call: Any) -> list[Any]:
    groups = (each.fields if isinstance(each, relax.Tuple) else [each] for each in call.args)
    return [operand for group in groups for operand in group]


def _place(value: Any, operands: list[Any]) -> int | None:
    return next((place for place, each in enumerate(operands) if each.same_as(value)), None)


def _is_passed(operand: Any) -> bool:
    """Whether only its type matters to the kernel."""
    shape = sizes_of(operand)
    return shape is not None and not (is_constant(operand) and math.prod(shape) <= _MOST_INLINED)


def _key(operand: Any) -> object:
    if _is_passed(operand):
        return tvm_ffi.StructuralKey(operand.ty)
    if is_constant(operand):
        return tvm_ffi.StructuralKey(operand.ty), view_of(operand.value).tobytes()
    return tvm_ffi.StructuralKey(operand)


def _remembering(define: Definition) -> Definition:
    """Building a kernel takes milliseconds of Python, and a model repeats most of its calls."""
    kernels: dict[object, tuple[Any, list[Any], Any]] = {}

    def remembered(builder: Any, call: Any) -> Any:
        operands = _operands(call)
        places = tuple(_place(each, operands) for each in operands)
        attributes = None if call.attrs is None else tvm_ffi.StructuralKey(call.attrs)
        key = attributes, places, *map(_key, operands)
        if key in kernels:
            function, taken, types = kernels[key]
            return relax.call_tir(
                function, [operands[n] if isinstance(n, int) else n for n in taken], types
            )
        result = define(builder, call)
        if operator_of(result) == "call_tir" and sizes_of(call) is not None:
            # A kernel also takes the variables that its tensors' shapes do not settle.
            fields = result.args[1].fields
            taken = [x if tvm.ir.is_prim_expr(x) else _place(x, operands) for x in fields]
            needed = {places[n] for n, each in enumerate(operands) if _is_passed(each)}
            if len(result.args) == 2 and None not in {*taken} and needed <= {*taken}:
                kernels[key] = result.args[0], taken, result.ty_args[0]
        return result

    return remembered


def legalize(module: tvm.IRModule, own: Mapping[str, Definition]) -> tvm.IRModule:
    """`own` has the definitions that replace TVM's."""
    operators = {each.op for each in calls_of(module) if operator_of(each)}
    stock = {str(each.name): each.get_attr("FLegalize") for each in operators}
    definitions = {name: _remembering(each) for name, each in {**stock, **own}.items() if each}
    return relax.transform.LegalizeOps(definitions)(module)


@relax.expr_functor.mutator
class _Lowerer(relax.PyExprMutator):
    def __init__(self, module: tvm.IRModule, definitions: Mapping[Any, Definition]) -> None:
        super().__init__(module)
        self._definitions = definitions

    def visit_call_(self, call: Any) -> Any:
        define, call = self._definitions.get(call), self.visit_expr_post_order(call)
        return define(self.builder_, self.builder_.normalize(call)) if define else call


def legalize_constant_calls(module: tvm.IRModule, own: Mapping[str, Definition]) -> tvm.IRModule:
    """Those that TVM's folding would compute in its own way: `own`, and sums of narrow floats."""
    constants, definitions = set(), {}
    for _, function in relax_functions(module):
        for variable, value in bindings_of(function):
            if not all(each in constants for each in relax.analysis.all_vars(value)):
                continue
            constants.add(variable)
            if (name := f"relax.{operator_of(value)}") in own:
                definitions[value] = own[name]
            elif operator_of(value) and "float16" in str(getattr(value.ty, "dtype", "")):
                definitions[value] = value.op.get_attr("FLegalize")
    if not definitions:
        return module
    lowerer = _Lowerer(module, definitions)
    for name, function in relax_functions(module):
        lowerer.builder_.update_func(name, lowerer.visit_expr(function))
    lowered = lowerer.builder_.get()
    known = {name.name_hint for name in module.functions}
    for name, kernel in lowered.functions_items():
        is_new = name.name_hint not in known
        if is_new and has_narrow_sums(kernel) and (wide := widened(kernel)) is not None:
            lowered[name] = wide
    return lowered
