"""A sampled definition against the whole one."""

import numpy as np
import pytest
import tvm

from loopcast.lowering.sampling import sampled
from loopcast.lowering.widening import widened
from mapped import inputs_for
from support import CPU, case, module_of


@pytest.mark.parametrize(
    "source",
    [
        "gemm:m=9,n=14,k=20,epilogue=bias_gelu",
        "conv2d:in=4,out=6,side=7,kernel=3,stride=2,groups=2,dtype=float16,epilogue=bias_relu",
        "conv2d_transpose:in=3,out=2,side=4",
        "pool2d:channels=3,side=6,kind=avg",
        "softmax:rows=9,width=13",
        "layernorm:rows=9,width=13,dtype=float16",
    ],
)
def test_it_gives_the_chosen_elements_and_no_others(source):
    function = module_of(source)["main"]
    function = widened(function, as_reference=True) if "float16" in source else function
    partial, arrays = sampled(function), inputs_for(module_of(source))
    assert partial.outputs == [len(arrays) - 1]
    arrays[-1][...] = 777
    whole, chosen = ([tvm.runtime.tensor(each) for each in arrays] for _ in range(2))
    mask = np.random.default_rng(0).random(arrays[-1].shape) < 0.1
    tvm.tirx.build(function, CPU)(*whole)
    tvm.tirx.build(partial.function, CPU)(*chosen, tvm.runtime.tensor(mask.astype("uint8")))
    assert mask.any() and (whole[-1].numpy() != 777).all()
    np.testing.assert_array_equal(chosen[-1].numpy(), np.where(mask, whole[-1].numpy(), 777))


@pytest.mark.parametrize("name", ["argmax", "gather", "triangular", "while_loop"])
def test_a_definition_that_it_cannot_follow_is_refused(name):
    assert sampled(case(name)["main"]) is None
