import contextlib
import os

import numpy as np
import onnx
import onnxruntime
import pytest
import tvm
import tvm_ffi
from tvm import relax

import loopcast
from checked import check_of, compiler, judge, library_of, with_weight
from cluster import Cluster
from loopcast.checking import reference
from loopcast.checking.check import ModelCheck
from loopcast.checking.source import load_source
from loopcast.graph.converters import CONVERTERS
from loopcast.graph.onnx_file import read_onnx
from loopcast.measure.executor import LOCAL_CPU, Executor
from loopcast.measure.tracker import parse_tracker
from small_models import Graph, floats, product_model, text_model

FEED = {"x": floats(24, 64)}


@pytest.fixture(scope="module")
def product(tmp_path_factory):
    """A model, its library, and a library in which one weight is a thousandth too large."""
    folder = tmp_path_factory.mktemp("product")
    model = product_model(folder / "m.onnx")
    wrong = with_weight(model, "w1", lambda values: values * 1.001)
    return model, library_of(model, folder), library_of(wrong, folder)


def with_sigmoid_as_tanh(folder):
    """A compiler with a fault of its own."""

    def swap(call):
        is_sigmoid = call.op == tvm.ir.Op.get("relax.sigmoid")
        return (
            tvm.ir.Call(tvm.ir.Op.get("relax.tanh"), call.args, ret_ty=call.ty)
            if is_sigmoid
            else call
        )

    def compile(module):
        module = module.clone()
        module["main"] = tvm_ffi.structural_map(module["main"], (tvm.ir.Call, swap))
        return compiler(folder)(module)

    return compile


def branching_model(path):
    graph = Graph()
    x = graph("MatMul", graph.input("x", [4, 64]), graph.weight(64, 128))
    gate = graph("Sigmoid", graph("Neg", x))
    graph.nodes[-1].name = "gate\x1b[2J"
    other = graph("Abs", graph("Relu", graph("Neg", x)))
    return graph.save(path, graph("Relu", x), graph("Exp", graph("Mul", other, gate)))


def test_a_right_library_is_timed_in_turn_with_onnxruntime(product, tmp_path, capfd):
    model, right, wrong = product
    check = check_of(model, tmp_path)
    assert (check.reference, check.reference_reason) == ("onnxruntime", None)
    verdict = check.judge(right, LOCAL_CPU, 1)
    assert verdict.passed and verdict.error <= verdict.tolerance == 1e-5
    assert 0.2 < verdict.speedup * verdict.seconds / verdict.reference_seconds < 5
    verdict = check.judge(wrong, LOCAL_CPU, 1)
    assert "The output 'n3' differs" in verdict.failure and verdict.seconds is None
    assert verdict.error > verdict.tolerance
    assert "does not run" in check.judge(model, LOCAL_CPU, 1).failure
    assert not capfd.readouterr().err


def test_a_small_output_does_not_hide_behind_a_large_one(tmp_path):
    graph = Graph()
    x = graph.input("x", [4, 8])
    outputs = [graph("Mul", x, graph.constant(factor)) for factor in (1e6, 1e-6)]
    model = graph.save(tmp_path / "m.onnx", *outputs)
    wrong = library_of(with_weight(model, "w1", lambda factor: factor * 1.01), tmp_path)
    assert "The output 'n1'" in judge(check_of(model, tmp_path), wrong).failure


@pytest.mark.parametrize("as_relax", [False, True])
def test_a_fault_of_the_compiler_is_traced_to_its_node(as_relax, tmp_path):
    model, compile = branching_model(tmp_path / "m.onnx"), with_sigmoid_as_tanh(tmp_path)
    check = check_of(read_onnx(model, {}) if as_relax else model, tmp_path)
    assert check.reference == ("unscheduled" if as_relax else "onnxruntime")
    assert judge(check, library_of(model, tmp_path)).passed
    failure = judge(check, compile(read_onnx(model, {}))).failure
    assert ("'output_1'" if as_relax else "'n8'") in failure
    found = check.first_difference(compile, LOCAL_CPU, 1)
    assert ("(sigmoid, " if as_relax else r"node 3 (Sigmoid, 'gate\x1b[2J')") in found
    assert "loopcast has compiled" in found and found.isprintable()


def test_a_fault_of_the_importer_is_found_with_no_compilation(tmp_path, monkeypatch):
    monkeypatch.setitem(CONVERTERS, "Sigmoid", CONVERTERS["Relu"])
    check = check_of(model := branching_model(tmp_path / "m.onnx"), tmp_path)
    assert not judge(check, library_of(model, tmp_path)).passed
    found = check.first_difference(None, LOCAL_CPU, 1)
    assert "node 3 (Sigmoid" in found and "as it is imported" in found


def test_a_model_that_onnxruntime_cannot_load_is_held_to_its_unscheduled_self(
    product, tmp_path, capfd
):
    model, right, wrong = product
    too_new = onnx.load(model)
    too_new.ir_version = 99
    onnx.save(too_new, tmp_path / "new.onnx")
    check = check_of(tmp_path / "new.onnx", tmp_path)
    assert check.reference == "unscheduled" and "IR version" in check.reference_reason
    verdict = check.judge(right, LOCAL_CPU, 1)
    assert verdict.passed and verdict.seconds and verdict.speedup is None
    failure = judge(check, wrong).failure
    assert "differs" in failure and "could not be perturbed" not in failure
    assert not capfd.readouterr().err


def test_an_onnxruntime_that_hangs_is_given_up(product, tmp_path, monkeypatch):
    source = load_source(product[0])
    source.graph.onnx_path = tmp_path / "never written"
    os.mkfifo(source.graph.onnx_path)
    monkeypatch.setattr(reference, "ONNXRUNTIME_TIMEOUT", 0.5)
    check = ModelCheck(source, tmp_path)
    assert check.reference == "unscheduled" and "stopped after" in check.reference_reason


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_unscheduled_reference_sums_narrow_floats_widely(dtype, tmp_path):
    def module(factor):
        builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType([2, 32000], dtype))
        with builder.function("main", [x]):
            y = relax.op.nn.softmax(relax.op.multiply(x, relax.const(factor, dtype)))
            builder.emit_func_output(relax.Tuple([y, relax.op.sum(y, axis=1)]))
        return builder.get()

    check = check_of(module(3), tmp_path)
    np.testing.assert_allclose(check._reference.expected[1].astype("float32"), 1, atol=0.01)
    assert (verdict := judge(check, library_of(module(3), tmp_path))).passed, verdict
    failure = judge(check, library_of(module(3.5), tmp_path)).failure
    assert "differs" in failure and "could not be perturbed" not in failure


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_users_outputs_are_the_reference_in_any_width(dtype, product, tmp_path):
    model, right, wrong = product
    (values,) = onnxruntime.InferenceSession(model).run(None, FEED)
    np.savez(tmp_path / "out.npz", n3=(values * 1.001).astype(dtype))
    check = check_of(model, tmp_path, inputs=FEED, outputs=tmp_path / "out.npz")
    assert check.reference == "outputs" and judge(check, wrong).passed
    if dtype != "float16":
        assert not judge(check, right).passed
        found = check.first_difference(None, LOCAL_CPU, 1)
        assert found == "The output 'n3' comes from node 4 (Relu, making 'n3')."


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        (None, {"n3": floats(24, 64)}, "needs --inputs .* Add: 'x'"),
        (FEED, {}, "every output .* Add: n3"),
        (FEED, {"n33": floats(24, 64)}, "Unknown output 'n33'. Did you mean 'n3'"),
        (FEED, {"n3": floats(64, 24)}, r"has the shape \(24, 64\), not \(64, 24\)"),
        (FEED, {"n3": np.full((24, 64), "a")}, "cannot hold"),
        (FEED, __file__, "savez"),
    ],
)
def test_wrong_outputs_are_refused(product, inputs, outputs, message):
    with pytest.raises(loopcast.InputError, match=message):
        load_source(product[0], None, inputs, outputs)


def test_inputs_that_could_verify_nothing_are_refused(tmp_path):
    with pytest.raises(loopcast.InputError, match=r"onnxruntime refuses .* --inputs"):
        check_of(text_model(tmp_path / "m.onnx"), tmp_path, inputs={"ids": [[3, 50]]})
    graph = Graph()
    negative = graph("Sub", graph.constant(-1), graph("Abs", graph.input("x", [4, 4])))
    with pytest.raises(loopcast.InputError, match=r"all NaN.* --inputs"):
        check_of(graph.save(tmp_path / "m.onnx", graph("Sqrt", negative)), tmp_path)


def test_a_library_is_judged_and_timed_on_an_rpc_server(product, tmp_path):
    model, right, wrong = product
    check = check_of(model, tmp_path)
    with contextlib.closing(Cluster()) as cluster:
        cluster.add_servers("far", 1)
        executor = Executor(False, parse_tracker(cluster.address, "far"))
        verdict = check.judge(right, executor, 1)
        assert verdict.passed and verdict.seconds and verdict.speedup is None
        assert "differs" in check.judge(wrong, executor, 1).failure
