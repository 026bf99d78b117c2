"""Real architectures, by both of PyTorch's exporters: architectures.py PYTHON_WITH_TORCH"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from common import ROOT, our_runs, publish, table
from onnx_runs import ROUTES, Outcome, difference, faults, outcome_of, resumed, run_onnxruntime

EXPORTS = ROOT / "runs" / "torch_exports"
EXPORTERS = ("torchscript", "dynamo")
# Of each output's largest value.
_TOLERANCE = 1e-4


def outcome(route: str, name: str) -> Outcome:
    path = EXPORTS / f"{name}.onnx"
    if not path.exists():
        return Outcome("not exported", path.with_suffix(".failed").read_text().splitlines()[0])
    model, given = onnx.load(path), np.load(EXPORTS / f"{name.partition('-')[0]}.npz")
    feed = {each.name: given[each.name] for each in model.graph.input}
    expected = run_onnxruntime(model, feed)

    def fault_of(outputs: list) -> str | None:
        pairs = zip(outputs, expected, strict=True)
        return next(
            filter(None, (difference(a, b, 0, _TOLERANCE * abs(b).max()) for a, b in pairs)), None
        )

    result = outcome_of(route, path, feed, fault_of)
    size = f"opset {model.opset_import[0].version}, {len(model.graph.node)} nodes"
    return result._replace(detail=result.detail or size)


def main(python: str) -> None:
    subprocess.run([python, Path(__file__).with_name("torch_exports.py"), EXPORTS], check=True)
    models = sorted(each.stem for each in EXPORTS.glob("*.npz"))
    names = [f"{model}-{exporter}" for model in models for exporter in EXPORTERS]
    runs = resumed(
        our_runs("architectures") / "tuned.jsonl", names, lambda name: outcome("tuned", name)
    )

    def cell(each: Outcome) -> str:
        return f"agrees ({each.detail})" if each.verdict == "right" else each.verdict

    publish(
        "architectures",
        "Architectures exported by PyTorch",
        f"Small configurations with random weights, from {(EXPORTS / 'versions').read_text()}, "
        f"through {ROUTES['tuned']}.",
        table(
            ["Model", *EXPORTERS],
            ([m, *(cell(runs[f"{m}-{e}"]) for e in EXPORTERS)] for m in models),
        ),
        *faults({"tuned": runs}, ("not exported", "refused", "traceback", "wrong")),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
