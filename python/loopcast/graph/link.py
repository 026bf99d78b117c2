"""Links a prepared model from the objects of kernels that are built already."""

import hashlib
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import tvm
from tvm import relax
from tvm.relax.op.builtin import alloc_tensor
from tvm.target import Target

from loopcast.graph.bindings import operator_of, relax_functions
from loopcast.graph.prepare import export
from loopcast.graph.tasks import Callee, callee_of
from loopcast.graph.views import IS_VIEW, View, Views
from loopcast.graph.weight_data import ConstantTable, Stored, store
from loopcast.lowering.approximations import APPROXIMATE
from loopcast.lowering.general import general_program
from loopcast.lowering.piece_tables import view_table
from loopcast.lowering.pieces import has_ranges
from loopcast.targets.hardware import target_threads


class Packing(NamedTuple):
    """`pack(constant, packed)` makes a kernel's argument at `position`."""

    position: int
    dtype: str
    shape: list[int]
    pack: Callable[[Any, Any], None]


class Compiled(NamedTuple):
    """One that runs in pieces has an object for each program, and the C source of a `table`."""

    symbol: str
    objects: tuple[Path, ...]
    packing: Packing | None
    device_module: bytes = b""
    table: str = ""


def view_symbol(name: str) -> str:
    """Of what calls that function's kernel on its views. Names come from users' files."""
    return f"views_{hashlib.sha256(name.encode()).hexdigest()[:16]}"


def _packed(tensor: Any, kernel: Compiled | None) -> Any:
    """For the kernel, if one is given."""
    if not (kernel and kernel.packing):
        return tensor
    packed = tvm.runtime.empty(kernel.packing.shape, kernel.packing.dtype)
    kernel.packing.pack(tensor, packed)
    return packed


class Linker:
    """It keeps the weights' files in `folder`, so that a later link packs only what is new."""

    def __init__(
        self,
        prepared: tvm.IRModule,
        target: Target,
        folder: Path,
        approximate: bool = False,
        views: Views | None = None,
    ) -> None:
        # Views need tensors of the runtime's own, so they are found first.
        self._module = relax.transform.RewriteDataflowReshape()(prepared)
        self._module = relax.transform.DeadCodeElimination()(self._module).clone()
        for name, function in self._module.functions_items():
            if isinstance(function, tvm.tirx.PrimFunc) and has_ranges(function):
                own = function.with_attr(APPROXIMATE, 1) if approximate else function
                self._module[name] = general_program(own, target_threads(target))
        self._views = views or {}
        if views:  # A call that writes into another's result is not pure.
            self._module = relax.transform.ToNonDataflow()(self._module)
            self._module = relax.transform.RemovePurityChecking()(self._module)
        self._target, self._folder = target, folder
        self._stored: dict[tuple[int, Path | None], Stored] = {}
        self._paths = (folder / f"constant-{number}" for number in itertools.count())

    def _store(self, tensor: Any, kernel: Compiled | None) -> Stored:
        key = tensor.__chandle__(), kernel.objects[0] if kernel else None
        if key not in self._stored:
            self._stored[key] = store(_packed(tensor, kernel), next(self._paths))
        return self._stored[key]

    def views_with(self, scheduled: Iterable[Callee]) -> Views:
        """Only a kernel that is built follows strides. If one is not, all views are copies."""
        needed = {name for name in self._views if IS_VIEW not in self._module[name].attrs}
        return self._views if needed <= {each.name for each in scheduled} else {}

    def link(self, kernels: Mapping[Callee, Compiled], library: Path) -> None:
        """Functions that are not among the `kernels` stay as they are, or get a general program."""
        table, objects = ConstantTable(), {o for each in kernels.values() for o in each.objects}
        for key in [each for each in self._stored if each[1] and each[1] not in objects]:
            self._stored.pop(key).path.unlink()

        def lookup(constant: Any, kernel: Compiled | None) -> Any:
            if self._target.kind.name == "cuda":  # TVM copies them to it, from the executable.
                return relax.const(_packed(constant.value, kernel)) if kernel else constant
            return table.lookup(self._store(constant.value, kernel))

        caller = _Caller(self._module, kernels, lookup, self.views_with(kernels))
        for name, function in relax_functions(self._module):
            caller.builder_.update_func(name, caller.visit_expr(function))
        extras = [*sorted(objects), *table.write_sources(self._folder)]
        on_device = {each.device_module: None for each in kernels.values() if each.device_module}
        tables = [*{each.table: None for each in kernels.values() if each.table}, *caller.tables]
        export(caller.builder_.get(), self._target, library, extras, [*on_device], tables)


@relax.expr_functor.mutator
class _Caller(relax.PyExprMutator):
    """Calls the kernels by their symbols, and takes constants from the library's own data."""

    def __init__(
        self,
        module: tvm.IRModule,
        kernels: Mapping[Callee, Compiled],
        lookup: Callable[[Any, Compiled | None], Any],
        views: Views,
    ) -> None:
        super().__init__(module)
        self._module, self._kernels, self._lookup, self._views = module, kernels, lookup, views
        self._wholes: dict[str, Any] = {}
        self.tables: list[str] = []

    def _whole(self, name: str) -> Any:
        """That function's result, which is allocated when its first part is written."""
        if name not in self._wholes:
            kind = self._module[name].params[-1].ty
            shape = relax.ShapeExpr([*map(int, kind.shape)])
            self._wholes[name] = self.builder_.emit(alloc_tensor(shape, str(kind.dtype), 0))
        return self._wholes[name]

    def _described(self, name: str, position: int, view: View) -> tuple[object, ...]:
        """As an lc_view."""
        whole = [*map(int, self._module[view.whole].params[-1].ty.shape)]
        strides = [math.prod(whole[axis + 1 :]) for axis in range(len(whole))]
        shape = [*map(int, self._module[name].params[position].ty.shape)]
        return position, view.start * strides[view.axis], shape, strides

    def _on_views(self, name: str, kernel: Compiled | None, arguments: list[Any]) -> Any:
        """The variable of a view stands for its whole, whose memory is planned as any other's."""
        views = self._views[name]
        arguments = [*arguments, None if len(arguments) in views else self._whole(name)]
        for position, view in views.items():
            arguments[position] = self._whole(view.whole)
        if kernel:
            symbol = view_symbol(name) if views else kernel.symbol
            described = [self._described(name, *each) for each in views.items()]
            self.tables += [view_table(symbol, kernel.symbol, described)] if views else []
            nothing = [relax.TupleType([])]
            self.builder_.emit(tvm.ir.Call(relax.ExternFunc(symbol), arguments, ty_args=nothing))
        return arguments[-1]

    def visit_call_(self, call: Any) -> Any:
        call = self.visit_expr_post_order(call)
        if operator_of(call) != "call_tir":
            return call
        callee, arguments = callee_of(call), [*call.args[1].fields]
        kernel = self._kernels.get(callee)
        if kernel is None and callee.name in self._views:
            return self._on_views(callee.name, None, arguments)
        if kernel is None and relax.analysis.has_reshape_pattern(self._module[call.args[0]]):
            return call
        for position in callee.constants:
            is_packed = kernel and kernel.packing and kernel.packing.position == position
            constant = self._lookup(arguments[position], kernel if is_packed else None)
            arguments[position] = self.builder_.emit(constant)
        if kernel is None:
            operands = [call.args[0], relax.Tuple(arguments), *[*call.args][2:]]
            return tvm.ir.Call(call.op, operands, call.attrs, call.ty_args)
        if callee.name in self._views:
            return self._on_views(callee.name, kernel, arguments)
        operands = [relax.ExternFunc(kernel.symbol), relax.Tuple(arguments)]
        return tvm.ir.Call(tvm.ir.Op.get("relax.call_dps_packed"), operands, None, call.ty_args)
