"""Times one library's call, in a process that holds several."""

import statistics
import time

SLOT_SECONDS = 0.004


def wait_for_idle_threads() -> None:
    """Each library's workers spin for a while, which would rob the next of a core."""
    for _ in range(500):
        before = time.process_time()
        time.sleep(0.005)
        if time.process_time() - before < 0.001:
            return


def time_slot(call, threads: int) -> float:
    if threads > 1:
        wait_for_idle_threads()
    for _ in ("warming", "timing"):
        samples: list[float] = []
        while sum(samples) < SLOT_SECONDS:
            start = time.perf_counter()
            call()
            samples.append(time.perf_counter() - start)
    return statistics.median(samples)
