import numpy as np
import pytest
import tvm

from loopcast import Program
from loopcast.lowering.marks import marked
from loopcast.lowering.module import lowered
from loopcast.lowering.prepacking import split_packing
from mapped import U8S8, draw, inputs_for, sketches_of, x86
from references import contraction
from support import CPU, module_of


@pytest.mark.parametrize(
    "name",
    [
        "gemm:m=13,n=37,k=19,epilogue=bias_relu",
        "gemm:m=1,n=33,k=70,layout=nt",
        "conv2d:in=3,out=9,side=7,kernel=3,stride=2,layout=nhwc",
        "depthwise:channels=11,side=5,layout=nhwc",
        f"gemm:m=5,n=33,k=23,{U8S8}",
    ],
)
def test_a_constant_is_packed_outside_the_kernel(name):
    module = marked(module_of(name), False, [1])
    sketches, arrays = sketches_of(module, x86("haswell")), inputs_for(module)
    for sketch in range(min(len(sketches), 3)):
        _, program, schedule = draw(sketches, sketch)
        assert program.fingerprint == Program(schedule).fingerprint
        packing = split_packing(schedule.mod["main"])
        assert packing.position == 1
        assert Program(packing.kernel).counts() == program.counts()
        library = tvm.tirx.build(lowered(schedule.mod), CPU)
        tensors, layout = [*map(tvm.runtime.tensor, arrays)], packing.kernel.params[1].ty
        packed = tvm.runtime.empty([*map(int, layout.shape)], str(layout.dtype))
        library["main_pack"](tensors[1], packed)
        library["main"](tensors[0], packed, *tensors[2:])
        np.testing.assert_array_equal(tensors[-1].numpy(), contraction(name, *arrays[:-1]))


def test_an_input_is_packed_inside():
    _, _, schedule = draw(sketches_of("gemm:m=13,n=37,k=19", x86("haswell")), 0)
    assert split_packing(schedule.mod["main"]) is None
