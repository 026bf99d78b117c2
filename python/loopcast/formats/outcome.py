"""The result of measuring one candidate, and its translation to and from TVM's."""

import dataclasses
import re
import statistics

from tvm.s_tir import meta_schedule as ms


@dataclasses.dataclass(frozen=True)
class Outcome:
    """Seconds for each call, or else a failure: build_ or run_, then error, crash or timeout."""

    samples: tuple[float, ...] = ()
    failure: str | None = None
    detail: str | None = None

    @property
    def seconds(self) -> float | None:
        return statistics.median(self.samples) if self.samples else None

    @property
    def message(self) -> str | None:
        return self.failure and f"{self.failure}: {self.detail}"

    def paired(self, reference: "Outcome", seconds: float | None) -> "Outcome":
        """What it would have been, had the reference beside it taken `seconds`."""
        scale = seconds / reference.seconds if seconds and reference.seconds else 1.0
        return dataclasses.replace(self, samples=tuple(scale * each for each in self.samples))

    def to_tvm(self) -> ms.runner.RunnerResult:
        # TVM's database ranks by the mean of what it is given, which one disturbed sample spoils.
        return ms.runner.RunnerResult(self.seconds and [self.seconds], self.message)

    @staticmethod
    def from_tvm(built: ms.builder.BuilderResult, ran: ms.runner.RunnerResult) -> "Outcome":
        """Also reads the results of other builders and runners."""
        message = built.error_msg or ran.error_msg
        if not message and ran.run_secs:
            return Outcome(tuple(float(seconds) for seconds in ran.run_secs))
        message = str(message or "no time was reported")
        if ours := re.fullmatch(r"((?:build|run)_\w+): (.*)", message, re.DOTALL):
            return Outcome(failure=ours[1], detail=ours[2])
        kind = "timeout" if "timeout" in message.lower() else "error"
        return Outcome(failure=f"{'build' if built.error_msg else 'run'}_{kind}", detail=message)
