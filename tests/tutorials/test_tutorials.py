"""The tutorials' commands, as a reader would type them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT


def follow(tutorial, folder):
    """What each block of commands prints."""
    (folder / "examples").symlink_to(ROOT / "examples")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for block in re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / tutorial).read_text(), re.DOTALL):
        run = subprocess.run(
            ["sh", "-ec", block], cwd=folder, env=environment, capture_output=True, text=True
        )
        assert run.returncode == 0, run.stderr
        yield run.stdout


def test_from_an_onnx_file_to_a_c_program(tmp_path):
    made, _, explained, _, called = follow("tutorial-model.md", tmp_path)
    expected, own = (re.search(r"at (\d+), with (.*)\.", each).groups() for each in (made, called))
    assert own[0] == expected[0] and float(own[1]) == pytest.approx(float(expected[1]), 1e-4)
    assert "Of peak" in explained


def test_from_a_slow_kernel_to_its_explanation(tmp_path):
    explained, _, compared = follow("tutorial-kernel.md", tmp_path)
    assert "lane" in explained and "faster.py" in compared
    assert (tmp_path / "runs/report.html").exists()
