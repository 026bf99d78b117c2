import json
import shutil
import subprocess

import pytest
import tvm
import tvm_ffi
from tvm.s_tir import meta_schedule as ms

import loopcast
from logs import public_data
from loopcast.base.progress import Progress
from loopcast.database.stock import commit
from loopcast.database.storage import RECORDS, WORKLOADS, read_database
from loopcast.upkeep import databases as commands
from old_tvm import old_database
from support import CPU, GPU, cli, context_for, module_of, sample

QUIET = Progress(quiet=True)
GEMM, SOFTMAX = "gemm:m=32,n=48,k=16", "softmax:rows=8,width=32"


def made(folder, workload, times, target=CPU, seed=1):
    module = module_of(workload)
    drawn = sample(context_for(module, target, seed=seed), len(times))
    folder.mkdir(exist_ok=True)
    records = [(c.sch.trace, c.args_info, t) for c, t in zip(drawn, times, strict=True)]
    commit(ms.database.JSONDatabase(work_dir=str(folder)), module, target, records)
    return folder


def stock_times(folder, workload):
    """As stock TVM reads them."""
    records = ms.database.JSONDatabase(work_dir=str(folder)).get_all_tuning_records()
    own = (r for r in records if tvm_ffi.structural_equal(r.workload.mod, module_of(workload)))
    return sorted(float(each.run_secs[0]) for each in own)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def damaged(tmp_path):
    folder = made(tmp_path / "damaged é", GEMM, [3, 1, 2, None])
    lines = (folder / RECORDS).read_text().splitlines()
    lines[0] = lines[0].replace("[0,", "[5,", 1)
    (folder / RECORDS).write_text("\n".join([*lines, lines[1][:200]]))
    return folder


def test_bad_lines_are_named_and_the_rest_is_saved(damaged, tmp_path):
    before = contents(damaged)
    run = cli("db", "check", damaged)
    assert run.returncode == 2 and "db repair" in run.stdout
    assert f"{RECORDS}, line 1: no record: its workload, number 5, is missing" in run.stdout
    assert f"{RECORDS}, line 5: no record: it is cut off" in run.stdout
    assert cli("db", "repair", damaged, "--out", tmp_path / "new").returncode == 0
    assert stock_times(tmp_path / "new", GEMM) == [1, 2, 1e10] and contents(damaged) == before
    assert commands.check(tmp_path / "new", QUIET)["sound"]
    (task,) = commands.list_tasks(damaged)["tasks"]
    assert (task["records"], task["failed"], task["best_seconds"]) == (3, 1, 1)


def test_tuning_into_a_compressed_database_unpacks_it(tmp_path):
    made(tmp_path, GEMM, [1])
    subprocess.run(["gzip", RECORDS, WORKLOADS], cwd=tmp_path, check=True)
    loopcast.tune(GEMM, out=tmp_path, trials=0, threads=1, quiet=True)
    assert stock_times(tmp_path, GEMM) == [1, 1e9] and commands.check(tmp_path, QUIET)["sound"]


def test_targets_with_long_names_stay_apart(tmp_path):
    sources = [made(tmp_path / str(cores), GEMM, [1]) for cores in (1, 8)]
    for folder in sources:
        record = json.loads((folder / RECORDS).read_text())
        record[1][2] |= {"mattr": ["+sse2"] * 50, "num-cores": int(folder.name)}
        (folder / RECORDS).write_text(json.dumps(record))
    assert [*commands.merge(sources, tmp_path / "both", QUIET)["written"].values()] == [1, 1]
    with pytest.raises(loopcast.InputError, match=r"Name .*target-llvm"):
        commands.list_tasks(tmp_path / "both")
    with pytest.raises(loopcast.InputError, match="part of a database"):
        commands.repair(sources[0], sources[0] / "intrinsics", QUIET)


def test_tuning_into_a_damaged_folder_mends_it_and_keeps_a_copy(damaged):
    before = contents(damaged)
    summary = loopcast.tune(GEMM, out=damaged, trials=2, threads=1, quiet=True)
    assert contents(damaged / "database-as-found-1") == before
    ours = 2 + (summary["status"] == "original")  # If it wins, it gets a record too.
    assert stock_times(damaged, GEMM)[ours:] == [1, 2, 1e10]


def test_no_command_writes_over_a_database(damaged, tmp_path):
    before = contents(damaged)
    with pytest.raises(loopcast.InputError, match="holds a database"):
        commands.repair(damaged, damaged / ".." / damaged.name, QUIET)
    with pytest.raises(loopcast.InputError, match="holds a database"):
        commands.merge([made(tmp_path / "other", GEMM, [1])], damaged, QUIET)
    assert contents(damaged) == before


def test_merging_and_repairing_go_by_workload_and_never_by_line_number(tmp_path):
    first, second = made(tmp_path / "a", GEMM, [2, 3]), made(tmp_path / "b", SOFTMAX, [1])
    made(second, GEMM, [4], seed=2)
    commands.merge([first, second, first], tmp_path / "merged", QUIET)
    (tmp_path / "joined").mkdir()
    for name in (WORKLOADS, RECORDS):
        (tmp_path / "joined" / name).write_bytes(contents(first)[name] + contents(second)[name])
    assert len(commands.repair(tmp_path / "joined", tmp_path / "mended", QUIET)["misfiled"]) == 2
    for folder in (tmp_path / "merged", tmp_path / "mended"):
        assert (stock_times(folder, GEMM), stock_times(folder, SOFTMAX)) == ([2, 3, 4], [1])
        assert len((folder / WORKLOADS).read_text().splitlines()) == 2


def test_targets_are_kept_apart(tmp_path):
    both = made(made(tmp_path / "both", GEMM, [2, 3, None]), GEMM, [1, 4], GPU)
    assert [each.seconds for each in read_database(both).fastest(CPU).values()] == [2]
    written = commands.merge([both], tmp_path / "merged", QUIET)["written"]
    assert [stock_times(folder, GEMM) for folder in written] == [[2, 3, 1e10], [1, 4]]
    assert "target-cuda-arch-sm_86" in [*written][1]
    commands.prune(both, tmp_path / "pruned", 1, QUIET)
    assert stock_times(tmp_path / "pruned", GEMM) == [1, 2]


def test_files_as_people_save_them_read_like_clean_ones(tmp_path):
    clean = made(made(tmp_path / "clean", SOFTMAX, [1e-3]), GEMM, [2e-3])
    saved = shutil.copytree(clean, tmp_path / "my données")
    for path in saved.iterdir():
        text = path.read_bytes().replace(b"\n", b"\r\n\r\n").replace(b"[0.001]", b"[1e-3]")
        path.write_bytes(b"\xef\xbb\xbf" + text)
    commands.repair(saved / RECORDS, tmp_path / "new", QUIET)
    assert (stock_times(tmp_path / "new", SOFTMAX), stock_times(tmp_path / "new", GEMM)) == (
        [1e-3],
        [2e-3],
    )


@pytest.mark.parametrize(
    "line",
    [
        "null",
        "[0]",
        "[0,[[[1],[]],[1],null,null]]",
        "[0,[[[],[]],[NaN],null,null]]",
        '[0,[[[["Split",["l9"],[],[]]],[]],[1],null,null]]',
        '[0,[[[],[]],[1],{"kind":"abacus"},null]]',
        '[0,[[[["Tensorize",[],[],[]]],[]],[1],null,null]]',
        '[0,[[[],[]],["1"],7,null]]',
    ],
)
def test_any_wrong_line_costs_only_itself(tmp_path, line):
    folder = made(tmp_path / "folder", GEMM, [1])
    (folder / RECORDS).write_text(line + "\n" + (folder / RECORDS).read_text())
    assert len(commands.repair(folder, tmp_path / "new", QUIET)["faults"]) == 1
    assert stock_times(tmp_path / "new", GEMM) == [1]


@pytest.mark.parametrize("is_typed", [False, True])
def test_an_upgraded_database_serves_stock_tvm(tmp_path, is_typed):
    old = old_database(tmp_path / "old", is_typed)
    record = json.loads((old / RECORDS).read_text())
    record[1][2]["a_setting_that_is_gone"] = 1
    (old / RECORDS).write_text(json.dumps(record))
    assert not commands.check(old, QUIET)["sound"]
    commands.repair(old, tmp_path / "new", QUIET)
    database = ms.database.JSONDatabase(work_dir=str(tmp_path / "new"))
    (record,) = database.get_all_tuning_records()
    schedule = database.query_schedule(record.workload.mod, record.target, "main")
    assert record.target.arch == "sm_70" and tvm.tirx.build(schedule.mod, record.target).imports


@pytest.mark.parametrize("name", ["cpu-linear", "cpu-reduce", "metal-llm", "riscv-all-failed"])
def test_public_databases_upgrade(tmp_path, name):
    report = commands.repair(public_data() / "metaschedule" / name, tmp_path, QUIET)
    assert len(ms.database.JSONDatabase(work_dir=str(tmp_path))) == report["records"] > 0
    assert not report["faults"]
