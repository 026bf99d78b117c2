"""No command replaces its own input, or a file of the user's that it was not told to write."""

import json
import os
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import loopcast
from loopcast.base.files import refuse_overwriting
from loopcast.cli import app
from support import CASES, RELEASED, ZEN3, cli

RECIPE = {"data": ["rows.parquet", "data", "run"], "start_from": "weights", "steps": 2}


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("k.py", "other.py", "helper.py"):
        shutil.copy(CASES / "prime_matmul.py", name)
    for folder in ("data", "mine"):
        os.mkdir(folder)
    for name in ("rows.parquet", "data/rows.parquet"):
        shutil.copy(RELEASED / "collected.parquet", name)
    shutil.copy(RELEASED / "cpu-terms.safetensors", "weights")
    shutil.copy(ZEN3, "cpu.yaml")
    shutil.copytree(RELEASED / "int8", "run")
    shutil.copytree(RELEASED / "evaluation", "scored")
    Path("recipe.yaml").write_text(json.dumps(RECIPE | {"validation": 0}))
    Path("mine/eval.md").write_text("My notes")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def invoke(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False)


@pytest.mark.parametrize("name", ["k.py", "./k.py", "absent/../k.py", "soft", "hard", "here/k.py"])
def test_every_name_of_a_file_is_that_file(name):
    os.symlink("k.py", "soft")
    os.link("k.py", "hard")
    os.symlink(".", "here")
    for output, source in ((name, Path("k.py").absolute()), ("k.py", name)):
        with pytest.raises(loopcast.InputError, match="would destroy the input"):
            refuse_overwriting([None, output], [None, "gemm:m=8", {"name": "cpu"}, source])


@pytest.mark.parametrize(
    "command",
    [
        "explain k.py --html k.py",
        "explain k.py --html helper.py",
        "explain k.py --script k.py",
        "explain k.py --html new --script ./new",
        "explain k.py --weights weights --html weights",
        "explain k.py --device cpu.yaml --html cpu.yaml",
        "explain run --html run/summary.json",
        "explain run --html run/intrinsics/database_tuning_record.json",
        "compare k.py run --html run/module.so",
        "compare gemm --baseline other.py --html other.py",
        "compare k.py --weights weights --html weights",
        "train --config recipe.yaml --out recipe.yaml",
        "train --config recipe.yaml --out rows.parquet",
        "train --config recipe.yaml --out data/rows.parquet",
        "train --config recipe.yaml --out run/module.so",
        "train --config recipe.yaml --out weights",
        "eval --summarize scored --out scored",
        "eval rows.parquet --out mine",
        "import run --out run/database_tuning_record.json",
        "import run --out run/database_workload.json",
        "import run --device cpu.yaml --out cpu.yaml",
        "collect --merge data --config recipe.yaml --out recipe.yaml",
        "collect --merge data --out weights",
        "collect k.py --out k.py",
        "db repair run --out run",
        "db prune run --out absent/../run",
        "db merge run --out run/intrinsics",
    ],
)
def test_a_command_refuses_and_changes_nothing(command):
    before = contents()
    with pytest.raises(loopcast.InputError):
        invoke(command)
    assert contents() == before


def test_the_status_is_2_and_the_message_names_the_file():
    run = cli("explain", "k.py", "--html", "k.py")
    assert run.returncode == 2 and "would destroy the input k.py" in run.stderr


def test_named_schedules_are_inputs_too():
    with pytest.raises(loopcast.InputError, match="would destroy"):
        loopcast.compare({"first": Path("k.py")}, html="k.py")


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("explain run --advice 0 --html run/report.html", "run/report.html"),
        ("train --config recipe.yaml --out data/weights", "data/weights"),
        ("eval data --out data", "data/eval.json"),
        ("collect --merge data rows.parquet --out rows.parquet", "rows.parquet"),
    ],
)
def test_a_command_replaces_its_own_earlier_output(command, output):
    assert invoke(command).exit_code == 0
    first = os.stat(output).st_ino
    assert invoke(command).exit_code == 0 and os.stat(output).st_ino != first
