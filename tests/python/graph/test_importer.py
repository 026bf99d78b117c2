"""What a refusal says, and errors at run time."""

import numpy as np
import onnx
import pytest
from onnx_runs import link, run_library

import loopcast
from loopcast.graph.onnx_file import read_onnx
from onnx_models import Graph, ints, noise, single, subgraph


def refusal(model, folder, capfd):
    onnx.save(model, path := folder / "model.onnx")
    with pytest.raises(loopcast.InputError) as caught:
        read_onnx(path, {})
    message = str(caught.value)
    del caught  # TVM would complain once its builder is destroyed.
    assert message.isprintable() and not any(capfd.readouterr())
    assert not any(word in message for word in ("TVM", "relax", "R.", "NoneType"))
    return message


def test_all_unsupported_operators_are_listed_at_once(tmp_path, capfd):
    g, branch = Graph(18), Graph(18, "branch.")
    x = g.Det(g.Det(g.input(noise(2, 2, 3, 3)), name="first\x1b[2J"))
    inner = subgraph(branch, [], branch.Invented(x, domain="own"))
    g.Multinomial(x)  # No output needs it.
    chosen = g.If(g.input(np.array(True)), then_branch=inner, else_branch=inner, name="choice")
    message = refusal(g.done(chosen)[0], tmp_path, capfd)
    assert r"Det, in node 1 (Det, 'first\x1b[2J') and 1 more" in message
    assert "own.Invented, in node 4 (If, 'choice')" in message and "Multinomial" not in message


@pytest.mark.parametrize(
    ("operator", "operands", "attributes", "reason"),
    [
        ("Reshape", [ints(5, -1)], {}, "the shape [2, 3, 4] cannot become [5, -1]"),
        ("Gather", [ints(0, 3)], {"axis": 1}, "an index is out of range for a size of 3"),
        ("Add", [noise(5)], {}, "ONNX finds it invalid: Incompatible dimensions"),
        ("Softmax", [], {"axis": 3}, "there is no axis 3 among 3"),
        ("Relu", [], {"alpha": 1.0}, "the operator has no attribute 'alpha'"),
        ("MaxPool", [], {}, "it lacks the attribute kernel_shape"),
        ("Pad", [ints(0, 0, 0, 0, 0, 1)], {"mode": "odd"}, "its mode is 'odd'"),
        ("Cast", [], {"to": onnx.TensorProto.STRING}, "type string are not supported"),
        ("Bernoulli", [], {}, "in its RandomUniformLike, the operator is not supported"),
        ("Mul", ["nowhere"], {}, "nothing before it makes 'nowhere'"),
    ],
)
def test_a_refusal_names_the_node_and_the_reason(
    operator, operands, attributes, reason, tmp_path, capfd
):
    g = Graph(18)
    y = getattr(g, operator)(
        g.Neg(g.input(noise(2, 3, 4))), *operands, name="culprit", **attributes
    )
    message = refusal(g.done(y)[0], tmp_path, capfd)
    assert f"node 2 ({operator}, 'culprit')" in message and reason in message


@pytest.mark.parametrize(
    ("operator", "good", "more"),
    [
        ("Gather", [3, -4], []),
        ("GatherElements", [[3], [-4]], []),
        ("GatherND", [[3, 1], [-4, -2]], []),
        ("ScatterElements", [[3], [-4]], [noise(2, 1)]),
        ("ScatterND", [[3, 1], [-4, -2]], [noise(2)]),
    ],
)
def test_an_index_out_of_range_is_an_error_that_names_its_node(operator, good, more, tmp_path):
    g, good = Graph(18), np.array(good)
    model, feed = g.done(getattr(g, operator)(noise(4, 2), g.input(good), *more, name="lookup"))
    onnx.save(model, path := tmp_path / "model.onnx")
    library = link(path, feed)
    for place, step in ((0, 1), (-1, -1), (0, 2**32)):
        bad = good.copy()
        bad.flat[place] += step
        with pytest.raises(ValueError, match=rf"node 1 \({operator}, 'lookup'\), an index is out"):
            run_library(library, {"x0": bad})
    assert np.isfinite(run_library(library, feed)[0]).all()


def test_a_shape_or_a_rank_that_depends_on_values_is_given_as_the_reason(tmp_path, capfd):
    g = Graph(18)
    x = g.input(noise(6))
    reshaped, squeezed = g.Reshape(x, g.input(ints(2, 3))), g.Squeeze(g.NonZero(x))
    summed = g.Add(g.Compress(x, g.input(noise(6) > 0)), noise(3))
    assert "(Add, making" in refusal(g.done(summed)[0], tmp_path, capfd)
    assert "input shape must be constant" in refusal(g.done(reshaped)[0], tmp_path, capfd)
    assert "depends on the inputs' values" in refusal(g.done(squeezed)[0], tmp_path, capfd)


def test_a_result_that_no_kernel_would_write_is_refused(tmp_path, capfd):
    model, _ = single(18, "GlobalLpPool", noise(1, 2, 0))
    assert "an operand with no elements" in refusal(model, tmp_path, capfd)


def test_no_integer_division_ends_the_process(tmp_path):
    g = Graph(18)
    model, feed = g.done(g.Div(g.input(ints(-(2**63), 7, -7)), g.input(ints(-1, -1, 2))))
    onnx.save(model, path := tmp_path / "model.onnx")
    library = link(path, feed)
    assert run_library(library, feed)[0].tolist() == [-(2**63), -7, -3]
    with pytest.raises(ValueError, match="divided by zero"):
        run_library(library, feed | {"x1": ints(1, 0, 1)})


def test_an_opset_before_7_is_brought_forward(tmp_path):
    model, feed = single(6, "Add", x := noise(2, 3, 4), y := noise(4), broadcast=1)
    model.graph.input.append(onnx.helper.make_tensor_value_info("w0", 1, [4]))
    onnx.save(model, path := tmp_path / "model.onnx")
    np.testing.assert_array_equal(run_library(link(path, feed), feed)[0], x + y)
