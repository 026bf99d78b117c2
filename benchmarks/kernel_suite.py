"""All float32 kernels of the suite against their peers: kernel_suite.py [PART_OF_A_NAME ...]

With names, it prints only those, and publishes nothing. Only missing runs are made.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from common import publish, table
from tensor_suite import CONVOLUTIONS, OTHERS, PRODUCTS, TRIALS, Tuning
from tensorization import Race, against_vendor, hold_races, ratio

GROUPS = {
    "Matrix products": PRODUCTS,
    "ResNet's convolutions": [*CONVOLUTIONS],
    "Other operators": [*OTHERS, "depthwise:channels=96,side=28,kernel=3"],
}


def first_choice_row(title: str, races: dict[str, Race]) -> list[object]:
    gaps = {
        name: ratio(race.times[Tuning(name, trials=0)], race.times[Tuning(name)])
        for name, race in races.items()
    }
    worst = max(gaps, key=gaps.get)
    mean = statistics.geometric_mean(gaps.values())
    return [title, len(gaps), f"{mean:.3f}", f"{gaps[worst]:.2f}, `{worst}`"]


def main(*wanted: str) -> None:
    parts, first_choices, on_one_thread = [], [], {}
    for title, names in GROUPS.items():
        names = [each for each in names if not wanted or any(part in each for part in wanted)]
        tunings = [Tuning(each, threads) for threads in (1, 2) for each in names]
        tunings += [Tuning(each, trials=0) for each in names]
        for each in tunings:
            each.make()
        with tempfile.TemporaryDirectory() as folder:
            races = [hold_races(tunings, n, Path(folder), with_stock=[]) for n in (1, 2)]
        if names:
            parts += [f"## {title}", against_vendor(names, races)]
            first_choices.append(first_choice_row(title, races[0]))
            on_one_thread |= races[0]
    first_choices.append(first_choice_row("**All**", on_one_thread))
    parts += [
        "## The first choice",
        f"The time with no trials, over that after {TRIALS}, on one thread.",
        table(["Kernels", "Count", "Geometric mean", "The worst"], first_choices),
    ]
    if wanted:
        return print("\n\n".join(parts))
    publish(
        "kernel_suite",
        "Kernels against OpenBLAS and onnxruntime",
        f"Speed over OpenBLAS's for products, and onnxruntime's for the others, after {TRIALS} "
        "trials. GFLOP/s count the definition's operations, so the transposed convolution's "
        "include zeros.",
        *parts,
        for_each_cpu=True,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
