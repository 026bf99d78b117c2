"""What runs built kernels: this machine or a tracker's servers, the PTX interpreter, or QEMU."""

import collections
import dataclasses

from loopcast.base.errors import ToolchainError
from loopcast.measure import board
from loopcast.measure.tracker import Tracker
from loopcast.measure.worker import Job, shared_worker
from loopcast.targets.hardware import usable_cores

# A server may die under any kernel. One that fails in a second session as well is the cause.
_KERNEL_STRIKES = 2
_SETUP_STRIKES = 3
# An unscheduled function may take minutes. One that takes longer is taken to hang.
ORIGINAL_TIMEOUT = 600.0


def blamed(reply: Job) -> int:
    """The place in its job of the kernel that was running, or -1."""
    return int(reply["board"][board.KERNEL])


@dataclasses.dataclass(frozen=True)
class Executor:
    """`shared_bytes` is the limit of an `interpreted` one's blocks.

    `emulator` is the command that runs a library under QEMU, and `triple` that of a tracker's
    servers if their architecture is not ours.
    """

    gpu: bool = False
    tracker: Tracker | None = None
    interpreted: bool = False
    shared_bytes: int = 0
    emulator: tuple[str, ...] = ()
    triple: str = ""

    @property
    def name(self) -> str:
        """As a summary's `verified_on` has it."""
        return "interpreter" if self.interpreted else "emulator" if self.emulator else "device"

    @property
    def gives_times(self) -> bool:
        return not (self.interpreted or self.emulator)

    @property
    def runs_references(self) -> bool:
        """Otherwise they are built for this machine's CPU, and run there."""
        return not (self.gpu or self.emulator)

    def servers(self) -> int:
        return self.tracker.servers() if self.tracker else 1

    def _settle(self, job: Job, reply: Job) -> Job:
        strikes: collections.Counter[int] = collections.Counter()
        while self.tracker and "failure" in reply:
            self.tracker.servers()
            place = blamed(reply)
            strikes[place] += 1
            if strikes[place] == (_SETUP_STRIKES if place < 0 else _KERNEL_STRIKES):
                break
            (reply,) = shared_worker().run([job], job["timeout"], exclusive=True)
        if "failure" in reply and blamed(reply) < 0:
            raise self.unusable(reply["detail"])
        return reply

    def unusable(self, detail: str | None) -> ToolchainError:
        if not self.tracker:
            return ToolchainError(f"Cannot run kernels: {detail}.")
        return ToolchainError(
            f"Cannot run kernels through {self.tracker}: {detail}. Check that the servers with "
            f"the key '{self.tracker.key}' are free, can be reached, and suit the target."
        )

    def run(self, jobs: list[Job], timeout: float) -> list[Job]:
        """All at once, each in a process or session of its own. A failure is some kernel's own."""
        jobs = [{**job, **vars(self), "timeout": timeout} for job in jobs]
        # Nothing may disturb a timing, and a GPU or an RPC server takes one job at a time.
        is_shared = self == LOCAL_CPU or not self.gives_times
        is_alone = not is_shared or any(job.get("timed") for job in jobs)
        replies = shared_worker().run(jobs, timeout, max(len(jobs), usable_cores()), is_alone)
        return list(map(self._settle, jobs, replies))


LOCAL_CPU = Executor()
