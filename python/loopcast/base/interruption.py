"""Ends a command at once on Ctrl-C or SIGTERM, even while it is deep in C.

Nothing unwinds, and nothing has to: what is on the disk is whole at every moment.
"""

import contextlib
import dataclasses
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

from loopcast.base.cleanup import tidy_up

# For files that belong together to be finished.
_GRACE_SECONDS = 0.8
_SHOW_CURSOR = b"\r\x1b[2K\x1b[?25h"


@dataclasses.dataclass
class _State:
    is_signalled: bool = False
    is_publishing: bool = False
    result: dict[str, Any] | None = None
    render: Callable[[dict[str, Any]], str] | None = None


_state, _writing = _State(), threading.Lock()


def _halt_if_signalled() -> None:
    """Leaves the rest to the watching thread."""
    if _state.is_signalled and not _state.is_publishing:
        threading.Event().wait()


@contextlib.contextmanager
def publishing(result: dict[str, Any]) -> Iterator[None]:
    """While `result` is written. From then on, it is what an interrupted command prints."""
    _state.is_publishing = True
    try:
        with _writing:
            yield
            _state.result = result
    finally:
        _state.is_publishing = False
    _halt_if_signalled()


def print_result_with(render: Callable[[dict[str, Any]], str]) -> None:
    _state.render = render


def _watch(descriptor: int) -> None:
    number = os.read(descriptor, 1)[0]
    _state.is_signalled, status = True, 128 + number
    try:
        _writing.acquire(timeout=_GRACE_SECONDS)
        # Not through Python's streams, whose locks the halted thread may hold.
        os.write(2, _SHOW_CURSOR if os.isatty(2) else b"")
        os.write(2, b"loopcast: interrupted. Run the same command again to go on.\n")
        if _state.result and _state.render:
            os.write(1, os.fsencode(_state.render(_state.result) + "\n"))
            status = 0 if number == signal.SIGINT else status
    finally:
        tidy_up()
        os._exit(status)


def _note_signal(*_: object) -> None:
    _state.is_signalled = True
    _halt_if_signalled()


def end_on_signals() -> None:
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing)
    threading.Thread(target=_watch, args=(reading,), daemon=True).start()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _note_signal)
