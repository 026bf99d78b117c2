"""Building a chain of fused steps takes time in proportion to its length."""

import numpy as np
import pytest
import tvm
import tvm_ffi
from tvm import te

import loopcast
from loopcast.lowering.marks import marked, unmarked
from loopcast.lowering.module import lowered
from loopcast.lowering.stock_rules import make_context
from mapped import run
from support import CPU, module_of

X = np.random.default_rng(0).uniform(-0.2, 0.2, (4, 32)).astype("float32")


def chain(step, depth):
    """A block for each step."""
    first = last = te.placeholder(X.shape, name="first")
    for number in range(depth):
        last = te.compute(X.shape, lambda i, j: step(last[i, j]) + first[i, j], f"step{number}")  # noqa: B023
    return module_of(te.create_prim_func([first, last]))


def iterated(step, depth):
    values = X
    for _ in range(depth):
        values = step(values) + X
    return values


@pytest.mark.parametrize("vectorize", [True, False])
def test_nested_approximations_are_all_arithmetic(vectorize):
    schedule = tvm.s_tir.Schedule(marked(chain(lambda x: te.tanh(te.exp(x) - 1) / 2, 20), True))
    for number in range(19):
        schedule.compute_inline(f"step{number}")
    if vectorize:
        schedule.vectorize(schedule.split(schedule.get_loops("step19")[1], [None, 8])[1])
    module = lowered(schedule.mod)
    assert "T.exp" not in module.script() and "T.tanh" not in module.script()
    expected = iterated(lambda x: np.tanh(np.expm1(x)) / 2, 20)
    np.testing.assert_allclose(run(module, [X, X], CPU), expected, atol=1e-6)


def test_nothing_is_computed_ahead_of_the_condition_that_guards_it():
    x = te.placeholder(X.shape)
    shifted = te.compute(
        X.shape, lambda i, j: te.if_then_else(i > 0, te.tanh(te.tanh(x[i - 1, j])), 0.0)
    )
    module = lowered(marked(module_of(te.create_prim_func([x, shifted])), True))
    assert "operand" not in module.script()
    np.testing.assert_allclose(run(module, [X, X], CPU)[1:], np.tanh(np.tanh(X[:-1])), atol=1e-6)


def test_stock_rules_do_not_double_an_expression_with_every_step():
    module = chain(lambda x: x * x, 16)
    for sketch in make_context(marked(module, True), CPU).generate_design_space():
        loads = []
        tvm_ffi.structural_walk(sketch.mod["main"], (tvm.ir.TensorLoad, loads.append))
        assert len(loads) < 1000
    assert tvm_ffi.structural_equal(unmarked(marked(module, True)), module)


@pytest.mark.parametrize(
    ("step", "in_numpy"),
    [(te.tanh, np.tanh), (lambda x: x * x, np.square)],
    ids=["tanh", "square"],
)
def test_a_deep_kernel_gets_a_schedule(step, in_numpy, tmp_path):
    summary = loopcast.tune(chain(step, 24), out=tmp_path, trials=0, threads=1, quiet=True)
    assert summary["status"] == "predicted"
    tensors = [tvm.runtime.tensor(X), tvm.runtime.tensor(X)]
    tvm.runtime.load_module(str(tmp_path / "module.so"))["main"](*tensors)
    np.testing.assert_allclose(tensors[1].numpy(), iterated(in_numpy, 24), atol=1e-5)
