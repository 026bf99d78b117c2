"""Builds a trial of search_matmul.c with TVM, checks it, and prints its time in seconds."""

import json
import os

import numpy as np
import tvm
from tvm import te

import loopcast

SIZE = 256


def build(trial):
    """The function has the nest's buffers, blocks and loops, in their order."""
    a, b = (te.placeholder((SIZE, SIZE), name=name) for name in "AB")
    k = te.reduce_axis((0, SIZE), "k")
    c = te.compute((SIZE, SIZE), lambda i, j: te.sum(a[i, k] * b[k, j], k), "C")
    module = tvm.IRModule({"main": te.create_prim_func([a, b, c])})
    schedule = loopcast.apply_transcript(module, trial["block"], trial["trace"])
    target = {"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()}
    return tvm.compile(schedule.mod, tvm.target.Target(target)).jit()


def measure(trial):
    library = build(trial)
    a, b, c = np.random.default_rng(0).random((3, SIZE, SIZE), "float32")
    tensors = [tvm.runtime.tensor(each) for each in (a, b, c)]
    seconds = library.time_evaluator("main", tvm.cpu(), number=10, repeat=5)(*tensors).median
    np.testing.assert_allclose(tensors[2].numpy(), a @ b, rtol=1e-4)
    return seconds


if __name__ == "__main__":
    os.environ["TVM_NUM_THREADS"] = "1"  # As in the device of lc_cpu_local.
    print(measure(json.loads(os.environ["TRIAL"])))
