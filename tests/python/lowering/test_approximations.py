import numpy as np
import pytest
import tvm
from scipy import special
from tvm import te, topi

from loopcast import Program
from loopcast.lowering.marks import marked
from loopcast.lowering.module import lowered
from mapped import run, x86
from support import CPU, module_of

SIZE = 1 << 20
# The exact function, and the bound on the relative error that the docs state.
FUNCTIONS = {
    "exp": (np.exp, 2e-7),
    "sigmoid": (special.expit, 3e-7),
    "erf": (special.erf, 5e-7),
    "tanh": (np.tanh, 5e-7),
}
EDGES = [0, np.inf, -np.inf, np.nan, 3e38, -3e38, 88.72, 88.73, -86.9, -87.5, -104, 3.92, -9.02]


def applying(name, dtype="float32"):
    x = te.placeholder((SIZE,), dtype)
    return module_of(te.create_prim_func([x, getattr(topi, name)(x)]))


@pytest.mark.parametrize("target", [CPU, x86("nehalem", 1)], ids=["here", "no fma"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_is_vector_code_within_its_stated_error(name, target):
    exact, bound = FUNCTIONS[name]
    schedule = tvm.s_tir.Schedule(marked(applying(name), True))
    (block,) = schedule.get_child_blocks(schedule.get_sblock("root"))
    schedule.vectorize(schedule.split(*schedule.get_loops(block), [None, 8])[1])
    module = lowered(schedule.mod)
    assert f"{name}f" not in tvm.tirx.build(module, target).inspect_source("asm")
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, SIZE) * random.choice([1e-20, 1e-3, 1, 4, 10, 90], SIZE)
    x[: len(EDGES)] = EDGES
    x = x.astype("float32")
    with np.errstate(over="ignore"):
        expected = exact(x.astype("float64"))
        expected = np.where(expected > np.finfo("float32").max, np.inf, expected)
    np.testing.assert_allclose(run(module, [x, x], target), expected, rtol=bound, atol=2e-38)


def test_only_float32_is_marked_and_the_model_sees_arithmetic():
    assert "loopcast.approximate" not in marked(applying("exp", "float64"), True)["main"].attrs
    calls = []
    for approximate in (False, True):
        graph = Program(marked(applying("exp"), approximate)).graph(CPU)
        calls.append(graph.work[:, graph.terms.index("math_calls")].sum())
    assert calls == [SIZE, 0]
