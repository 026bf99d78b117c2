"""Whether the model tells apart GPU records of test workloads that differ in one decision."""

import collections
import functools
import itertools
import json
from collections.abc import Iterator
from pathlib import Path

from common import GPU_RECIPE, publish
from pairs import Pair, agreement_table

from loopcast.formats.measurements import Measurement, stream_measurements
from loopcast.model.corpus import Corpus, split_hash_of
from loopcast.model.network import SHIPPED_WEIGHTS, Network


def sketch_and_decisions(row: Measurement) -> tuple[str, tuple[str, ...]]:
    """A decision is sampled in MetaSchedule's traces, and a constant in those of Ansor's logs."""
    instructions, decisions = json.loads(row.trace)
    if decisions:
        sketch = itertools.takewhile(lambda each: each[0] != "EnterPostproc", instructions)
        return json.dumps([*sketch]), tuple(map(json.dumps, decisions))
    return json.dumps([each[0] for each in instructions]), tuple(map(json.dumps, instructions))


def neighbours(rows: dict[int, Measurement]) -> Iterator[tuple[int, int]]:
    alike = collections.defaultdict(list)
    for number, row in rows.items():
        sketch, decisions = sketch_and_decisions(row)
        for left_out in range(len(decisions)):
            others = decisions[:left_out] + decisions[left_out + 1 :]
            alike[hash((sketch, left_out, others))].append(number)
    for numbers in alike.values():
        yield from itertools.pairwise(numbers)  # All pairs would favour many-valued decisions.


def main() -> None:
    split_hash = functools.cache(split_hash_of)
    everything = stream_measurements(map(Path, GPU_RECIPE.data))
    rows = [row for row in everything if split_hash(row.module) < GPU_RECIPE.test]
    corpus, network = Corpus().add(rows), Network.load(SHIPPED_WEIGHTS["gpu"])
    numbered, pairs = dict(corpus.numbered(rows)), collections.defaultdict(list)
    for group in corpus.groups():
        numbers = group.numbers.tolist()
        predicted = dict(zip(numbers, network.predict(corpus, group), strict=True))
        for a, b in neighbours({number: numbered[number] for number in numbers}):
            change = Pair(predicted[b] / predicted[a], numbered[b].seconds / numbered[a].seconds)
            pairs[f"{group.device}, {group.origin}"].append(change)
    publish("gpu_fidelity", "GPU records one decision apart", agreement_table("Log", pairs))


if __name__ == "__main__":
    main()
