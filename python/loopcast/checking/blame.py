"""Finds the first node at which a library that fails its check goes wrong."""

import bisect
import dataclasses
from collections.abc import Callable, Sequence

from loopcast.checking.graphs import Graph, Node
from loopcast.checking.reference import Reference, RunFailure
from loopcast.measure.executor import LOCAL_CPU, Executor
from loopcast.measure.worker import Job


def _exposing(reference: Reference, values: Sequence[str]) -> Reference:
    graph = reference.source.graph.cut(values, reference.folder)
    return Reference(dataclasses.replace(reference.source, graph=graph), reference.folder)


def _results(graph: Graph, nodes: Sequence[Node], needed: set[str]) -> dict[str, Node]:
    """The tensors that the nodes compute and that are needed, each with its node."""
    return {
        name: node
        for node in nodes
        for name in node.results
        if name in needed and node.operator != "Constant" and graph.is_tensor(name)
    }


def _needed(nodes: Sequence[Node], outputs: Sequence[str]) -> set[str]:
    return {*outputs, *(name for node in nodes for name in node.operands)}


def blame_import(reference: Reference, outputs: Sequence[str]) -> tuple[Node, str] | None:
    """One unscheduled build that returns every value. None if it gets the outputs right."""
    graph = reference.source.graph
    nodes = graph.ancestors(outputs)
    makers = _results(graph, nodes, _needed(nodes, outputs))
    if not makers:
        return None
    exposed = _exposing(reference, [*makers])
    try:
        findings = exposed.compare(exposed.outputs_of(exposed.unscheduled()))
    except RunFailure:  # Then no value comes back.
        return bisect_nodes(reference, outputs, Reference.unscheduled, LOCAL_CPU, 1)
    faults = {name: each.fault for name, each in zip(makers, findings, strict=False) if each.fault}
    wrong_outputs = [name for name in outputs if name in faults]
    for node in graph.ancestors(wrong_outputs):
        for name in node.results:
            if name in faults:
                return node, faults[name]
    return None


def bisect_nodes(
    reference: Reference,
    outputs: Sequence[str],
    build: Callable[[Reference], Job],
    executor: Executor,
    threads: int,
) -> tuple[Node, str] | None:
    """Bisects for the shortest start of the graph that `build` gets wrong, if any."""
    graph = reference.source.graph
    nodes = graph.ancestors(outputs)
    makers = _results(graph, nodes, _needed(nodes, outputs))
    ends = sorted({node.position for node in makers.values()})
    faults: dict[int, str | None] = {}

    def is_wrong(end: int) -> bool:
        # All that later nodes read, so that a fault on another branch is not missed.
        live = _needed([node for node in nodes if node.position > end], outputs)
        values = [n for n, node in makers.items() if node.position <= end and n in live]
        values += [n for n, node in makers.items() if node.position == end and n not in live]
        start = _exposing(reference, values)
        try:
            findings = start.compare(start.outputs_of(build(start), executor, threads))
            faults[end] = next((each.fault for each in findings[::-1] if each.fault), None)
        except RunFailure as failure:
            faults[end] = f"cannot be computed ({failure})"
        return faults[end] is not None

    first = bisect.bisect_left(ends, True, key=is_wrong)
    if first == len(ends):
        return None
    return graph.nodes[ends[first] - 1], str(faults[ends[first]])
