"""Tuning folders that a release wrote are explained, checked, run and resumed."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tvm

import loopcast
from loopcast.base.progress import Progress
from loopcast.database.contents import schedule_digest
from loopcast.database.storage import read_database
from loopcast.targets.hardware import describe_local
from loopcast.upkeep import databases
from small_models import assert_matches_onnxruntime, floats
from support import RELEASED

GEMM = "gemm:m=32,n=48,k=16"
HASWELL = {"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "haswell"}
CPU_FOLDERS = ["kernel", "int8", "symbolic", "interrupted", "model"]

needs_avx2 = pytest.mark.skipif(
    " avx2" not in Path("/proc/cpuinfo").read_text(), reason="the libraries are for Haswell"
)


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


def rows_of(folder):
    columns = ["workload_digest", "trace", "seconds", "failure"]
    return pq.read_table(folder / "measurements.parquet", columns=columns).to_pylist()


def records_of(folder):
    return {(each.task, schedule_digest(each.steps)) for each in read_database(folder).records}


def as_if_tuned_here(name, folder):
    """A copy that names this machine, since only its own measurements are resumed."""
    shutil.copytree(RELEASED / name, folder)
    table = pq.read_table(folder / "measurements.parquet")
    place = table.schema.get_field_index("hardware")
    here = pa.array([json.dumps(describe_local())] * len(table))
    pq.write_table(table.set_column(place, "hardware", here), folder / "measurements.parquet")
    summary = summary_of(folder) | {"hardware": describe_local()}
    (folder / "summary.json").write_text(json.dumps(summary))
    return folder


def assert_product(library, m, n, k, dtypes=("float32",) * 3):
    random = np.random.default_rng(0)
    x = random.integers(0, 256, (m, k)).astype(dtypes[0])
    weight = random.integers(-128, 128, (k, n)).astype(dtypes[1])
    tensors = [*map(tvm.runtime.tensor, (x, weight, np.ones((m, n), dtypes[2])))]
    tvm.runtime.load_module(str(library))["main"](*tensors)
    np.testing.assert_array_equal(tensors[-1].numpy(), x.astype("int64") @ weight.astype("int64"))


def assert_computes(name, library):
    if name == "model":
        assert_matches_onnxruntime(library, RELEASED / "model.onnx", {"x": floats(16, 32)})
    elif name == "symbolic":
        for rows in (24, 5):
            assert_product(library, rows, 32, 48)
    elif name == "int8":
        assert_product(library, 32, 48, 16, ("uint8", "int8", "int32"))
    else:
        assert_product(library, 32, 48, 16)


@pytest.mark.parametrize("name", [*CPU_FOLDERS, "cuda"])
def test_the_database_is_sound_and_the_choice_is_explained(tmp_path, name):
    folder, stored = RELEASED / name, summary_of(RELEASED / name)
    lines = sum(len(each.read_text().splitlines()) for each in folder.rglob("*_record.json"))
    report = databases.check(folder, Progress(quiet=True))
    assert report["sound"] and report["records"] == lines > 0
    result = loopcast.explain(folder, advice=0, html=tmp_path / "report.html")
    assert (result["device"], result["threads"]) == (stored["hardware"]["name"], stored["threads"])
    times = [each["measured_seconds"] for each in result["history"]]
    assert times == [row["seconds"] for row in rows_of(folder)]
    loops = " ".join(line["text"] for line in result["nest"])
    assert ("thread" if name == "cuda" else "vector") in loops  # The choice, and not the original.


@needs_avx2
@pytest.mark.parametrize("name", CPU_FOLDERS)
def test_the_library_runs(name):
    assert_computes(name, RELEASED / name / "module.so")


@needs_avx2
@pytest.mark.parametrize("name", CPU_FOLDERS)
def test_tuning_resumes_and_loses_nothing(tmp_path, name):
    workload, options = {
        "kernel": (GEMM, {"tensorize": False}),
        "int8": (f"{GEMM},dtype=uint8,weight_dtype=int8,out_dtype=int32", {}),
        "symbolic": (
            tvm.script.from_source((RELEASED / "symbolic.txt").read_text()),
            {"values": {"rows": 24}},
        ),
        "interrupted": (GEMM, {}),
        "model": (RELEASED / "model.onnx", {}),
    }[name]
    out = as_if_tuned_here(name, tmp_path / name)
    rows, records = rows_of(out), records_of(out)
    # The model's ReLU dropped a NaN. The four trials of that kernel stay, but are of another one.
    usable = len(rows) - (4 if name == "model" else 0)
    options |= {"target": HASWELL, "threads": 1, "trials": usable + 2, "quiet": True}
    summary = loopcast.tune(workload, out=out, **options)
    assert summary["finished"] and summary["verified"]
    assert (summary["earlier_trials"], summary["trials"]) == (usable, usable + 2)
    assert len(rows_of(out)) == len(rows) + 2 and all(row in rows_of(out) for row in rows)
    # A model's database holds one choice for each task, which only a new one may displace.
    displaced, added = records - records_of(out), records_of(out) - records
    assert len(displaced) <= (len(added) if name == "model" else 0)
    assert {task for task, _ in displaced} <= {task for task, _ in added}
    measured = {schedule_digest(json.loads(row["trace"])) for row in rows}
    assert {schedule for _, schedule in displaced} <= measured
    assert_computes(name, out / "module.so")


@needs_avx2
def test_load_calls_their_libraries_on_plain_arrays():
    x, weight = floats(33, 16).reshape(-1)[1:513].reshape(32, 16), floats(16, 48)
    loopcast.load(RELEASED / "kernel")(x, weight, out := np.empty((32, 48), "float32"))
    np.testing.assert_allclose(out, x @ weight, atol=1e-4)
    session = onnxruntime.InferenceSession(str(RELEASED / "model.onnx"))
    x = floats(*session.get_inputs()[0].shape)
    (expected,) = session.run(None, {"x": x})
    np.testing.assert_allclose(loopcast.load(RELEASED / "model")(x), expected, atol=1e-4)
