import sys

from loopcast.lowering.stock_rules import gpu_check
from loopcast.search.space import random_candidates
from support import GPU, module_of


def test_a_gpus_rules_work_without_psutil_which_is_no_dependency(monkeypatch):
    monkeypatch.setitem(sys.modules, "psutil", None)
    (candidate,) = random_candidates(module_of("gemm:m=64,n=64,k=32"), GPU, 1, 0)
    assert gpu_check(GPU).apply(candidate.sch)
