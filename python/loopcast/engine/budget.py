"""How many trials are left, by their number and by the clock."""

import math
from time import monotonic

from loopcast.search.searcher import batch_size

# Checking the finalists and timing them again takes about as long as this many trials.
_FINAL_TRIALS = 5


class Budget:
    """Either limit may be None. The clock starts now."""

    def __init__(self, trials: int | None, seconds: float | None) -> None:
        self.trials = trials
        self.start = monotonic()
        self._seconds = math.inf if seconds is None else seconds
        self._search_start = self.start
        self._earlier = 0

    def seconds_left(self) -> float:
        return self.start + self._seconds - monotonic()

    def _affordable(self, done: int) -> float:
        """Trials that the time still allows, at the pace so far."""
        pace = (monotonic() - self._search_start) / (done - self._earlier)
        return max(self.seconds_left() / pace - _FINAL_TRIALS, 0)

    def _left(self, done: int) -> float:
        by_number = math.inf if self.trials is None else max(self.trials - done, 0)
        return min(by_number, self._affordable(done) if done > self._earlier else math.inf)

    def resume(self, done: int) -> None:
        """Trials of earlier runs count towards the number, and not towards the time."""
        self._earlier = done

    def next_batch(self, done: int) -> int:
        """The first has a trial however late it is, since that is what gives a result."""
        if done == self._earlier:
            self._search_start = monotonic()
            if self.seconds_left() <= 0:
                return int(min(self._left(done), 1))
        return int(min(batch_size(self.trials or done), self._left(done)))

    def spent(self, done: int) -> float:
        return done / (done + self._left(done)) if done else 0.0
