"""float16 and bfloat16 on a CPU, which has no arithmetic for them.

A model's operators compute in float32, and pass that on to each other. What comes narrow stays so
until it is computed with: inputs, and weights, which a product widens in its registers.
"""

from typing import Any

import tvm
from tvm import relax
from tvm.target import Target

from loopcast.graph.bindings import calls_of, is_constant, operator_of, relax_functions
from loopcast.graph.folding import folded
from loopcast.graph.rewriting import PRODUCTS, dtype_of, is_depthwise, tidied, with_operands

_NARROW = ("float16", "bfloat16")
_MOVES = """
broadcast_to concat dynamic_strided_slice expand_dims flatten flip gather_elements gather_nd nn.pad
permute_dims repeat reshape split squeeze stack strided_slice take tile
"""
# The last bit of an operand can decide a whole number, so they get it rounded.
_STEPS = "ceil floor floor_divide floor_mod mod round sign sort topk trunc"


def _tensors(values: Any) -> list[Any]:
    groups = (each.fields if isinstance(each, relax.Tuple) else [each] for each in values)
    return [value for group in groups for value in group]


def _computes(call: Any) -> bool:
    """Whether it gives floats, in a way that does not depend on their width."""
    types = call.ty.fields if isinstance(call.ty, relax.TupleType) else [call.ty]
    gives_floats = all("float" in str(getattr(each, "dtype", "")) for each in types)
    operator = operator_of(call)
    is_plain = operator and call.op.get_attr("FLegalize") and operator not in _STEPS.split()
    return bool(gives_floats and is_plain) and not operator.startswith(("call_", "memory."))


@relax.expr_functor.mutator
class _Widener(relax.PyExprMutator):
    """Each result is still rounded to its type. That is dead code if all read the wide one."""

    def __init__(self, module: tvm.IRModule) -> None:
        super().__init__(module)
        self._wide: dict[Any, Any] = {}
        self._casts: set[Any] = set()

    def _source(self, value: Any) -> Any:
        """What defines it, or else the variable that has a wide twin."""
        while isinstance(value, tvm.ir.Var) and value not in self._wide:
            if (bound := self.lookup_binding(value)) is None:
                break
            is_field = isinstance(bound, relax.TupleGetItem)
            if is_field and isinstance(whole := self._source(bound.tuple_value), relax.Tuple):
                bound = whole.fields[bound.index]
            value = bound
        return value

    def _is_stored(self, value: Any) -> bool:
        return dtype_of(value) in _NARROW and self._source(value) not in self._wide

    def _widened(self, value: Any) -> Any:
        if isinstance(value, relax.Tuple):
            return relax.Tuple([*map(self._widened, value.fields)])
        if self._is_stored(value):
            return relax.op.astype(value, "float32")
        return self._wide.get(self._source(value), value)

    def _rounded(self, wide: Any, kind: Any) -> Any:
        wide = self.builder_.emit(wide)
        if isinstance(kind, relax.TupleType):
            fields = enumerate(kind.fields)
            return relax.Tuple([self._rounded(relax.TupleGetItem(wide, n), k) for n, k in fields])
        if dtype_of(wide) == str(kind.dtype):
            return wide
        self._wide[narrow := self.builder_.emit(relax.op.astype(wide, kind.dtype))] = wide
        return narrow

    def _product(self, call: Any) -> Any:
        """The factor that is broadcast must be wide: the first, unless that is the weights."""
        first, second = call.args
        is_weight = [is_constant(self._source(each)) for each in call.args]
        if is_weight != [True, False]:
            first = self._widened(first)
        if is_weight == [True, False] or not self._is_stored(second) or is_depthwise(call):
            second = self._widened(second)
        return with_operands(call, first, second, "float32")

    def _cast(self, call: Any) -> Any:
        """A cast straight back means its rounding."""
        (x,) = call.args
        if dtype_of(call) == "float32" and self._source(x) not in self._casts:
            return self._wide.get(self._source(x), call)
        if (
            dtype_of(call) not in _NARROW
            or dtype_of(x) != "float32"
            or is_constant(self._source(x))
        ):
            return call
        self._casts.add(narrow := self._rounded(x, call.ty))
        return narrow

    def visit_call_(self, call: Any) -> Any:
        call = self.builder_.normalize(self.visit_expr_post_order(call))
        is_tuple = [isinstance(each.ty, relax.TupleType) for each in call.args]
        operands = [self._source(x) if t else x for x, t in zip(call.args, is_tuple, strict=True)]
        narrow = [each for each in _tensors(operands) if dtype_of(each) in _NARROW]
        if operator_of(call) == "astype":
            return self._cast(call)
        if not (narrow and _computes(call)):
            return call
        if operator_of(call) in _MOVES.split():
            varying = [each for each in narrow if not is_constant(self._source(each))]
            if not varying or any(map(self._is_stored, varying)):
                constant = folded(call, [*map(self._source, call.args)])
                return call if constant is None else constant
        if operator_of(call) in PRODUCTS and dtype_of(call) in (*_NARROW, "float32"):
            return self._rounded(self._product(call), call.ty)
        return self._rounded(
            tvm.ir.Call(call.op, [*map(self._widened, operands)], call.attrs), call.ty
        )


def in_float32(module: tvm.IRModule, target: Target) -> tvm.IRModule:
    dtypes = {dtype_of(each) for call in calls_of(module) for each in _tensors([call, *call.args])}
    if target.kind.name != "llvm" or dtypes.isdisjoint(_NARROW):
        return module
    module = module.clone()
    for name, function in relax_functions(module):
        module[name] = _Widener(module).visit_expr(function)
    return tidied(module)
