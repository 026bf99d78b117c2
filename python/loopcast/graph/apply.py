"""Puts a database's schedules into a prepared model, and packs its constants."""

import functools
from typing import Any, NamedTuple

import tvm
from tvm import relax, tirx
from tvm.target import Target

from loopcast.base.errors import DataError, InputError, data_errors
from loopcast.database.contents import Database, Record
from loopcast.formats.modules import identity_of
from loopcast.graph.bindings import relax_functions
from loopcast.graph.tasks import callee_of, kernel_of
from loopcast.lowering.approximations import expand_approximations
from loopcast.lowering.marks import marked
from loopcast.lowering.prefetching import with_prefetching
from loopcast.lowering.prepacking import host_packer, split_packing
from loopcast.lowering.schedules import apply_steps


class Applied(NamedTuple):
    """Of the model's distinct kernels, `hits` got a schedule."""

    module: tvm.IRModule
    hits: int
    kernels: int


class _Scheduled:
    def __init__(self, function: tirx.PrimFunc) -> None:
        self.function = function.with_attr("tirx.is_scheduled", True).without_attr("global_symbol")
        self.packing = split_packing(self.function)

    @functools.cached_property
    def _pack(self) -> Any:
        assert self.packing
        return host_packer(self.packing)

    def packed(self, constant: Any) -> Any:
        assert self.packing
        layout = self.packing.pack.params[1].ty
        tensor = tvm.runtime.empty([*map(int, layout.shape)], str(layout.dtype))
        self._pack(constant.value, tensor)
        return relax.const(tensor)


@relax.expr_functor.mutator
class _Applier(relax.PyExprMutator):
    def __init__(
        self, module: tvm.IRModule, records: dict[object, Record], approximate: bool
    ) -> None:
        super().__init__(module)
        self._module, self._records, self._approximate = module, records, approximate
        self.kernels: dict[object, _Scheduled | None] = {}

    def _scheduled(self, kernel: tvm.IRModule) -> _Scheduled | None:
        key = identity_of(kernel)
        if self.kernels.setdefault(key) is None and key in self._records:
            record = self._records[key]
            try:
                with data_errors():
                    schedule = apply_steps(marked(kernel, self._approximate), record.steps)
            except DataError as error:
                raise InputError(
                    f"TVM cannot replay {record.place}. Mend the database with loopcast db repair."
                ) from error
            self.kernels[key] = _Scheduled(expand_approximations(schedule.mod["main"]))
        return self.kernels[key]

    def visit_call_(self, call: Any) -> Any:
        call = self.visit_expr_post_order(call)
        kernel = kernel_of(self._module, call)
        if kernel is None or (scheduled := self._scheduled(kernel)) is None:
            return call
        function, arguments = scheduled.function, [*call.args[1].fields]
        if (packing := scheduled.packing) and packing.position in callee_of(call).constants:
            function = with_prefetching(packing.kernel, packing.position)
            arguments[packing.position] = scheduled.packed(arguments[packing.position])
        name = self.builder_.add_func(function, f"{call.args[0].name_hint}_tuned")
        return tvm.ir.Call(call.op, [name, relax.Tuple(arguments)], call.attrs, call.ty_args)


def apply_database(
    module: tvm.IRModule, database: Database, target: Target, approximate: bool
) -> Applied:
    """Takes each kernel's fastest record for the target."""
    applier = _Applier(module, database.fastest(target), approximate and target.kind.name == "llvm")
    for name, function in relax_functions(module):
        applier.builder_.update_func(name, applier.visit_expr(function))
    module = relax.transform.DeadCodeElimination()(applier.builder_.get())
    kernels = applier.kernels.values()
    return Applied(module, sum(each is not None for each in kernels), len(kernels))
