"""No term or feature changes its meaning unnoticed, which would leave trained weights stale.

The programs are stored as TVM's modules and traces, so a change to the search does not move them.
After a change that is meant, follow src/features/vocabulary.h, and then run this file as a script
with tests/python on PYTHONPATH. That writes the digests again.
"""

import collections
import hashlib
import json
import lzma

import numpy as np
import pytest

from loopcast import Program
from loopcast.lowering.schedules import replay
from support import ROOT, ZEN3

PROGRAMS = ROOT / "tests" / "tables" / "encoded_programs.json.xz"
DIGESTS = ROOT / "tests" / "tables" / "encoding_digests.json"
DEVICES = {"llvm": ("cpu", ZEN3), "cuda": ("gpu", "a100")}


def encode():
    """The schema's version, and by name each column's values over all the programs."""
    parts = collections.defaultdict(list)
    for each in json.loads(lzma.decompress(PROGRAMS.read_bytes())):
        kind, device = DEVICES[each["target"]["kind"]]
        device = each.get("device", device)
        graph = Program(replay(each["module"], each["trace"])).graph(each["target"], device)
        terms = len(graph.terms)
        blocks = graph.features["block"]
        tables = {
            "work": (graph.terms, graph.work),
            "nominal seconds": (graph.terms, graph.nominal_seconds),
            "term feature": (graph.terms, blocks[:, :terms]),
            "block": (graph.feature_names["block"][terms:], blocks[:, terms:]),
            "loop": (graph.feature_names["loop"], graph.features["loop"]),
            "buffer": (graph.feature_names["buffer"], graph.features["buffer"]),
            "edge": (["source", "target", "kind"], graph.edges),
        }
        for table, (names, rows) in tables.items():
            assert len({*names}) == len(names), "weight files tell columns apart by name"
            for name, column in zip(names, rows.T, strict=True):
                parts[f"{kind} {table}: {name}"].append(column)
    return graph.schema_version, {name: np.concatenate(own) for name, own in parts.items()}


def digests_of(columns):
    return {name: hashlib.sha256(own.tobytes()).hexdigest()[:12] for name, own in columns.items()}


@pytest.fixture(scope="module")
def encoding():
    return encode()


def test_each_column_is_computed_as_it_was(encoding):
    version, columns = encoding
    stored = json.loads(DIGESTS.read_text())
    assert version == stored["schema"]
    assert digests_of(columns) == stored["columns"]


def test_the_programs_exercise_every_column(encoding):
    _, columns = encoding
    assert [name for name, values in columns.items() if values.min() == values.max()] == []


if __name__ == "__main__":
    version, columns = encode()
    table = {"schema": version, "columns": digests_of(columns)}
    DIGESTS.write_text(json.dumps(table, indent=0) + "\n")
