"""A schedule that has been built, with what is known of it."""

import dataclasses
import json
from typing import Any

from loopcast.engine.verify import Check, Verifier
from loopcast.formats.outcome import Outcome
from loopcast.measure.timing import Kernel
from loopcast.workloads.workload import Workload


@dataclasses.dataclass(eq=False)
class Trial:
    """`outcome` is empty until it is timed or fails, and `check` is None until it is checked."""

    workload: Workload  # Its variant's.
    trace: str
    kernel: Kernel
    outcome: Outcome = dataclasses.field(default_factory=Outcome)
    mapping: dict[str, Any] | None = None
    missing_tile: str | None = None  # Why its code does not show the mapping.
    predicted_seconds: float | None = None
    check: Check | None = None

    @property
    def steps(self) -> Any:
        return json.loads(self.trace)

    def passes(self, verifier: Verifier) -> bool:
        """It is checked only once. One that is wrong gets that as its outcome.

        One of which the interpreter can say nothing passes, and stays unverified.
        """
        if self.check is None and not self.outcome.failure:
            self.check = verifier.check(self.kernel)
            if detail := self.check.failure(verifier.tolerance):
                self.outcome = Outcome(failure="wrong_result", detail=detail)
        return not self.outcome.failure
