"""One line of statistics for each trial."""

import math
from collections.abc import Sequence

from loopcast.base.progress import duration
from loopcast.formats.outcome import Outcome


class TrialLog:
    def __init__(self, operations: float, earlier: Sequence[float | None] = ()) -> None:
        self._operations = operations
        self._trials = len(earlier)
        self._best = min(filter(None, earlier), default=math.inf)

    def _speed(self, seconds: float) -> str:
        return f"{duration(seconds):>9} {self._operations / seconds / 1e9:8.2f} GFLOP/s"

    def describe(self, outcome: Outcome) -> str:
        self._trials += 1
        if not outcome.seconds:
            return f"Trial {self._trials:3}: {' '.join(str(outcome.message).split())[:300]}"
        self._best = min(self._best, outcome.seconds)
        own, best = self._speed(outcome.seconds), self._speed(self._best)
        return f"Trial {self._trials:3}: {own}   best {best}"
