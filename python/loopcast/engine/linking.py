"""From a prepared model to the engine's demands, and from the tasks' choices to its library."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import tvm

from loopcast.engine.ranged import Plan, piece_demands, plan_of
from loopcast.engine.run import Run
from loopcast.engine.task import Demand, Task
from loopcast.engine.trial import Trial
from loopcast.graph.link import Compiled, Linker, Packing
from loopcast.graph.tasks import Callee, ModelKernel
from loopcast.graph.views import Views
from loopcast.lowering.module import packing_symbol
from loopcast.lowering.piece_tables import kernel_table
from loopcast.lowering.pieces import cut_into_pieces, has_ranges
from loopcast.lowering.prepacking import host_packer, split_packing
from loopcast.lowering.schedules import replay
from loopcast.targets.cross import is_cross


def demands_of(kernels: Sequence[ModelKernel]) -> list[Demand]:
    return [Demand.to_link(each.workload, each.calls, each.obstacle) for each in kernels]


class ModelLinker:
    """Its files go in `folder`. `demands` are for the tasks that it links.

    A kernel with ranges of sizes has a task for each size of its pieces, or a general program.
    """

    def __init__(
        self,
        prepared: tvm.IRModule,
        views: Views,
        kernels: Sequence[ModelKernel],
        run: Run,
        folder: Path,
    ) -> None:
        self._linker = Linker(prepared, run.target, folder, run.approximates, views)
        self.views_with = self._linker.views_with
        self._threads = run.threads
        self._is_foreign = not run.threads or is_cross(run.target)
        self._compiled: dict[Trial, Compiled] = {}
        ranged = [each for each in kernels if has_ranges(each.workload.module["main"])]
        fixed = [each for each in kernels if each not in ranged]
        demands = demands_of(fixed)
        self._fixed = [(k, demand.symbol) for k, demand in zip(fixed, demands, strict=True)]
        self._cut = []
        self._ranged = sum(not each.obstacle for each in ranged)
        for each in ranged:
            pieces = cut_into_pieces(each.workload.module["main"])
            if pieces and pieces.are_worthwhile:
                options = each.calls, run.approximates, each.callees[0].constants
                own = piece_demands(each.workload.name, pieces, *options)
                self._cut.append((each, pieces, {sizes: d.symbol for sizes, d in own.items()}))
                demands += own.values()
        merged: dict[str, Demand] = {}
        for demand in demands:
            earlier = merged.get(demand.symbol)
            calls = demand.calls + (earlier.calls if earlier else 0)
            merged[demand.symbol] = dataclasses.replace(earlier or demand, calls=calls)
        self.demands = [*merged.values()]
        self.plans: list[Plan] = []  # Of the library that was linked last.

    @property
    def general_kernels(self) -> int:
        return self._ranged - len(self.plans)

    def _packing(self, choice: Trial) -> Packing | None:
        if (position := (kernel := choice.kernel).packed) is None:
            return None
        if self._is_foreign:
            packing = split_packing(replay(choice.workload.serialized, choice.trace).mod["main"])
            assert packing
            pack = host_packer(packing)
        else:
            pack = tvm.runtime.load_module(str(kernel.path))[packing_symbol(kernel.symbol)]
        dtype, shape = kernel.signature[position]
        return Packing(position, dtype, shape, pack)

    def _compiled_form(self, choice: Trial) -> Compiled:
        if choice not in self._compiled:
            objects = (choice.kernel.path.with_suffix(".o"),)
            on_device = choice.kernel.path.with_suffix(".gpu")
            module = on_device.read_bytes() if on_device.exists() else b""
            packing = self._packing(choice)
            self._compiled[choice] = Compiled(choice.kernel.symbol, objects, packing, module)
        return self._compiled[choice]

    def _in_pieces(self, plan: Plan, symbol: str) -> Compiled:
        programs, operands = [*map(self._compiled_form, plan.programs)], plan.pieces.operands
        if packing := programs[0].packing:
            packing = packing._replace(position=operands[packing.position].argument)
        symbols = [each.symbol for each in programs]
        table = kernel_table(symbol, plan.ladders, operands, symbols, self._threads)
        return Compiled(symbol, tuple(each.objects[0] for each in programs), packing, table=table)

    def link(self, tasks: Sequence[Task], library: Path) -> None:
        by_symbol = {each.demand.symbol: each for each in tasks}
        kernels: dict[Callee, Compiled] = {}
        for kernel, symbol in self._fixed:
            if choice := by_symbol[symbol].choice:
                kernels |= dict.fromkeys(kernel.callees, self._compiled_form(choice))
        self.plans = []
        for kernel, pieces, symbols in self._cut:
            if plan := plan_of(pieces, {sizes: by_symbol[own] for sizes, own in symbols.items()}):
                compiled = self._in_pieces(plan, f"pieces_{len(self.plans)}")
                kernels |= dict.fromkeys(kernel.callees, compiled)
                self.plans.append(plan)
        self._linker.link(kernels, library)
