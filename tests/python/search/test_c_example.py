"""What the public C API proposes, TVM builds."""

import json
import runpy
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
PROGRAM = ROOT / "build" / "release" / "tests" / "c" / "search_matmul"


def test_a_trial_of_the_example_computes_the_product(tmp_path):
    weights = ROOT / "python" / "loopcast" / "weights" / "cpu.safetensors"
    command = 'printenv TRIAL >> trials; echo "0.00$(wc -l < trials)"'
    printed = subprocess.check_output([PROGRAM, weights, command], cwd=tmp_path, text=True)
    assert "6 ms measured\nThe best is trial 0" in printed
    trials = (tmp_path / "trials").read_text().splitlines()
    assert len({*trials}) == 6
    measure = runpy.run_path(str(ROOT / "examples" / "c" / "time_matmul.py"))["measure"]
    assert measure(json.loads(trials[0])) > 0  # It raises if the product is wrong.
