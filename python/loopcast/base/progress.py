"""Live progress on standard error."""

from types import TracebackType

from rich import progress
from rich.console import Console


class Progress:
    """Lines as things happen and, on a terminal, a bar under them."""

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

    def __enter__(self) -> "Progress":
        self._bar.start()
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def stage(self, name: str, done: int, total: int | None) -> None:
        self._bar.update(self._task, description=name, completed=done, total=total, refresh=True)

    def line(self, text: str) -> None:
        self._bar.console.print(text, soft_wrap=True)


def duration(seconds: float) -> str:
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("us", 1e-6)
    return f"{seconds / size:.4g} {unit}"
