"""Random graphs with one size in a range, against onnxruntime: random_ranges.py [COUNT]"""

import contextlib
import sys
import tempfile
import traceback
from pathlib import Path

import onnx
from common import our_runs, publish, table
from onnx_runs import Outcome, counts, faults, link, resumed, run_library, run_onnxruntime
from random_graphs import Generator, Tensor

import loopcast
from loopcast.base.cleanup import scratch_folder

_HIGHEST = 40


def _ranged(graph: Generator) -> dict[str, list]:
    """Frees one of the sizes in all inputs that have it. Gives their shapes."""
    sizes = sorted({size for each in graph.feed.values() for size in each.shape} - {0, 1})
    free = graph.pick(*sizes) if sizes else None
    for each in graph.model.graph.input:
        for dimension in each.type.tensor_type.shape.dim:
            if dimension.dim_value == free:
                dimension.dim_param = "size"
    return {
        name: [(1, _HIGHEST) if size == free else size for size in values.shape]
        for name, values in graph.feed.items()
        if free in values.shape
    }


def _calls(graph: Generator, shapes: dict[str, list]) -> list[tuple[dict, list]]:
    """Inputs and outputs at the sizes for which onnxruntime finds the graph valid."""
    calls = []
    for size in (1, 2, 17, _HIGHEST):
        feed = dict(graph.feed)
        for name, shape in shapes.items():
            for axis in (axis for axis, each in enumerate(shape) if isinstance(each, tuple)):
                feed[name] = feed[name].take(range(size), axis, mode="wrap")
        with contextlib.suppress(Exception):
            calls.append((feed, run_onnxruntime(graph.model, feed)))
    return calls


def outcome(seed: int) -> Outcome:
    """The first graph from this seed on that is valid at several sizes."""
    for attempt in range(1000):
        graph = Generator(1000 * seed + attempt)
        if (shapes := _ranged(graph)) and (calls := _calls(graph, shapes))[1:]:
            break
    operators = " ".join(node.op_type for node in graph.model.graph.node)
    with tempfile.TemporaryDirectory(dir=scratch_folder()) as folder:
        onnx.save(graph.model, path := Path(folder, "model.onnx"))
        try:
            library = link(path, graph.feed, shapes)
            for feed, expected in calls:
                graph.results = [Tensor("", each) for each in expected]
                if fault := graph.fault_of(run_library(library, feed)):
                    return Outcome("wrong", f"{operators}: {fault}")
        except loopcast.InputError as refusal:
            return Outcome("refused", f"{operators}: {refusal}".replace(f" {path}", ""))
        except Exception:
            return Outcome("traceback", f"{operators}: {traceback.format_exc()[-1500:]}")
    return Outcome("right")


def main(count: str = "1000") -> None:
    file, seeds = our_runs("random_ranges") / "linked.jsonl", map(str, range(int(count)))
    outcomes = resumed(file, seeds, lambda seed: outcome(int(seed)))
    publish(
        "random_ranges",
        "Random graphs with a range",
        f"One size of the inputs is in 1..{_HIGHEST}. Each library has general programs alone, and "
        "is held against onnxruntime at up to four sizes.",
        table(["Right", "Refused", "Traceback", "Wrong"], [counts(outcomes.values())]),
        *faults({"linked": outcomes}, ("traceback", "wrong")),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
