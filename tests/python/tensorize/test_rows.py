"""The programs for kernels with no contraction, against the unscheduled function."""

import numpy as np
import pytest
from tvm import te, topi

from loopcast import Program
from mapped import draw, run, sketches_of, x86
from support import module_of


def of_tensor(shape, define):
    x = te.placeholder(shape)
    return te.create_prim_func([x, define(x)])


KERNELS = {
    "softmax": "softmax:rows=6,width=128",
    "softmax of a prime width": "softmax:rows=4,width=197",
    "narrow softmax": "softmax:rows=32,width=5",
    "layer norm": "layernorm:rows=6,width=72",
    "pooling": "pool2d:channels=20,side=7,stride=2,layout=nhwc",
    "pooling, channels first": "pool2d:channels=3,side=17,kind=avg",
    "sum of columns": "reduce:rows=19,width=40,over=rows",
    "largest of rows": "reduce:rows=1,width=100,kind=max",
    "transpose": "transpose:rows=19,width=32",
    "softmax of columns": of_tensor((2, 9, 32), lambda x: topi.nn.softmax(x, 1)),
    "sum of all": of_tensor((5, 48), lambda x: topi.sum(x, keepdims=True)),
    "heads": of_tensor((8, 48), lambda x: topi.transpose(topi.reshape(x, (8, 3, 16)), (1, 2, 0))),
}


@pytest.mark.parametrize("name", KERNELS)
def test_every_draw_gives_the_same_numbers_and_the_nest_that_tvm_makes(name):
    module, target = module_of(KERNELS[name]), x86("haswell", 2)
    sketches, random = sketches_of(module, target), np.random.default_rng(0)
    assert len(sketches) == 1 and not sketches.mappings["kept"]
    shapes = [[*map(int, each.ty.shape)] for each in module["main"].params]
    arrays = [random.standard_normal(shape, "float32") for shape in shapes]
    expected = run(module, arrays)
    for seed in range(12):
        decisions, program, schedule = draw(sketches, 0, seed)
        assert program.text(False) == Program(schedule).text(False), decisions
        if seed < 3:
            np.testing.assert_allclose(run(schedule.mod, arrays), expected, 1e-5, 1e-5)
