"""The clock for a GPU's kernels, through a real RPC server that has a stand-in for the driver."""

from types import SimpleNamespace

import numpy as np
import pytest
import tvm
from tvm.script import tirx as T

from bundled import STAND_IN
from cluster import Cluster
from loopcast.measure import rounds
from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.builder import build_all
from loopcast.measure.timing import SURVEY
from loopcast.measure.tracker import parse_tracker
from support import CPU, module_of

NANOSECONDS = [700, 1500, 2_000_000]


def launching(nanoseconds):
    """Host code that launches on TVM's stream. The stand-in takes the grid for the time."""

    @T.prim_func(s_tir=True)
    def main(x: T.Buffer((8,), "float32")):
        stream = T.call_extern("int64", "TVMFFIEnvGetStream", 2, 0)
        none = T.int64(0)
        T.call_extern(
            "int32", "cuLaunchKernel", none, nanoseconds, 1, 1, 1, 1, 1, 0, stream, none, none
        )

    return module_of(main)


@pytest.mark.skipif(not STAND_IN, reason="needs `make test-c`")
def test_short_kernels_do_not_tie_at_the_launch_overhead(monkeypatch):
    """The stand-in takes 5 us for a launch."""
    builds = build_all([(launching(each), CPU) for each in NANOSECONDS], 60)
    monkeypatch.setenv("LD_PRELOAD", str(STAND_IN / "libcuda.so.1"))
    cluster = Cluster()
    try:
        cluster.add_servers("gpu", 1)
        session = parse_tracker(cluster.address, "gpu").request()

        def load(path):
            session.upload(path, name := f"{abs(hash(path))}.so")
            return session.load_module(name)

        link = SimpleNamespace(step=lambda *_: None, load=load, device=session.cpu())
        modules = [load(str(each.path)) for each in builds]
        arguments = [[tvm.runtime.empty([8], "float32", link.device)]] * len(modules)
        job = {"gpu": True, "effort": SURVEY, "timeout": 5, "reference": -1, "best_gauge": 0}
        timed = rounds.time_rounds(job, link, np.zeros(len(modules) + 3), modules, arguments)
    finally:
        cluster.close()
        for each in builds:
            remove_artifact(each.path)
    assert timed["seconds"] == pytest.approx([1e-9 * each for each in NANOSECONDS], rel=0.03)
