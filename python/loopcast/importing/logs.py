"""What the readers of both kinds of log share."""

import dataclasses
import statistics
from collections.abc import Callable
from typing import Any

from loopcast.workloads.workload import Workload

# Tuners mark a failure with 1e10 s, and `tune` an unmeasured choice with 1e9 s.
_NO_TIME = 1e9

FAILED = "it has no time"


class Dropped(Exception):
    """Leaves a record out. The report counts by `reason`, and shows the first `detail`."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail


@dataclasses.dataclass(frozen=True)
class Record:
    """A parsed record. `make_nest` is slow, may run on any thread, and may raise Dropped."""

    workload: Workload
    trace: str
    samples: list[float]
    target: dict[str, Any]
    version: str
    make_nest: Callable[[], bytes]

    @property
    def seconds(self) -> float:
        return statistics.fmean(self.samples)


def valid_times(times: Any) -> list[float]:
    samples = [float(each) for each in times or ()]
    if not samples or not all(0 < each < _NO_TIME for each in samples):
        raise Dropped(FAILED)
    return samples
