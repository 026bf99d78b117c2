"""Links a prepared model from the objects of kernels that are built already."""

import itertools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import tvm
from tvm import relax
from tvm.target import Target

from loopcast.graph.bindings import operator_of, relax_functions
from loopcast.graph.prepare import export
from loopcast.graph.tasks import Callee, callee_of
from loopcast.graph.weight_data import ConstantTable, Stored, store
from loopcast.lowering.approximations import APPROXIMATE
from loopcast.lowering.general import general_program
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
        self, prepared: tvm.IRModule, target: Target, folder: Path, approximate: bool = False
    ) -> None:
        # Views need tensors of the runtime's own, so they are found first.
        self._module = relax.transform.RewriteDataflowReshape()(prepared)
        self._module = relax.transform.DeadCodeElimination()(self._module).clone()
        for name, function in self._module.functions_items():
            if isinstance(function, tvm.tirx.PrimFunc) and has_ranges(function):
                own = function.with_attr(APPROXIMATE, 1) if approximate else function
                self._module[name] = general_program(own, target_threads(target))
        self._target, self._folder = target, folder
        self._stored: dict[tuple[int, Path | None], Stored] = {}
        self._paths = (folder / f"constant-{number}" for number in itertools.count())

    def _store(self, tensor: Any, kernel: Compiled | None) -> Stored:
        key = tensor.__chandle__(), kernel.objects[0] if kernel else None
        if key not in self._stored:
            self._stored[key] = store(_packed(tensor, kernel), next(self._paths))
        return self._stored[key]

    def link(self, kernels: Mapping[Callee, Compiled], library: Path) -> None:
        """Functions that are not among the `kernels` stay as they are, or get a general program."""
        table, objects = ConstantTable(), {o for each in kernels.values() for o in each.objects}
        for key in [each for each in self._stored if each[1] and each[1] not in objects]:
            self._stored.pop(key).path.unlink()

        def lookup(constant: Any, kernel: Compiled | None) -> Any:
            if self._target.kind.name == "cuda":  # TVM copies them to it, from the executable.
                return relax.const(_packed(constant.value, kernel)) if kernel else constant
            return table.lookup(self._store(constant.value, kernel))

        caller = _Caller(self._module, kernels, lookup)
        for name, function in relax_functions(self._module):
            caller.builder_.update_func(name, caller.visit_expr(function))
        extras = [*sorted(objects), *table.write_sources(self._folder)]
        on_device = {each.device_module: None for each in kernels.values() if each.device_module}
        tables = {each.table: None for each in kernels.values() if each.table}
        export(caller.builder_.get(), self._target, library, extras, [*on_device], [*tables])


@relax.expr_functor.mutator
class _Caller(relax.PyExprMutator):
    """Calls the kernels by their symbols, and takes constants from the library's own data."""

    def __init__(
        self,
        module: tvm.IRModule,
        kernels: Mapping[Callee, Compiled],
        lookup: Callable[[Any, Compiled | None], Any],
    ) -> None:
        super().__init__(module)
        self._module, self._kernels, self._lookup = module, kernels, lookup

    def visit_call_(self, call: Any) -> Any:
        call = self.visit_expr_post_order(call)
        if operator_of(call) != "call_tir":
            return call
        callee, arguments = callee_of(call), [*call.args[1].fields]
        kernel = self._kernels.get(callee)
        if kernel is None and relax.analysis.has_reshape_pattern(self._module[call.args[0]]):
            return call
        for position in callee.constants:
            is_packed = kernel and kernel.packing and kernel.packing.position == position
            constant = self._lookup(arguments[position], kernel if is_packed else None)
            arguments[position] = self.builder_.emit(constant)
        if kernel is None:
            operands = [call.args[0], relax.Tuple(arguments), *[*call.args][2:]]
            return tvm.ir.Call(call.op, operands, call.attrs, call.ty_args)
        operands = [relax.ExternFunc(kernel.symbol), relax.Tuple(arguments)]
        return tvm.ir.Call(tvm.ir.Op.get("relax.call_dps_packed"), operands, None, call.ty_args)
