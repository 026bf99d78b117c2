"""The wall time and peak memory of compiling a model with no trials, against stock TVM's."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time

from common import ROOT, publish, spread, table, with_empty_cache
from memory import peak_bytes
from networks import NETWORKS, SHAPES, network_file, shape_options

from loopcast.targets.hardware import cpu_target

# For memory alone.
HEAVY_NETWORKS = ["many_layers", "one_matrix"]


def wall_seconds(*arguments: object, environment: dict[str, str]) -> float:
    """Of a new Python process."""
    command, start = [sys.executable, *map(str, arguments)], time.monotonic()
    run = subprocess.run(command, capture_output=True, text=True, env=environment)
    if run.returncode != 0:
        raise SystemExit(f"This failed: {' '.join(command)}\n{run.stderr}")
    return time.monotonic() - start


def one_round(name: str) -> tuple[float, float, float]:
    """Seconds for stock TVM, for us with an empty cache, and for us with the cache that left."""
    model, environment = network_file(name), with_empty_cache()
    stock = [ROOT / "benchmarks" / "stock_compile.py", model, json.dumps(SHAPES.get(name))]
    ours = ["-m", "loopcast", "tune", model, "--trials=0", *shape_options(name)]
    with tempfile.TemporaryDirectory() as folder:
        return (
            wall_seconds(*stock, cpu_target(), f"{folder}/stock.so", environment=environment),
            wall_seconds(*ours, f"--out={folder}/cold", environment=environment),
            wall_seconds(*ours, f"--out={folder}/warm", environment=environment),
        )


def time_row(name: str, rounds: int) -> list[str]:
    stock, *ours = zip(*(one_round(name) for _ in range(rounds)), strict=True)
    seconds = [f"{statistics.median(each):.1f}" for each in (stock, *ours)]
    ratios = [spread([a / b for a, b in zip(each, stock, strict=True)]) for each in ours]
    return [name, *seconds, *ratios]


def memory_row(name: str) -> list[str]:
    model = network_file(name)
    weights = model.stat().st_size
    peak, limit = peak_bytes(str(model), "--trials=0", *shape_options(name)), 1e9 + 3 * weights
    sizes = [f"{each / 1e9:.2f}" for each in (weights, peak, limit)]
    return [name, *sizes, "yes" if peak <= limit else "no"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", help="Print only these, and publish nothing.")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    names = options.networks or NETWORKS + HEAVY_NETWORKS
    times = [time_row(name, options.rounds) for name in names if name not in HEAVY_NETWORKS]
    ratios = ["Cold, over stock", "Warm, over stock"]
    parts = [
        f"`loopcast tune --trials 0` with a cold and a warm kernel cache, against stock TVM's "
        f"untuned import, compile and export. Medians of {options.rounds} rounds, with the range.",
        table(["Model", "Stock, s", "Cold, s", "Warm, s", *ratios], times),
        "Peak memory over all processes, with a cold cache. "
        "The limit is 1 GB plus three times the weights.",
        table(["Model", "Weights, GB", "Peak, GB", "Limit, GB", "Within"], map(memory_row, names)),
    ]
    if options.networks:
        print("\n\n".join(parts))
    else:
        publish("compiling", "Compiling with no trials", *parts)


if __name__ == "__main__":
    main()
