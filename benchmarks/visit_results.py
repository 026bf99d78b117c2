"""Takes a visit's results into data/, scores the model on them, trains, and writes the tables.

With LOOPCAST_REHEARSAL set, that folder gets all that would go into the checkout.
"""

import argparse
import collections
import dataclasses
import json
import os
import re
import shutil
import sys
import tarfile
from pathlib import Path

import common
from common import GPU_RECIPE, ROOT, publish, table
from visit_sweeps import CONFIGS, PARTS, exchange

from loopcast.base.errors import InputError
from loopcast.base.progress import Progress, duration
from loopcast.evaluation.evaluate import Plan, evaluate
from loopcast.formats.measurements import Measurement, read_measurements, write_measurements
from loopcast.model.corpus import split_hash_of
from loopcast.model.metrics import summarize
from loopcast.training.recipe import Recipe
from loopcast.training.train import train

PEERS = "peers.results"
# With no public logs to train on as well, the weights must not move far from what those taught.
CONTINUING = {"steps": 2000, "learning_rate": 0.001}
QUIET = Progress(quiet=True)


def unpack(archive: Path, visit: Path) -> None:
    """Its lines join those that are there, so a later, shorter archive loses none."""
    try:
        with tarfile.open(archive) as packed:
            files = {str(Path(m.name)): packed.extractfile(m).read() for m in packed if m.isfile()}
    except (OSError, EOFError, tarfile.TarError) as error:
        raise InputError(f"Cannot read {archive} ({error}). Copy it again.") from error
    for name in files.keys() & {PEERS, *(f"{part}/results" for part in PARTS)}:
        earlier = (visit / name).read_bytes() if (visit / name).exists() else b""
        known = {*earlier.splitlines()}
        # A visit that was stopped may have left half of a line.
        lines = (each for each in files[name].splitlines() if each.endswith(b"}"))
        with (visit / name).open("ab") as file:
            file.writelines(b"\n" + each for each in lines if each not in known)


def device_of(row: Measurement) -> str:
    return json.loads(row.hardware)["name"]


def keep(rows: dict[str, list[Measurement]], stem: Path) -> dict[str, Path]:
    """Whole workloads are held out, as in all GPU data. A file keeps what it already held."""
    hashes = {module: split_hash_of(module) for module in {r.module for r in rows["programs"]}}
    sets = {
        "train": [row for row in rows["programs"] if hashes[row.module] >= GPU_RECIPE.test],
        "test": [row for row in rows["programs"] if hashes[row.module] < GPU_RECIPE.test],
        "suite": rows["suite"],
    }
    paths = {name: Path(f"{stem}-{name}.parquet") for name, own in sets.items() if own}
    for name, path in paths.items():
        earlier = read_measurements([path]) if path.exists() else []
        joined = {(row.group, row.trace): row for row in [*sets[name], *earlier]}
        write_measurements(path, sorted(joined.values(), key=lambda row: row.workload))
    return paths


def ranking(name: str, data: list[Path], weights: Path) -> list[list[object]]:
    """A line for all of its workloads, and one for each operator that has several."""
    plan = Plan(Recipe([*map(str, data)]), weights=str(weights))
    try:
        scores = [s for s in evaluate(plan, QUIET)["workloads"] if s["ranker"] == "loopcast"]
    except InputError as error:  # A visit that was cut short may have too little.
        print(f"{name}: {error}", file=sys.stderr)
        return [[name, "all", 0, *["none"] * 3]]
    sets = collections.defaultdict(list, {"all": scores})
    for each in scores:
        sets[each["workload"].partition(":")[0]].append(each)
    lines = []
    for operator, own in sets.items():
        line = summarize(own, plan.top_k)[-1]
        means = [f"{line[metric]['mean']:.3f}" for metric in ("kendall_tau", "top1", "top5")]
        lines += [[name, operator, len(own), *means]] if own is scores or own[1:] else []
    return lines


def retrain(training: Path, folder: Path, root: Path, with_logs: bool) -> Path:
    """With the public logs, it makes the shipped weights, just as `make gpu-weights` will."""
    if with_logs:
        folders = {each: each / GPU_RECIPE.data[0] for each in (ROOT, root)}
        folders[root].mkdir(parents=True, exist_ok=True)
        shutil.copy(training, folders[root])
        changes = {"data": [*map(str, folders.values())], "out": str(root / GPU_RECIPE.out)}
    else:
        changes = {"data": [str(training)], "out": str(folder / "after.safetensors"), **CONTINUING}
        changes["start_from"] = str(folder / "before.safetensors")
    with Progress() as progress:
        return Path(train(dataclasses.replace(GPU_RECIPE, **changes), progress)["weights"])


def outcomes(rows: dict[str, list[Measurement]]) -> list[str]:
    counts = {part: collections.Counter(row.failure for row in own) for part, own in rows.items()}
    kinds = sorted({kind for each in counts.values() for kind in each if kind})
    lines = [[part, own[None], *(own[kind] for kind in kinds)] for part, own in counts.items()]
    bad = {
        (row.workload, row.origin, row.failure): row.failure_detail
        for own in rows.values()
        for row in own
        if row.failure in ("wrong_result", "run_error", "run_crash")
    }
    listed = [[*key, detail] for key, detail in sorted(bad.items())]
    faults = [table(["Workload", "Origin", "Failure", "One of them"], listed)] if bad else []
    return [table(["Programs", "Right, and timed", *kinds], lines), *faults]


def speeds(suite: list[Measurement], visit: Path) -> str:
    text = (visit / PEERS).read_text() if (visit / PEERS).exists() else ""
    peers = (json.loads(line) for line in text.splitlines() if re.fullmatch(r"\{[^{]*\}", line))
    theirs = {(each["device"], each["workload"]): each["seconds"] for each in peers}
    choices = collections.defaultdict(list)
    for row in suite:
        choices[device_of(row), row.workload].append(row.seconds)
    lines = []
    for key, times in sorted(choices.items()):
        ours, peer = [times[0], min(filter(None, times), default=None)], theirs.get(key)
        ratios = [f"{peer / each:.2f}" if peer and each else "" for each in ours]
        spelled = [duration(each) if each else "" for each in (*ours, peer)]
        lines.append([key[1], len(times), *spelled, *ratios])
    header = ["Workload", "Choices", "First", "Best", "PyTorch"]
    return table([*header, "First's speed against it", "Best's"], lines)


def take_in(archive: Path, folder: Path, device: str, configs: Path, with_logs: bool) -> None:
    root = Path(os.environ.get("LOOPCAST_REHEARSAL") or ROOT)
    unpack(archive, folder / "visit")
    states = [exchange(part, folder, device, configs, writes=False)["bundle"] for part in PARTS]
    rows = {part: read_measurements([folder / "measured" / part]) for part in PARTS}
    names = {device_of(row) for own in rows.values() for row in own}
    if not names:
        raise InputError(f"{archive} has no results.")
    gpus = " and ".join(sorted(names))
    paths = keep(rows, root / "data" / f"gpu-{re.sub('[^a-z0-9]+', '-', gpus.lower()).strip('-')}")
    waiting, batches = (sum(each[key] for each in states) for key in ("waiting", "batches"))
    parts = [f"Measured on {gpus}: {batches - waiting} of {batches} batches.", *outcomes(rows)]
    parts += ["## Against cuBLAS, cuDNN and PyTorch", speeds(rows["suite"], folder / "visit")]
    if paths.keys() >= {"train", "test"}:
        before, header = folder / "before.safetensors", ["Weights, data", "Operator", "Workloads"]
        header += ["Kendall tau", "Top-1", "Top-5"]
        lines = ranking("Before, all", [paths["train"], paths["test"]], before)
        print(f"Before any training on them, tau is {lines[0][3]}.", flush=True)
        lines += ranking("Before, test", [paths["test"]], before)
        after = retrain(paths["train"], folder, root, with_logs)
        lines += ranking("After, test", [paths["test"]], after)
        how = "with the public logs" if with_logs else "onwards from those, and are not shipped"
        note = f"The weights before had seen none of this. Those after were trained {how}."
        parts += ["## Ranking", note, table(header, lines)]
    common.RESULTS = root / "benchmarks" / "results"
    common.RESULTS.mkdir(parents=True, exist_ok=True)
    publish("visit_results", "A visit to a GPU", *parts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("device")
    parser.add_argument("configs", type=Path, nargs="?", default=CONFIGS)
    parser.add_argument("--with-logs", action="store_true", help="train on the public logs too")
    try:
        take_in(**vars(parser.parse_args()))
    except InputError as error:
        sys.exit(str(error))
