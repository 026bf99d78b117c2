"""A bundle on this machine's own GPU."""

import subprocess

from loopcast.base.progress import Progress
from loopcast.collecting.collect import collect
from loopcast.collecting.sweep import Sweep
from loopcast.formats.measurements import read_measurements
from support import needs_gpu


@needs_gpu
def test_a_bundle_measures_the_gpu_that_tvm_does(tmp_path):
    sweep, out = Sweep(target="cuda", random=2, mapped=6), tmp_path / "out"
    given = sweep, ["gemm:m=256,n=256,k=256,dtype=float16,out_dtype=float32"], out
    collect(*given, Progress(quiet=True), tmp_path / "bundle")
    subprocess.run(["sh", tmp_path / "bundle" / "run"], check=True)
    collect(*given, Progress(quiet=True), tmp_path / "bundle")
    assert [row.failure_detail for row in read_measurements([out])] == [None] * 8
    assert collect(*given, Progress(quiet=True))["measurements"] == 0
