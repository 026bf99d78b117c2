import dataclasses
import json

import pyarrow.parquet as pq
import pytest

import loopcast
from loopcast.base.progress import Progress
from loopcast.base.settings import read_yaml, settings_from
from loopcast.collecting.collect import collect
from loopcast.collecting.sweep import Sweep
from loopcast.formats.measurements import merge, read_measurements
from loopcast.lowering.schedules import replay
from loopcast.targets.hardware import usable_cores
from support import cli

SWEEP = Sweep(
    ["gemm:m=16/24,n=32,k=8", "vecadd:n=256"], random=3, threads=[1, min(2, usable_cores())]
)
COUNTS = len(set(SWEEP.threads))


def run(sweep, out, shard="1/1"):
    return collect(sweep, sweep.sources(shard), out, Progress(quiet=True))["measurements"]


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    folders = [tmp_path_factory.mktemp("shard") for _ in range(2)]
    for number, folder in enumerate(folders, 1):
        run(SWEEP, folder, f"{number}/2")
    return folders


def test_rows_describe_themselves(shards):
    rows = read_measurements([shards[1]])
    assert {(row.workload, row.threads) for row in rows} == {
        ("gemm:m=24,n=32,k=8", n) for n in SWEEP.threads
    }
    for row in rows:
        assert row.seconds > 0 and row.failure is None
        assert json.loads(row.hardware)["l1_bytes"] > 0 and "apache-tvm" in json.loads(row.versions)
        assert loopcast.Program(replay(row.module, row.trace)).counts().operations == {
            "float32": 2 * 24 * 32 * 8
        }


def test_shards_merge_without_duplicates(shards, tmp_path):
    out = tmp_path / "all.parquet"
    assert merge([shards[0]], out) == (3 + 1) * COUNTS
    assert merge([shards[1], shards[1]], out) == (3 + 3 + 1) * COUNTS
    assert pq.read_table(out).num_rows == merge([*shards, out], out) == 7 * COUNTS


def test_a_second_run_measures_only_what_is_missing(tmp_path):
    sweep = Sweep(["gemm:m=16,n=32,k=8"], random=2)
    assert run(sweep, tmp_path) == 2
    assert run(sweep, tmp_path) == 0
    assert run(dataclasses.replace(sweep, random=3, guided=2), tmp_path) == 3
    rows = read_measurements([tmp_path])
    assert sorted(row.origin for row in rows) == ["model"] * 2 + ["random"] * 3
    assert len({loopcast.Program(replay(row.module, row.trace)).fingerprint for row in rows}) == 5


def test_training_from_collected_shards(shards, tmp_path):
    config = tmp_path / "recipe.yaml"
    weights = tmp_path / "new" / "weights.safetensors"
    data = json.dumps([str(shard) for shard in shards])
    config.write_text(
        f"data: {data}\nout: {weights}\nsteps: 150\nlearning_rate: 3e-3\nvalidation: 0\n"
    )
    report = json.loads(cli("train", "--config", config, "--json").stdout)
    assert report["measurements"] == 7 * COUNTS and report["training"]["groups"] == 2 * COUNTS
    loopcast.CostModel(weights=weights)


def test_files_of_another_kind_or_a_later_format_are_refused(shards, tmp_path):
    table = pq.read_table(next(shards[0].glob("*.parquet")))
    path = tmp_path / "rows.parquet"
    for metadata, message in [({"loopcast.measurements": "2"}, "Upgrade"), ({}, "not a file of")]:
        pq.write_table(table.replace_schema_metadata(metadata), path)
        with pytest.raises(loopcast.InputError, match=message):
            read_measurements([path])
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(loopcast.InputError, match=r"Cannot read .*rows\.parquet"):
        read_measurements([path])


def test_yaml_as_people_write_it(tmp_path):
    path = tmp_path / "sweep.yaml"
    text = "Random: 1e1\n\nrun-timeout: 5e-1\ndtype: Float64\nworkloads:\n"
    text += "  - {operator: bmm, Size: [8, 016]}\n  - vecadd:n=4,dtype=int8\n"
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    sweep = settings_from(Sweep, read_yaml(path))
    assert (sweep.random, sweep.run_timeout) == (10, 0.5)
    assert sweep.sources() == [
        "bmm:batch=8,size=8,dtype=float64",
        "bmm:batch=8,size=16,dtype=float64",
        "vecadd:n=4,dtype=int8",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("randon: 4", "Did you mean 'random'"),
        ("random: 4\nRandom: 5", "line 2 repeats"),
        ("random: many", "whole number"),
        ("threads: [0]", "at least 1"),
        ("workloads:\n- gemm: m=4", "no space after the colon"),
        ("random:\N{NO-BREAK SPACE}4\nseed: 1", "no-break spaces"),
        ("", "must hold settings"),
    ],
)
def test_bad_yaml_is_refused_with_the_cause(tmp_path, text, message):
    path = tmp_path / "sweep.yaml"
    path.write_text(text)
    with pytest.raises(loopcast.InputError, match=message):
        settings_from(Sweep, read_yaml(path)).sources()
