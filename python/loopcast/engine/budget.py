"""How many trials are left, by their number and by the clock."""

import math
from time import monotonic


class Budget:
    """Either limit may be None. The clock starts now."""

    def __init__(self, trials: int | None, seconds: float | None) -> None:
        self.trials, self.seconds = trials, seconds
        self.start = monotonic()
        self.done = 0
        # What finishing will take: so many trials' time for the finals, and seconds for the rest.
        self.closing_trials = self.closing_seconds = 0.0
        self._first_trial = self.start
        self._earlier = 0

    def seconds_left(self) -> float:
        return math.inf if self.seconds is None else self.start + self.seconds - monotonic()

    def resume(self, done: int) -> None:
        """Trials of earlier runs count towards the number, and not towards the time."""
        self.done = self._earlier = done

    def start_trials(self) -> None:
        self._first_trial = monotonic()

    @property
    def pace(self) -> float | None:
        """Seconds a trial, once there has been one."""
        made = self.done - self._earlier
        return (monotonic() - self._first_trial) / made if made else None

    @property
    def trials_left(self) -> float:
        """There is a first trial however late it is, since that is what gives a time."""
        by_number = math.inf if self.trials is None else max(self.trials - self.done, 0)
        seconds = self.seconds_left() - self.closing_seconds
        if not (pace := self.pace):
            return min(by_number, math.inf if seconds > 0 else 1)
        return min(by_number, max(seconds / pace - self.closing_trials, 0))
