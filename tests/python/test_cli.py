import json
import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from loopcast.base.versions import PINNED, VERSION
from support import CASES, ROOT, cli, python


@pytest.mark.parametrize(
    "arguments",
    [["--help"], ["tune", "--help"], ["db", "merge", "--help"], ["collect", "--dry-run"]],
)
def test_help_and_dry_runs_do_not_import_tvm(arguments):
    run = python("-X", "importtime", "-m", "loopcast", *arguments)
    assert run.returncode == 0 and run.stdout
    assert re.search(r"\| +typer$", run.stderr, re.M) and not re.search(r"\| +tvm", run.stderr)


def test_the_pins_agree():
    project = (ROOT / "pyproject.toml").read_text()
    assert f'version = "{VERSION}"' in project
    for package, version in PINNED.items():
        assert f'"{package}=={version}"' in project and metadata.version(package) == version


@pytest.mark.parametrize(
    "command",
    [
        ["-m", "loopcast", "tune", "gemm", "--out", "out"],
        ["-c", "import loopcast; loopcast.CostModel"],
        ["-c", "import loopcast.callbacks"],
    ],
)
def test_a_wrong_tvm_ffi_gives_the_command_that_mends_it(tmp_path, command):
    info = tmp_path / "apache_tvm_ffi-0.1.16.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: apache-tvm-ffi\nVersion: 0.1.16\n")
    run = python(*command, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(tmp_path)})
    assert run.returncode == 1
    assert "pip install apache-tvm==0.27.0.post1 apache-tvm-ffi==0.1.14.post1" in run.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tune", "gemmm", "--out", "out"], "Did you mean 'gemm'"),
        (["tune", "gemm", "--out", "out", "--target", "vulkan"], "Only CPU"),
        (["collect", "--dry-run", "--shard", "3/2"], "I from 1 to N"),
        (
            ["tune", "gemm", "--out", "out", "--target", '{"kind":"llvm","mcpu":"x"}'],
            "Unknown mcpu",
        ),
        (["tune", "gemm", "--out", "out", "--target", "llvm -num-cores 2"], '{"kind": "llvm"'),
        (["db", "check", "mistyped"], "is no MetaSchedule database"),
        (["collect", "gemm"], "--out"),
        (["train", "--config", "missing.yaml"], "Cannot read missing.yaml"),
    ],
)
def test_refused_input_exits_with_2_and_no_traceback(tmp_path, arguments, message):
    run = cli(*arguments, cwd=tmp_path)
    assert run.returncode == 2 and message in run.stderr and "Traceback" not in run.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_missing_compiler_exits_with_1(tmp_path):
    environment = {key: value for key, value in os.environ.items() if key not in ("CC", "CXX")}
    run = cli("tune", "vecadd:n=8", "--out", tmp_path, env={**environment, "PATH": ""})
    assert run.returncode == 1 and "Nothing can be built" in run.stderr


def test_a_noisy_script_with_a_library_name_leaves_the_json_and_the_worker_alone(tmp_path):
    (tmp_path / "copy.py").write_text((CASES / "prime_matmul.py").read_text() + "print(Module)")
    command = [Path(sys.executable).with_name("loopcast"), "tune", "copy.py", "--out", "out"]
    run = subprocess.run([*command, "--trials=3", "--json"], cwd=tmp_path, capture_output=True)
    assert json.loads(run.stdout)["trials"] == 3
    assert b"Trial   3:" in run.stderr


def test_doctor_finds_this_machine_fit_and_one_with_no_compiler_not():
    run = cli("doctor", "--json")
    checks = {each["name"]: each for each in json.loads(run.stdout)["checks"]}
    assert run.returncode == 0 and PINNED["apache-tvm"] in checks["versions"]["text"]
    assert checks["build and run"]["status"] == "ok" and "%" in checks["timing noise"]["text"]
    environment = {key: value for key, value in os.environ.items() if key not in ("CC", "CXX")}
    run = cli("doctor", env={**environment, "PATH": ""})
    assert run.returncode == 1 and re.search(r"failed +compiler .*install g\+\+", run.stdout)
    assert re.search(r"ok +device", run.stdout) and "Traceback" not in run.stderr


def test_the_shipped_sweeps_keep_test_workloads_out_of_training():
    train, test = (
        set(
            json.loads(
                cli("collect", "--config", ROOT / "configs" / name, "--dry-run", "--json").stdout
            )["workloads"]
        )
        for name in ("collect-cpu.yaml", "collect-cpu-test.yaml")
    )
    assert len(train) >= 100 and "gemm:m=768,n=1024,k=512" in test and not train & test
