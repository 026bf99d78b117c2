import gzip
import json
import lzma
import random

import numpy as np
import pytest
import tvm

from logs import (
    ansor_line,
    ansor_lines,
    gpu_steps,
    imported,
    public_data,
    reasons,
    table_text,
    write_log,
)
from loopcast import InputError, Program
from loopcast.formats.measurements import read_measurements
from loopcast.lowering.schedules import replay
from support import ROOT, cli


def disagreements(rows):
    """Between the nests that the importer cached and those of TVM's own replay."""
    pairs = [(Program(row.nest), Program(replay(row.module, row.trace))) for row in rows]
    for cached, replayed in pairs:
        assert cached.counts() == replayed.counts()
        times = [each.graph(device="v100").nominal_seconds.sum() for each in (cached, replayed)]
        assert times[0] == pytest.approx(times[1], rel=0.1)
    # TVM now and then spells a quotient its own way.
    return sum(cached.fingerprint != replayed.fingerprint for cached, replayed in pairs)


def test_the_nests_made_in_c_are_those_of_tvm(tmp_path):
    report = imported(write_log(tmp_path, ansor_lines(20)), tmp_path / "out.parquet")
    assert (report["kept"], report["workloads"], report["dropped"]) == (120, 6, {})
    assert disagreements(read_measurements([tmp_path / "out.parquet"])) <= 2


@pytest.mark.parametrize("name", ["a100-mmperf", "mi50-roller", "v100-roller_add_relu"])
def test_so_are_those_of_public_logs(tmp_path, name):
    folder = public_data() / "ansor" / name
    with lzma.open(folder / "records.json.xz", "rt") as file:
        (tmp_path / "log.json").write_text("".join(random.Random(0).sample(list(file), 60)))
    report = imported(
        tmp_path / "log.json", tmp_path / "out.parquet", None, folder / "workloads.tsv"
    )
    assert report["kept"] >= 50 and set(report["dropped"]) <= {"it has no time"}
    assert disagreements(read_measurements([tmp_path / "out.parquet"])) <= 2


def test_cpu_steps_give_a_schedule_that_computes_the_same(tmp_path):
    steps = [["CHW", 3, "local"]]
    steps += [
        ["SP", 3, 4 * i, n, [1, 1, 2 if n % 2 == 0 else 3], 1] for i, n in enumerate([2, 6, 9, 9])
    ]
    steps += [["SP", 3, 16, 5, [5], 1], ["SP", 3, 18, 5, [1], 1]]
    steps += [["RE", 3, [0, 4, 8, 12, 1, 5, 9, 13, 16, 18, 2, 6, 10, 14, 17, 19, 3, 7, 11, 15]]]
    steps += [["FSP", 4, 2 * i, 1 + i, 1] for i in range(4)] + [["RE", 4, [0, 2, 4, 6, 1, 3, 5, 7]]]
    steps += [["CA", 3, 4, 3], ["CA", 1, 3, 2], ["FU", 4, [0, 1, 2, 3]], ["AN", 4, 0, 3]]
    steps += [["PR", 3, 0, "auto_unroll_max_step$16"], ["AN", 3, 19, 2]]
    log = write_log(tmp_path, [ansor_line("depth", steps, target="llvm -keys=cpu ")])
    imported(log, tmp_path / "out.parquet", ROOT / "configs" / "devices" / "zen3.yaml")
    (row,) = read_measurements([tmp_path / "out.parquet"])
    text = Program(row.nest).text()
    assert row.threads == 2 and "parallel(" in text and "vector(3)" in text
    results = []
    for module in (tvm.ir.load_json(row.module), replay(row.module, row.trace).mod):
        draw = np.random.default_rng(0)
        shapes = [(2, 6, 9, 9), (6, 1, 5, 5), (2, 6, 9, 9)]
        tensors = [tvm.runtime.tensor(draw.random(shape, "float32")) for shape in shapes]
        tvm.tirx.build(module, "llvm")(*tensors)
        results.append(tensors[-1].numpy())
    np.testing.assert_allclose(*results, rtol=1e-5)


def test_each_dropped_record_is_counted_with_its_reason(tmp_path):
    steps = gpu_steps("mm", random.Random(0))
    good = ansor_line("mm", steps)
    lines = [good, good, ansor_line("mm", steps, 1e10, 4), ansor_line("other", steps)]
    lines += [
        ansor_line("bmm", steps),
        ansor_line("mm", [["RF", 2, 0, 0]]),
        good[:99] + "\n",
        "[1]\n",
    ]
    lines += [ansor_line("mm", steps, target="llvm")]
    write_log(tmp_path, lines)
    run = cli("import", tmp_path, "--out", tmp_path / "out.parquet", "--device", "V100", "--json")
    report = json.loads(run.stdout)
    assert (report["kept"], report["device"]) == (1, "nvidia/nvidia-v100")
    assert reasons(report) == {
        "it repeats an earlier schedule": 1,
        "it has no time": 1,
        "its key is not in workloads.tsv": 1,
        "its sizes differ from the table's": 1,
        "it has a step that we cannot translate": 1,
        "it is no ansor record": 2,
        "its target does not fit the device": 1,
    }
    assert report["dropped"]["it is no ansor record"]["first"].startswith("log.json, line 7")


def test_files_as_people_save_them_give_the_same_rows(tmp_path):
    lines = list(ansor_lines(2))
    imported(write_log(tmp_path / "clean", lines), tmp_path / "clean.parquet")
    expected = read_measurements([tmp_path / "clean.parquet"])
    lines[0] = lines[0].replace('], 0, 1, 1], "v"', '], "0", 1, 1], "v"')
    header, rest = table_text().split("\n", 1)
    table = tmp_path / "my table é.tsv"
    text = f"\n{header.title().replace('_', '-')}\n\n{rest.replace('conv2d', 'Conv2D ')}"
    table.write_text(text, "utf-8-sig", newline="\r\n")
    for name, opener in [("a.JSON", open), ("b.json.gz", gzip.open), ("c.log.XZ", lzma.open)]:
        with opener(tmp_path / name, "wt", encoding="utf-8-sig", newline="\r\n") as file:
            file.write("\n".join(lines))
        out = tmp_path / f"{name}.parquet"
        assert imported(tmp_path / name, out, workloads=table)["dropped"] == {}
        assert read_measurements([out]) == expected


def test_a_cut_archive_keeps_what_came_before_and_the_output_keeps_its_rows(tmp_path):
    folder, out = write_log(tmp_path, ansor_lines(30)), tmp_path / "out.parquet"
    whole = gzip.compress((folder / "log.json").read_bytes())
    (tmp_path / "cut.gz").write_bytes(whole[: len(whole) // 2])
    first = imported(tmp_path / "cut.gz", out)
    assert 20 < first["kept"] < 180 and [*first["dropped"]] == [
        "the rest of the file is cut off or damaged"
    ]
    assert imported(folder, out)["kept"] == 180 - first["kept"]
    (tmp_path / "junk.json").write_text("junk\n")
    with pytest.raises(InputError, match="No record"):
        imported(tmp_path / "junk.json", out)
    assert len(read_measurements([out])) == 180


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\tmatmul", "\tmatmull", "line 2: Unknown operator 'matmull'. Did you mean 'matmul'"),
        ("24x36", "36x24", r"output of \[24, 36\]"),
        ("40x36", "40", "2 positive sizes"),
        ('["half"]', '["mm"]', "line 3: an earlier line"),
        ("\t", ",", "tab-separated columns"),
    ],
)
def test_a_wrong_table_is_refused_with_its_line(tmp_path, old, new, message):
    write_log(tmp_path, ansor_lines(1))
    (tmp_path / "workloads.tsv").write_text(table_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        imported(tmp_path, tmp_path / "out.parquet")
