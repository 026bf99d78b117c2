"""ONNX's node tests, beside onnxruntime: onnx_nodes.py [N]

All are linked, and every N-th also goes through `tune`.
"""

import collections
import importlib
import re
import sys
import warnings
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from common import our_runs, publish, table
from onnx import numpy_helper
from onnx.backend.test.case import node as node_tests
from onnx_runs import (
    ROUTES,
    Outcome,
    counts,
    difference,
    faults,
    outcome_of,
    resumed,
    run_onnxruntime,
)

# The inputs that settle a shape, by their names in the specification.
_SHAPE_LIKE = """
axes axis block_shape condition:Compress count delta depth dft_length ends frame_length frame_step
image_shape input:ConstantOfShape K:TopK limit M:Loop cond:Loop output_shape pads position ratio
repeats roi scales shape size sizes split start starts steps training_mode
"""


class Case(NamedTuple):
    model: onnx.ModelProto
    feed: dict
    expected: list
    relative: float
    absolute: float

    def fault_of(self, outputs: list) -> str | None:
        return difference(outputs, self.expected, self.relative, self.absolute)


def _array(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic | int | float) else value


def _case(test) -> Case:
    model, (inputs, outputs) = test.model, test.data_sets[0]
    graph, node = model.graph, model.graph.node[0]
    feed = dict(zip((each.name for each in graph.input), map(_array, inputs), strict=False))
    if not node.domain:
        formals = onnx.defs.get_schema(node.op_type, model.opset_import[0].version).inputs
        for name, formal in zip(node.input, formals, strict=False):
            if name in feed and {formal.name, f"{formal.name}:{node.op_type}"} & {
                *_SHAPE_LIKE.split()
            }:
                graph.initializer.append(numpy_helper.from_array(feed.pop(name), name))
                graph.input.remove(next(each for each in graph.input if each.name == name))
    expected = [*map(_array, outputs)]
    # As in ONNX's own runner.
    has_bfloat = any(str(getattr(each, "dtype", "")) == "bfloat16" for each in expected)
    return Case(model, feed, expected, max(test.rtol, 2**-6 * has_bfloat), test.atol)


def cases(*modules: str) -> dict[str, Case]:
    """Of these modules of ONNX's, or of all. Not those that only spell a function's body out."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in modules:
            importlib.import_module(f"{node_tests.__name__}.{name}")
        tests = node_tests._NodeTestCases if modules else node_tests.collect_testcases(None)
    return {each.name: _case(each) for each in tests if "expanded" not in each.name}


def ours(route: str, case: Case) -> Outcome:
    """`tune` is given the test's outputs as its reference, as onnxruntime lacks or fails many."""
    names = (each.name for each in case.model.graph.output)
    outputs = {n: x for n, x in zip(names, case.expected, strict=True) if isinstance(x, np.ndarray)}
    feed = {name: x for name, x in case.feed.items() if isinstance(x, np.ndarray)}
    return outcome_of(route, case.model, feed, case.fault_of, outputs=outputs)


def theirs(case: Case) -> Outcome:
    try:
        outputs = run_onnxruntime(case.model, case.feed)
    except Exception as error:
        return Outcome("refused", str(error)[:200])
    return Outcome("wrong", fault) if (fault := case.fault_of(outputs)) else Outcome("right")


def _reason(outcome: Outcome) -> str:
    text = re.sub(r", in node [^;]*|'[^']*'|Cannot import:", "", outcome.detail)
    if "operators that are not" in text:
        return "The operator is not supported"
    if re.search(
        r"type \w+ (are|is) not|quantizing to|not a tensor of|no tensor|only tensors", text
    ):
        return "An input or output is no tensor, or has strings, 8-bit floats or fewer bits"
    return "Another reason"


def main(every: str = "1") -> None:
    tests, folder, runs = cases(), our_runs("onnx_nodes"), {}
    for route, step in zip(ROUTES, (1, int(every)), strict=True):
        names, file = sorted(tests)[::step], folder / f"{route}.jsonl"
        runs[route] = resumed(file, names, lambda name, route=route: ours(route, tests[name]))
    peer = resumed(folder / "onnxruntime.jsonl", tests, lambda name: theirs(tests[name]))
    rows = [
        [ROUTES[route], f"{len(each):,}", *counts(each.values())] for route, each in runs.items()
    ]
    rows.append(
        [f"onnxruntime {onnxruntime.__version__}", f"{len(peer):,}", *counts(peer.values())]
    )
    refused = collections.defaultdict(collections.Counter)
    for name, outcome in runs["linked"].items():
        if outcome.verdict == "refused":
            refused[_reason(outcome)][tests[name].model.graph.node[0].op_type] += 1
        elif outcome.verdict == "wrong":
            runs["linked"][name] = outcome._replace(
                detail=f"{outcome.detail}; onnxruntime: {peer[name].verdict}"
            )
    reasons = [
        [reason, each.total(), ", ".join(f"{name} ({n})" for name, n in sorted(each.items()))]
        for reason, each in sorted(refused.items())
    ]
    publish(
        "onnx_nodes",
        "ONNX's node tests",
        f"Those of onnx {onnx.__version__}, with their own tolerances.",
        table(["Through", "Tests", "Right", "Refused", "Traceback", "Wrong"], rows),
        table(["Refused because", "Tests", "Operators"], reasons),
        *faults(runs, ("traceback", "wrong")),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
