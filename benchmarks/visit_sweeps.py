"""What a first visit to a GPU measures: three sweeps, each in a bundle of its own."""

import dataclasses
from pathlib import Path

import tvm
from common import ROOT
from tensor_suite import CONVOLUTIONS, PRODUCTS

from loopcast.base.progress import Progress
from loopcast.base.settings import read_yaml, settings_from
from loopcast.collecting.bundled import collect_through
from loopcast.collecting.sweep import Sweep
from loopcast.lowering.widening import has_narrow_sums, widened
from loopcast.workloads.workload import Workload, load_workload

CONFIGS = ROOT / "configs" / "visit"
# In the order that they run in, the most telling first.
PARTS = ("checks", "suite", "programs")
# The others have no schedule, or need values.
_CASES = ["argmax", "dense_row_f16", "fill_int64", "gather", "log_softmax_f16", "matmul_u8s8"]
_CASES += ["one_element", "pool_grad", "prime_matmul", "scale_shift_f64"]
_ADDED = {
    "checks": [str(ROOT / "tests" / "cases" / f"{name}.py") for name in _CASES],
    "suite": [f"{each},dtype=float16" for each in [*PRODUCTS, *CONVOLUTIONS]],
}


def sweep_of(part: str, device: str, configs: Path) -> Sweep:
    sweep = settings_from(Sweep, read_yaml(configs / f"{part}.yaml") | {"device": device})
    added = _ADDED.get(part, []) if configs.resolve() == CONFIGS else []
    return dataclasses.replace(sweep, workloads=[*sweep.workloads, *added])


def _with_wide_sums(workload: Workload) -> Workload:
    """As `tune` computes a long narrow sum, and as cuBLAS does."""
    function = workload.module["main"]
    wide = widened(function) if has_narrow_sums(function) else None
    return workload if wide is None else Workload(workload.name, tvm.IRModule({"main": wide}))


def exchange(part: str, folder: Path, device: str, configs: Path, writes: bool) -> dict:
    """Takes the part's results into `folder`/measured; and if it `writes`, completes its bundle."""
    sweep = sweep_of(part, device, configs)
    workloads = [_with_wide_sums(load_workload(each)) for each in sweep.sources()]
    places = folder / "visit" / part, sweep, workloads, folder / "measured" / part
    with Progress() as progress:
        return collect_through(*places, progress, writes)
