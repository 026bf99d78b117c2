"""Time and memory at the usual size of an input, and at ten times that. The inputs are made up."""

import dataclasses
import json
import sys
import tempfile
import time
from pathlib import Path

from common import ROOT, publish, table
from memory import peak_of

from loopcast.formats.measurements import read_file, write_measurements

sys.path.append(str(ROOT / "tests" / "python"))
from logs import ansor_lines, write_log
from small_models import Graph


def importing(work: Path, scale: int) -> tuple[str, list[object]]:
    write_log(work / "log", lines := [*ansor_lines(1000 * scale)])
    options = ["--device", "v100", "--out", work / "rows.parquet"]
    return f"{len(lines):,} records", ["import", work / "log", *options]


def training(work: Path, scale: int) -> tuple[str, list[object]]:
    rows = [*read_file(ROOT / "data" / "cpu-train.parquet")]
    rows = [each for each in rows if each.nest]
    for copy in range(scale):
        copies = (
            dataclasses.replace(r, workload_digest=f"{r.workload_digest}{copy}") for r in rows
        )
        write_measurements(work / "data" / f"{copy}.parquet", copies)
    (work / "recipe.yaml").write_text(json.dumps({"data": str(work / "data"), "steps": 1000}))
    options = ["--config", work / "recipe.yaml", "--out", work / "weights"]
    return f"{scale * len(rows):,} rows, 1,000 steps", ["train", *options]


def tuning(work: Path, scale: int) -> tuple[str, list[object]]:
    graph, tasks = Graph(), 20 * scale
    x = graph.input("x", [16, 16])
    for width in range(16, 16 + tasks):
        # He's scale, without which so deep a chain overflows.
        weight = graph.random.normal(0, (2 / width) ** 0.5, (width, width + 1))
        x = graph("Relu", graph("MatMul", x, graph.constant(weight)))
    options = ["--trials", 0, "--threads", 1, "--out", work / "out"]
    return f"{tasks} tasks, no trials", ["tune", graph.save(work / "model.onnx", x), *options]


def main() -> None:
    rows = []
    for make, scale in ((make, n) for make in (importing, training, tuning) for n in (1, 10)):
        with tempfile.TemporaryDirectory() as work:
            size, arguments = make(Path(work), scale)
            start = time.monotonic()
            peak = peak_of(*arguments, interval=0.5)
        rows.append(
            [f"`{arguments[0]}`", size, f"{time.monotonic() - start:.0f}", f"{peak / 1e6:,.0f}"]
        )
        print(rows[-1], flush=True)
    publish(
        "scaling", "Ten times the size", table(["Command", "Input", "Seconds", "Peak MB"], rows)
    )


if __name__ == "__main__":
    main()
