"""Live progress on standard error."""

import threading
from time import monotonic
from types import TracebackType

from rich import progress
from rich.console import Console

from loopcast.base.terminal import escaped

# With no terminal to draw a bar on, a stage is printed after this much silence; and again after
# the longer one, if it has not moved.
_SILENCE_SECONDS, _STANDSTILL_SECONDS = 1.5, 5.0
_TICK_SECONDS = 0.25


class Progress:
    """Lines as things happen and, on a terminal, a bar under them. Threads may share it."""

    def __init__(self, quiet: bool = False) -> None:
        console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False)
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            console=console,
            transient=True,
            redirect_stdout=False,
            # Drawing takes processor time, which a kernel that is being timed should have.
            refresh_per_second=1,
            disable=quiet or not console.is_terminal,
        )
        self._task = self._bar.add_task("Starting", total=None)
        self._stage, self._spoken = "", monotonic()
        self._has_ended = threading.Event()

    def __enter__(self) -> "Progress":
        self._bar.start()
        if self._bar.disable and not self._bar.console.quiet:
            threading.Thread(target=self._break_silences, daemon=True).start()
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self._has_ended.set()
        if not self._bar.disable:
            self._bar.stop()

    def _break_silences(self) -> None:
        start, told = monotonic(), ""
        while not self._has_ended.wait(_TICK_SECONDS):
            stage, silence = self._stage, monotonic() - self._spoken
            if stage and silence >= (_STANDSTILL_SECONDS if stage == told else _SILENCE_SECONDS):
                self.line(f"{stage} ({monotonic() - start:.0f} s)")
                told = stage

    def stage(self, name: str, done: int = 0, total: int | None = None) -> None:
        self._stage = f"{name}: {done} of {total}" if total else name
        self._bar.tasks[0].total = total  # `update` would take None for no change.
        self._bar.update(self._task, description=name, completed=done, refresh=True)

    def line(self, text: str) -> None:
        self._spoken = monotonic()
        self._bar.console.print(escaped(text), soft_wrap=True)


def duration(seconds: float) -> str:
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("us", 1e-6)
    return f"{seconds / size:.4g} {unit}"
