"""The FMA peak, as a kernel that can take turns with others."""

import numpy as np
import tvm

from loopcast.targets.hardware import cpu_target, describe_local

PEAK_SUMS, PEAK_STEPS = 12, 1 << 17


def bare_multiply_adds(threads: int):
    """A call that runs bare multiply-adds, and its operation count."""
    lanes = describe_local()["vector_bytes"] // 4
    kernel = tvm.script.from_source(f"""
@T.prim_func(s_tir=True)
def main(out: T.Buffer(({threads}, {PEAK_SUMS}, {lanes}), "float32")):
    for thread in T.parallel({threads}):
        for step in range({PEAK_STEPS}):
            for i in T.unroll({PEAK_SUMS}):
                for j in T.vectorized({lanes}):
                    out[thread, i, j] = out[thread, i, j] * T.float32(0.5) + T.float32(1)
""")
    function = tvm.tirx.build(kernel, cpu_target(threads=threads))["main"]
    out = tvm.runtime.tensor(np.ones((threads, PEAK_SUMS, lanes), "float32"))
    return lambda: function(out), 2 * threads * PEAK_SUMS * lanes * PEAK_STEPS
