"""MiniLM from one library for all lengths, against onnxruntime: lengths.py [SECONDS]"""

import functools
import json
import statistics
import sys

import numpy as np
from common import publish, table
from networks import network_file
from served import quartiles, raced, ratio, session_of, summary_of, tuned
from slots import time_slot

import loopcast

LENGTHS = (1, 3, 7, 13, 31, 64, 101, 128, 257, 512)
# Libraries for one length each, which get no trials.
FIXED = (13, 128, 512)
ROUNDS, WORDS = 11, 30000


def race(threads: str, ranged: str, *fixed: str) -> None:
    session = session_of(network_file("minilm"), int(threads))
    library, others = (
        loopcast.load(ranged),
        dict(zip(FIXED, map(loopcast.load, fixed), strict=False)),
    )
    generator, times = np.random.default_rng(1), {}
    for length in LENGTHS:
        ids = generator.integers(0, WORDS, (1, length))
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids % 2}
        calls = [functools.partial(session.run, None, feed), functools.partial(library, **feed)]
        calls += [functools.partial(others[length], **feed)] if length in others else []
        (expected,) = calls[0]()
        for call in calls[1:]:
            np.testing.assert_allclose(call(), expected, rtol=0, atol=1e-4 * abs(expected).max())
        rounds = [[time_slot(call, int(threads)) for call in calls] for _ in range(ROUNDS)]
        times[length] = [*zip(*rounds, strict=True)]
    print(json.dumps(times))


def main(seconds: str = "200") -> None:
    model, rows, costs = network_file("minilm"), [], []
    for threads in (1, 2):
        folder = functools.partial(tuned, "lengths", model, threads=threads)
        fixed = [folder([f"input_ids=1x{length}"], seconds=0) for length in FIXED]
        untimed, timed = (folder(["input_ids=1x1..512"], seconds=n) for n in (0, int(seconds)))
        times = raced(__file__, threads, timed, *fixed)
        for length, (theirs, ours, *own) in times.items():
            milliseconds = (f"{1e3 * statistics.median(each):.2f}" for each in (theirs, ours))
            against = quartiles(own[0], ours) if own else ""
            rows.append([threads, length, *milliseconds, quartiles(theirs, ours), against])
        mean = statistics.geometric_mean(ratio(*each[:2]) for each in times.values())
        rows.append([threads, "**Geometric mean**", "", "", f"**{mean:.2f}**", ""])
        folders = fixed[1], untimed
        walls = [summary_of(each)["wall_seconds"] for each in folders]
        sizes = [f"{(each / 'module.so').stat().st_size / 1e6:.1f}" for each in folders]
        costs.append([threads, *(f"{s:.0f}" for s in walls), f"{walls[1] / walls[0]:.1f}", *sizes])
    budget = f"{seconds} s of tuning" if int(seconds) else "no trials"
    publish(
        "lengths",
        "One library for all lengths",
        f"MiniLM for 1 to 512 tokens, with {budget}, called through `loopcast.load`. A speed is "
        f"the median of {ROUNDS} rounds' ratios, with their quartiles. A library for one length "
        "had no trials.",
        table(
            [
                "Threads",
                "Length",
                "onnxruntime, ms",
                "Ours, ms",
                "Against onnxruntime",
                "Against a library for that length",
            ],
            rows,
        ),
        "Compiling with no trials and an empty cache, once each.",
        table(
            ["Threads", "For 128, s", "For 1..512, s", "Ratio", "For 128, MB", "For 1..512, MB"],
            costs,
        ),
    )


if __name__ == "__main__":
    race(*sys.argv[2:]) if sys.argv[1:2] == ["race"] else main(*sys.argv[1:])
