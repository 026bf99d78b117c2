"""Work on all cores, which an error or an interruption ends at once."""

import concurrent.futures as futures
from collections.abc import Callable, Sequence
from typing import TypeVar

from loopcast.base.progress import Progress
from loopcast.measure.worker import shared_worker
from loopcast.targets.hardware import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_in_threads(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    progress: Progress,
    stage: str,
    workers: int | None = None,
) -> list[Result]:
    """Threads suffice, as the work is in C, in TVM and in the worker's children."""
    progress.stage(stage, 0, len(items) if items[1:] else None)
    if len(items) == 1 or workers == 1:
        return [*map(work, items)]
    # One more than the cores, so that a job is ready whenever another ends.
    with futures.ThreadPoolExecutor(workers or usable_cores() + 1) as pool:
        started = [pool.submit(work, item) for item in items]
        try:
            for done, each in enumerate(futures.as_completed(started), 1):
                each.result()
                progress.stage(stage, done, len(items))
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            while running := [each for each in started if each.running()]:
                shared_worker().stop()  # They may be waiting for a job of minutes.
                futures.wait(running, timeout=0.1)
            raise
    return [each.result() for each in started]
