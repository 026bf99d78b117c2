"""Records for a database that stock TVM holds open."""

from collections.abc import Iterable
from typing import Any

import tvm
from tvm.s_tir import meta_schedule as ms
from tvm.s_tir.schedule import Trace

from loopcast.database.contents import FAILED_SECONDS


def commit(
    database: ms.Database,
    module: tvm.IRModule,
    target: tvm.target.Target,
    records: Iterable[tuple[Trace, Any, float | None]],
) -> None:
    """Adds records, each given as a trace, its arguments' description, and its time or None."""
    workload = database.commit_workload(module)
    for trace, args_info, seconds in records:
        times = [seconds or FAILED_SECONDS]
        database.commit_tuning_record(
            ms.database.TuningRecord(trace, workload, times, target, args_info)
        )
