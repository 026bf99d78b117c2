"""All float32 kernels of the suite against their peers: kernels.py [PART_OF_A_NAME ...]

With names, it prints only those, and publishes nothing. Only missing runs are made.
"""

import sys
import tempfile
from pathlib import Path

from common import publish
from tensor_suite import CONVOLUTIONS, OTHERS, PRODUCTS, TRIALS, Tuning
from tensorization import against_vendor, hold_races

GROUPS = {
    "Matrix products": PRODUCTS,
    "ResNet's convolutions": [*CONVOLUTIONS],
    "Other operators": [*OTHERS, "depthwise:channels=96,side=28,kernel=3"],
}


def main(*wanted: str) -> None:
    parts = []
    for title, names in GROUPS.items():
        names = [each for each in names if not wanted or any(part in each for part in wanted)]
        tunings = [Tuning(each, threads) for threads in (1, 2) for each in names]
        for each in tunings:
            each.make()
        with tempfile.TemporaryDirectory() as folder:
            races = [hold_races(tunings, n, Path(folder), with_stock=[]) for n in (1, 2)]
        parts += [f"## {title}", against_vendor(names, races)] if names else []
    if wanted:
        return print("\n\n".join(parts))
    publish(
        "kernels",
        "Kernels against OpenBLAS and onnxruntime",
        f"Speed over OpenBLAS's for products, and onnxruntime's for the others, after {TRIALS} "
        "trials. GFLOP/s count the definition's operations, so the transposed convolution's "
        "include zeros.",
        *parts,
        for_each_cpu=True,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
