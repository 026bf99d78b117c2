"""Random graphs with one size in a range, against onnxruntime: random_ranges.py [COUNT]"""

import contextlib
import multiprocessing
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


def _case(number: int) -> tuple[Generator, dict[str, list], list]:
    graph = Generator(number)
    shapes = _ranged(graph)
    return graph, shapes, _calls(graph, shapes) if shapes else []


def _first_valid(first: int) -> int:
    """At several sizes. onnxruntime crashes on some invalid graphs, so a child looks for it."""
    forking = multiprocessing.get_context("fork")
    number = forking.RawValue("q", first - 1)

    def look() -> None:
        number.value += 1
        while len(_case(number.value)[2]) < 2:
            number.value += 1

    while True:
        (child := forking.Process(target=look)).start()
        child.join()
        if not child.exitcode:
            return number.value


def outcome(seed: int) -> Outcome:
    graph, shapes, calls = _case(_first_valid(1000 * seed))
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
