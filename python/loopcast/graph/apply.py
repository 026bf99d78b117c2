"""Puts a database's schedules into a prepared model, and packs its constants."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import tvm
from tvm import relax, tirx
from tvm.target import Target

from loopcast.base.errors import DataError, InputError, data_errors
from loopcast.database.contents import Database, Record
from loopcast.formats.modules import identity_of, parse_plan
from loopcast.graph.bindings import relax_functions
from loopcast.graph.tasks import callee_of, kernel_of
from loopcast.lowering.algorithms.programs import Algorithms, plans_for, problem_of
from loopcast.lowering.algorithms.stages import IN_CALL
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
        self, module: tvm.IRModule, database: Database, target: Target, libm: bool
    ) -> None:
        super().__init__(module)
        self._module, self._target, self._libm = module, target, libm
        self._records, self._schedules = (database.fastest(target, each) for each in (True, False))
        self.kernels: dict[tuple[object, Sequence[int]], _Scheduled | None] = {}

    def _record(self, kernel: tvm.IRModule, constants: Sequence[int]) -> Record | None:
        """A plan may need constant weights, and leave to approximate."""
        record = self._records.get(key := identity_of(kernel))
        if record is None or not record.plan:
            return record
        problem = problem_of(marked(kernel, False, constants)["main"])
        fits = plans_for(problem, self._target, Algorithms(may_approximate=not self._libm))
        packs_ahead = IN_CALL not in parse_plan(record.plan)
        is_unpacked = problem and problem.sizes.get(IN_CALL) and packs_ahead
        return record if fits and not is_unpacked else self._schedules.get(key)

    def _replayed(self, kernel: tvm.IRModule, record: Record) -> _Scheduled:
        approximate = not self._libm and self._target.kind.name == "llvm"
        try:
            with data_errors():
                schedule = apply_steps(marked(kernel, approximate), record.steps)
        except DataError as error:
            raise InputError(
                f"TVM cannot replay {record.place}. Mend the database with loopcast db repair."
            ) from error
        return _Scheduled(expand_approximations(schedule.mod["main"]))

    def _scheduled(self, kernel: tvm.IRModule, constants: Sequence[int]) -> _Scheduled | None:
        if (key := (identity_of(kernel), constants)) not in self.kernels:
            record = self._record(kernel, constants)
            self.kernels[key] = self._replayed(kernel, record) if record else None
        return self.kernels[key]

    def visit_call_(self, call: Any) -> Any:
        call = self.visit_expr_post_order(call)
        kernel = kernel_of(self._module, call)
        if (
            kernel is None
            or (scheduled := self._scheduled(kernel, callee_of(call).constants)) is None
        ):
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
    applier = _Applier(module, database, target, not approximate)
    for name, function in relax_functions(module):
        applier.builder_.update_func(name, applier.visit_expr(function))
    module = relax.transform.DeadCodeElimination()(applier.builder_.get())
    hits = {identity for (identity, _), each in applier.kernels.items() if each}
    return Applied(module, len(hits), len({identity for identity, _ in applier.kernels}))
