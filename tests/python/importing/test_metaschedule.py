import json
import lzma

import pytest
import tvm
from tvm.s_tir import meta_schedule as ms

from logs import imported, public_data, reasons
from loopcast import InputError, Program
from loopcast.base.progress import Progress
from loopcast.database.contents import UNMEASURED_SECONDS
from loopcast.database.old_modules import load_module
from loopcast.database.stock import commit
from loopcast.formats.measurements import read_measurements
from loopcast.importing.importer import import_log
from loopcast.lowering.schedules import replay
from loopcast.model.corpus import load_corpus
from old_tvm import old_database
from support import GPU, context_for, module_of, sample


@pytest.fixture(scope="module")
def candidates():
    return sample(context_for(module_of("gemm:m=64,n=64,k=32"), GPU), 5)


def write_database(folder, candidates, times):
    records = [(c.sch.trace, c.args_info, t) for c, t in zip(candidates, times, strict=True)]
    database = ms.database.JSONDatabase(work_dir=str(folder))
    commit(database, module_of("gemm:m=64,n=64,k=32"), GPU, records)
    return folder / "database_tuning_record.json"


def test_a_database_of_today_keeps_its_programs_and_loses_its_sentinels(tmp_path, candidates):
    write_database(tmp_path, candidates, [1e-5, 2e-5, 3e-5, None, UNMEASURED_SECONDS])
    report = imported(tmp_path, tmp_path / "out.parquet", "rtx-3070")
    assert reasons(report) == {"it has no time": 2}
    rows = read_measurements([tmp_path / "out.parquet"])
    assert [row.seconds for row in rows] == pytest.approx([1e-5, 2e-5, 3e-5])
    for row, candidate in zip(rows, candidates, strict=False):
        forms = [row.nest, replay(row.module, row.trace), candidate]
        assert len({Program(each).fingerprint for each in forms}) == 1
        assert row.workload == "matmul:64x32_32x64_64x64"


def test_a_decision_that_tvm_repairs_is_dropped(tmp_path, candidates):
    path = write_database(tmp_path, candidates[:3], [1e-5] * 3)
    records = [json.loads(line) for line in path.read_text().splitlines()]
    reduction_tiles = next(
        d for d in records[0][1][0][1] if isinstance(d[1], list) and len(d[1]) == 3
    )
    reduction_tiles[1][0] *= 3
    records[1][0] = 7
    path.write_text("\n".join(map(json.dumps, records)))
    report = imported(path, tmp_path / "out.parquet", None)
    assert reasons(report) == {"a decision changes in replay": 1, "its workload is missing": 1}
    with pytest.raises(InputError, match="no usable measurements"):  # Its device is unknown.
        load_corpus([str(tmp_path / "out.parquet")], Progress(quiet=True))


def test_a_record_that_lacks_decisions_is_dropped(tmp_path, candidates):
    write_database(tmp_path, candidates[:2], [1e-3, 2e-3])
    log = tmp_path / "database_tuning_record.json"
    first, second = map(json.loads, log.read_text().splitlines())
    first[1][0][1] = first[1][0][1][1:]
    log.write_text(f"{json.dumps(first)}\n{json.dumps(second)}\n")
    report = import_log(tmp_path, tmp_path / "out.parquet", None, None, Progress(quiet=True))
    assert (report["kept"], [*report["dropped"]]) == (1, ["a decision changes in replay"])


@pytest.mark.parametrize("is_typed", [False, True])
def test_old_graphs_and_traces_are_upgraded(tmp_path, is_typed):
    old_database(tmp_path, is_typed)
    assert imported(tmp_path, tmp_path / "out.parquet")["dropped"] == {}
    (row,) = read_measurements([tmp_path / "out.parquet"])
    assert row.seconds == pytest.approx(2e-6)
    assert Program(row.nest).text().splitlines()[3:] == [
        "for i0 in blockIdx.x(2)",
        "  for i1 in threadIdx.x(32)",
        "    b2[32*i0 + i1] = shr(b0[32*i0 + i1], 1)",
        "    b1[32*i0 + i1] = b2[32*i0 + i1]",
    ]


@pytest.mark.parametrize(
    ("name", "kept"),
    [
        ("cpu-linear", 96),
        ("cpu-reduce", 60),
        ("metal-llm", 20),
        ("riscv-all-failed", 0),
        ("sm86-gemm", 47),
        ("sm86-llm", 630),
    ],
)
def test_public_databases_of_many_versions(tmp_path, name, kept):
    folder = public_data() / "metaschedule" / name
    report = imported(folder, tmp_path / "out.parquet", None)
    assert report["kept"] == kept
    assert set(report["dropped"]) <= {"it has no time", "it repeats an earlier schedule"}
    with lzma.open(folder / "database_workload.json.xz", "rt") as file:
        assert all(isinstance(load_module(line)[0], tvm.IRModule) for line in file)
