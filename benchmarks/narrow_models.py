"""int8 and float16 models against onnxruntime on the same files.

    narrow_models.py tune [BUDGET] [--only NAME ...]
    narrow_models.py race [BUDGET]

The budget is --time SECONDS or --trials COUNT. `tune` makes the libraries that are missing, and
`race` times those that it has not timed, and publishes. With no step, it does both.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from common import our_runs, publish, table, with_empty_cache
from models import SECONDS, quartiles, ratios, script
from narrow_networks import NARROW_NETWORKS, narrow_file
from networks import network_file, shape_options

from loopcast.base.files import replacing

THREADS = (1, 2)


def tuned(home: Path, budget: str, name: str, threads: int) -> Path:
    """`name` may also be that of a float network."""
    folder, is_narrow = home / f"{name}-{threads}", name in NARROW_NETWORKS
    if not (folder / "done").exists():
        shutil.rmtree(folder, ignore_errors=True)  # Resuming would add to the budget.
        model = narrow_file(name) if is_narrow else network_file(name)
        options = shape_options(NARROW_NETWORKS[name][0] if is_narrow else name)
        options += [budget, f"--threads={threads}", f"--out={folder}"]
        command = [sys.executable, "-m", "loopcast", "tune", str(model), *options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=with_empty_cache())
        (folder / "done").touch()
        print(f"Tuned {folder.name}.", flush=True)
    return folder


def folders_of(home: Path, budget: str, name: str, threads: int) -> list[Path]:
    """float16 is held against our own float32 too."""
    network, form = NARROW_NETWORKS[name]
    names = [name, network] if form == "float16" else [name]
    return [tuned(home, budget, each, threads) for each in names]


def kept(path: Path, *command: object) -> dict:
    if not path.exists():
        text = script(*command)
        with replacing(path) as partial:
            partial.write_text(text)
    return json.loads(path.read_text())


def speed_row(name: str, threads: int, folders: list[Path]) -> tuple[list[object], float]:
    libraries = [each / "module.so" for each in folders]
    race = kept(folders[0] / "race.json", "model_race.py", threads, narrow_file(name), *libraries)
    vendor, ours, *wide = race["times"]
    summary = json.loads((folders[0] / "summary.json").read_text())
    times = [f"{1e3 * statistics.median(each):.1f}" for each in (vendor, ours)]
    leads = [quartiles(ratios(vendor, ours)), quartiles(ratios(wide[0], ours)) if wide else ""]
    effort = [len(summary["tasks"]), summary["trials"], f"{libraries[0].stat().st_size / 1e6:.0f}"]
    return [name, threads, *times, *leads, *effort], statistics.median(ratios(vendor, ours))


def distance_row(name: str, folder: Path) -> list[object]:
    files = network_file(NARROW_NETWORKS[name][0]), narrow_file(name), folder / "module.so"
    found = kept(folder / "distance.json", "model_distance.py", *files)
    distances = [f"{found[each]:.2g}" for each in ("ours", "exact", "default")]
    saturated = f"{found['saturating']} of {found['products']}" if found["products"] else ""
    return [name, *distances, saturated, f"{found['wrong_share']:.2g}" if saturated else ""]


def report(runs: dict[tuple[str, int], list[Path]], effort: str) -> None:
    speeds = []
    for threads in THREADS:
        rows = {name: speed_row(name, threads, runs[name, threads]) for name in NARROW_NETWORKS}
        leads = [rows[name][1] for name, (_, form) in NARROW_NETWORKS.items() if form != "float16"]
        mean = f"**{statistics.geometric_mean(leads):.2f}**"
        speeds += [row for row, _ in rows.values()]
        speeds.append(["**Geometric mean of int8**", threads, "", "", mean, "", "", "", ""])
    times = ["onnxruntime, ms", "Ours, ms", "Against onnxruntime", "Against our float32"]
    distances = ["Ours", "onnxruntime, exact", "onnxruntime, as timed"]
    publish(
        "narrow_models",
        "int8 and float16 models",
        f"Each model had {effort}, and one seed. onnxruntime has its default settings and all its "
        "optimizations. A speed is the median of the rounds' ratios, with their quartiles.",
        table(["Model", "Threads", *times, "Tasks", "Trials", "Library, MB"], speeds),
        "A distance is the norm of the difference from the float32 model's output, over the norm "
        "of that output. The last two columns are of onnxruntime as it is timed: the integer "
        "products in which it saturates, and the largest share of one's results that this changes.",
        table(
            ["Model", *distances, "Products that saturate", "Share of results"],
            [distance_row(name, runs[name, THREADS[0]][0]) for name in NARROW_NETWORKS],
        ),
        for_each_cpu=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("step", nargs="?", choices=("tune", "race"), default="race")
    budgets = parser.add_mutually_exclusive_group()
    budgets.add_argument("--time", type=int, default=SECONDS)
    budgets.add_argument("--trials", type=int)
    parser.add_argument("--only", nargs="+", choices=NARROW_NETWORKS, default=[*NARROW_NETWORKS])
    given = parser.parse_args()
    kind, amount = ("time", given.time) if given.trials is None else ("trials", given.trials)
    home = our_runs("narrow_models") / f"{kind}-{amount}"
    runs = {
        (name, threads): folders_of(home, f"--{kind}={amount}", name, threads)
        for threads in THREADS
        for name in (given.only if given.step == "tune" else NARROW_NETWORKS)
    }
    if given.step == "race":
        report(runs, f"{amount} s of tuning" if kind == "time" else f"{amount or 'no'} trials")


if __name__ == "__main__":
    main()
