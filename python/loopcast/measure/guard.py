"""A small library that prepares an RPC session for kernels that may crash or hang.

TVM's server stops serving for good once a session's process ends with a signal or a nonzero
status, so one bad kernel would take down every server that it was tried on. After `start`, the
session goes on in a child of that process, which itself only waits and then ends with status 0.
"""

import os
import signal
import tempfile
from pathlib import Path

import tvm
from tvm.script import tirx as T

from loopcast.targets.cross import compiler_for

_PR_SET_PDEATHSIG = 1
_MASK_BYTES = 512


def guard_library(threads: int, triple: str = "") -> Path:
    """Its `start` also sets the session's thread count, unless that is 0."""
    path = Path(tempfile.gettempdir()) / f"guard-{threads}{triple}.so"  # The scratch folder.
    if path.exists():
        return path
    setting, kill = f"TVM_NUM_THREADS={threads}", int(signal.SIGKILL)

    @T.prim_func(s_tir=True)
    def start() -> None:
        if T.call_extern("int32", "fork") > 0:
            T.call_extern("int32", "wait", T.int64(0))
            T.call_extern("int32", "_exit", 0)
        T.call_extern("int32", "prctl", _PR_SET_PDEATHSIG, T.int64(kill))
        if threads > 0:
            T.call_extern("int32", "putenv", setting)
        # TVM would pin every server on a host to the same first cores.
        T.call_extern("int32", "setenv", "TVM_BIND_THREADS", "0", 0)

    @T.prim_func(s_tir=True)
    def allowed_cpus() -> T.int32:
        mask = T.alloc_buffer((_MASK_BYTES,), "uint8")
        T.call_extern("int32", "sched_getaffinity", 0, T.int64(_MASK_BYTES), mask.data)
        return T.call_extern("int32", "__sched_cpucount", T.int64(_MASK_BYTES), mask.data)

    @T.prim_func(s_tir=True)
    def end_after(seconds: T.int32) -> None:
        T.call_extern("int32", "alarm", seconds)

    own = path.with_stem(f"guard-of-{os.getpid()}")  # Other children may be making it too.
    module = tvm.IRModule({"start": start, "end_after": end_after, "allowed_cpus": allowed_cpus})
    target = tvm.target.Target({"kind": "llvm"} | ({"mtriple": triple} if triple else {}))
    tvm.tirx.build(module, target).export_library(str(own), cc=compiler_for(target))
    return own.replace(path)
