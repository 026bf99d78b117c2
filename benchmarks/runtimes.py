"""Seven networks against the best of three CPU runtimes: runtimes.py PYTHON_WITH_TORCH [SECONDS]

The interpreter exports DINOv2. With 0 seconds, only the libraries with no trials are made. Only
missing runs are made.
"""

import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from common import our_runs, publish, table
from feeds import values_for
from networks import SHAPES, network_file, shape_options
from peak import bare_multiply_adds
from rivals import RIVALS
from served import quartiles, raced, ratio, session_of, summary_of, tuned
from slots import time_slot

import loopcast

NETWORKS = ["resnet18", "resnet50", "mobilenet_v2", "unet", "minilm", "dinov2", "whisper_encoder"]
# A race has between so many rounds, as these seconds allow.
LEAST_ROUNDS, MOST_ROUNDS, RACE_SECONDS = 11, 31, 15
# Of the largest output.
TOLERANCE = 1e-4


def race(threads: int, name: str, model: Path, folders: list[str]) -> dict:
    session, generator = session_of(model, threads), np.random.default_rng(1)
    feed = {
        each.name: values_for(each, generator, SHAPES.get(name, {}).get(each.name))
        for each in session.get_inputs()
    }
    expected, calls, left_out = session.run(None, feed)[0], {}, {}
    del session

    def error_of(call) -> float:
        return float(abs(call() - expected).max() / abs(expected).max())

    for rival, load in RIVALS.items():
        try:
            if not error_of(call := load(model, feed, threads)) <= TOLERANCE:
                raise RuntimeError("its result differs")
            calls[rival] = call
        except RuntimeError as error:
            left_out[rival] = str(error)
    for folder in folders:
        library = loopcast.load(folder)

        def first_output(library=library):
            outputs = library(*feed.values())
            return outputs if isinstance(outputs, np.ndarray) else outputs[0]

        calls[folder] = first_output
    errors = [error_of(calls[each]) for each in folders]
    assert max(errors) <= TOLERANCE, errors
    calls["peak"], operations = bare_multiply_adds(threads)
    rounds, end = [], time.monotonic() + RACE_SECONDS
    while len(rounds) < LEAST_ROUNDS or (len(rounds) < MOST_ROUNDS and time.monotonic() < end):
        rounds.append([time_slot(call, threads) for call in calls.values()])
    times = dict(zip(calls, zip(*rounds, strict=True), strict=True))
    peak = operations / statistics.median(times.pop("peak"))
    return {"times": times, "left_out": left_out, "errors": errors, "peak": peak}


def result_of(name: str, model: Path, threads: int, budgets: list[int]) -> tuple[list[Path], dict]:
    shapes = [each.removeprefix("--shape=") for each in shape_options(name)]
    folders = [tuned("runtimes", model, shapes, threads, seconds) for seconds in budgets]
    if not (kept := our_runs("runtimes") / f"race-{name}-{threads}-{budgets[0]}.json").exists():
        kept.write_text(json.dumps(raced(__file__, threads, name, model, *folders)))
    return folders, json.loads(kept.read_text())


def rows_for(threads: int, python: str, budgets: list[int]) -> tuple[list, list]:
    speeds, efforts, leads = [], [], []
    for name in NETWORKS:
        folders, result = result_of(name, network_file(name, python), threads, budgets)
        times = result["times"]
        ours = [times[str(each)] for each in folders]
        ms = {each: 1e3 * statistics.median(own) for each, own in times.items()}
        best = min((each for each in RIVALS if each in times), key=ms.get)
        leads.append([ratio(times[best], each) for each in ours])
        rivals = [f"{ms[each]:.1f}" if each in ms else "fails" for each in RIVALS]
        own = ms[str(folders[0])]
        cells = [f"{own:.1f}", *(quartiles(times[best], each) for each in ours)]
        summaries = [*map(summary_of, folders)]
        defined = summaries[0]["gflops"] * 1e9 * summaries[0]["seconds"]
        done = loopcast.explain(folders[0], advice=0)["model"]["operations"]
        shares = [f"{1e3 * each / own / result['peak']:.0%}" for each in (done, defined)]
        speeds.append([name, threads, *rivals, *cells, *shares])
        walls = [f"{each['wall_seconds']:.0f}" for each in summaries]
        facts = [f"{ratio(times['onnxruntime'], ours[0]):.2f}", f"{max(result['errors']):.1e}"]
        facts.append(f"{summaries[-1]['predicted_seconds'] / statistics.median(ours[-1]):.2f}")
        efforts.append([name, threads, summaries[0]["trials"], *walls, *facts, len(ours[0])])
    means = [f"**{statistics.geometric_mean(each):.2f}**" for each in zip(*leads, strict=True)]
    return [
        *speeds,
        ["**Geometric mean**", threads, *[""] * (len(RIVALS) + 1), *means, "", ""],
    ], efforts


def main(python: str, seconds: str = "120") -> None:
    budgets = [*dict.fromkeys([int(seconds), 0])]
    (speeds, efforts), (more, more_efforts) = (rows_for(n, python, budgets) for n in (1, 2))
    names = [f"after up to {each} s" if each else "with no trials" for each in budgets]
    header = ["Model", "Threads", *(f"{each}, ms" for each in (*RIVALS, "Ours"))]
    header += [*(f"Against the best, {each}" for each in names), "Of the peak", "As if direct"]
    costs = ["Model", "Threads", "Trials", *(f"Seconds {each}" for each in names)]
    costs += ["Against onnxruntime", "Difference"]
    publish(
        "runtimes",
        "Networks against onnxruntime, OpenVINO and ncnn",
        "A speed is the median of the rounds' ratios, with their quartiles. The share of the "
        "FMA peak counts the operations that our library does; the last column counts those of "
        "the model as it is defined.",
        table(header, speeds + more),
        "The difference is the largest from onnxruntime's first output, over the largest of that. "
        "The prediction is for the library with no trials.",
        table([*costs, "Predicted over measured", "Rounds"], efforts + more_efforts),
        for_each_cpu=True,
    )


if __name__ == "__main__":
    if sys.argv[1] == "race":
        threads, name, model, *folders = sys.argv[2:]
        print(json.dumps(race(int(threads), name, Path(model), folders)))
    else:
        main(*sys.argv[1:])
