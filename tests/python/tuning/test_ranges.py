import json
import re

import numpy as np
import onnxruntime
import pytest
import random_ranges
import tvm
from onnx import TensorProto
from onnx_runs import link
from tvm import te, tirx
from tvm.script import tirx as T

import loopcast
from loopcast.engine import linking
from loopcast.graph.onnx_file import OnnxFile
from loopcast.graph.onnx_shapes import parse_shapes
from loopcast.lowering.general import general_program
from loopcast.lowering.pieces import cut_into_pieces
from loopcast.measure.evidence import disassembly
from loopcast.workloads.sizes import Range
from loopcast.workloads.values import with_ranges
from small_models import Graph, floats, run_library, text_model
from support import CASES, cli, module_of

WIDTH = 256


def step_model(path):
    """Attention over a cache, with a mask whose length is named apart from the others."""
    graph = Graph()
    x, past = graph.input("x", [1, "new", WIDTH]), graph.input("past", [1, "old", 16])
    mask = graph.input("mask", [1, 1, "total"], TensorProto.INT64)
    mixed = graph("MatMul", x, graph.weight(WIDTH, 2048))
    bounds = [graph.constant([each], "int64") for each in (0, 16, 2)]
    cache = graph("Concat", past, query := graph("Slice", mixed, *bounds), axis=1)
    old, total = (
        graph("Gather", graph("Shape", e), graph.constant(1, "int64")) for e in (past, cache)
    )
    places = graph("Range", old, total, graph.constant(1, "int64"))
    query = graph(
        "Div",
        query,
        graph(
            "Cast",
            graph("Unsqueeze", graph("Add", places, total), graph.constant([1], "int64")),
            to=1,
        ),
    )
    scores = graph("MatMul", query, graph("Transpose", cache, perm=[0, 2, 1]))
    weights = graph("Softmax", graph("Add", scores, graph("Cast", mask, to=1)), axis=-1)
    return graph.save(path, graph("MatMul", weights, cache), cache)


STEP_SHAPES = {"x": [1, (1, 9), WIDTH], "past": [1, "0..20", 16], "mask": [1, 1, (1, 99)]}


def step_feed(new, old):
    mask = np.arange(new + old).reshape(1, 1, -1) % 2
    return {"x": floats(1, new, WIDTH) / 8, "past": floats(1, old, 16), "mask": mask}


@pytest.fixture(scope="module")
def step(tmp_path_factory):
    folder = tmp_path_factory.mktemp("step")
    model = step_model(folder / "step.onnx")
    loopcast.tune(model, out=folder / "out", shapes=STEP_SHAPES, trials=0, threads=2, quiet=True)
    return model, folder / "out"


def test_one_library_with_one_copy_of_the_weights_serves_every_size(step):
    model, out = step
    library, session = loopcast.load(out), onnxruntime.InferenceSession(model)
    for new in range(1, 10):
        for old in range(21):
            feed = step_feed(new, old)
            for actual, expected in zip(library(**feed), session.run(None, feed), strict=True):
                np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)
    summary = library.summary
    assert summary["ranges"] == {"new": [1, 9], "old": [0, 20]}
    assert summary["shapes"]["mask"] == [1, 1, "new + old"]
    assert all(
        each in summary["checked_sizes"] for each in ({"new": 1, "old": 0}, {"new": 9, "old": 20})
    )
    pieces = [(each["name"].partition(" at ")[2], each["tensorized"]) for each in summary["tasks"]]
    assert pieces[:2] == [("1", True), ("6", True)] and [*dict(pieces[2:])] == ["1x16", "12x16"]
    assert "prefetch" in disassembly(out / "module.so")
    assert (out / "module.so").stat().st_size < 1.3 * model.stat().st_size


def test_a_size_outside_its_range_is_an_error_that_names_the_range(step):
    _, out = step
    with pytest.raises(loopcast.InputError, match=r"old must be within 0\.\.20, and is 21"):
        loopcast.load(out)(**step_feed(1, 21))
    with pytest.raises(ValueError, match=r"Axis 1 of 'x' must be within 1\.\.9, and is 10"):
        run_library(out / "module.so", *step_feed(10, 0).values())
    with pytest.raises(loopcast.InputError, match=r"'mask' must be .*new \+ old"):
        loopcast.load(out)(**step_feed(2, 3) | {"mask": step_feed(2, 2)["mask"]})


def test_a_program_that_is_wrong_only_for_some_sizes_is_caught(tmp_path, monkeypatch):
    graph = Graph()
    product = graph("MatMul", graph.input("x", ["batch", "rows", 8]), graph.weight(8, 16))
    table = linking.kernel_table

    def damaged(symbol, ladders, operands, programs, threads):
        """The largest program gets a row too many."""
        (ladder,) = ladders
        ladder = ladder._replace(sizes=(*ladder.sizes[:-1], ladder.sizes[-1] + 1))
        return table(symbol, [ladder], operands, programs, threads)

    monkeypatch.setattr(linking, "kernel_table", damaged)
    options = {"shapes": {"x": [(1, 2), (1, 4), 8]}, "inputs": {"x": floats(1, 1, 8)}}
    with pytest.raises(loopcast.VerificationError, match="where batch is 2 and rows is 4"):
        loopcast.tune(
            graph.save(tmp_path / "m.onnx", product),
            out=tmp_path / "out",
            trials=0,
            threads=1,
            quiet=True,
            **options,
        )
    assert not (tmp_path / "out" / "module.so").exists()


def test_a_kernel_takes_a_range_and_remembers_it(tmp_path):
    command = "tune", CASES / "symbolic_dim.py", "--out", tmp_path, "--threads=1"
    first = cli(*command, "--value=rows=1..20", "--trials=3")
    assert "It serves rows 1..20" in first.stdout, first.stderr
    kernel, weight = loopcast.load(tmp_path), floats(48, 32)
    for rows in range(1, 21):
        np.testing.assert_allclose(kernel(x := floats(rows, 48), weight), x @ weight, atol=1e-4)
    with pytest.raises(loopcast.InputError, match=r"1\.\.20"):
        kernel(floats(21, 48), weight)
    again = loopcast.tune(CASES / "symbolic_dim.py", out=tmp_path, threads=1, trials=3, quiet=True)
    assert again["verified"] and again["ranges"] == {"rows": [1, 20]} and again["trials"] == 3
    assert json.loads((tmp_path / "summary.json").read_text())["general_kernels"] == 0


def row_kernel(value):
    @T.prim_func(s_tir=True)
    def main(a: T.handle, b: T.handle):
        n = T.int32()
        x, y = T.match_buffer(a, (n, n), "float32"), T.match_buffer(b, (n, n), "float32")
        for i, j in T.grid(n, n):
            with T.sblock("y"):
                vi, vj = T.axis.remap("SS", [i, j])
                y[vi, vj] = value(x, y, vi, vj, n)

    return module_of(main)


@pytest.mark.parametrize(
    "value",
    [
        lambda x, y, i, j, n: x[i, j] + x[j, i],
        lambda x, y, i, j, n: x[i, n - 1 - j],
        lambda x, y, i, j, n: x[i, 0],
        lambda x, y, i, j, n: x[i, j] / T.Cast("float32", n),
        lambda x, y, i, j, n: x[i, j] * T.Cast("float32", i),
        lambda x, y, i, j, n: x[i, j] + y[i, j],
    ],
)
def test_a_kernel_whose_pieces_depend_on_their_places_is_not_cut(value):
    ranges = {"n": Range(1, 30)}
    assert cut_into_pieces(with_ranges(row_kernel(lambda x, y, i, j, n: x[j, i]), ranges))
    assert cut_into_pieces(with_ranges(row_kernel(value), ranges)) is None


def test_a_kernel_that_cannot_be_cut_gets_a_general_program(tmp_path):
    module = row_kernel(lambda x, y, i, j, n: x[i, n - 1 - j] + x[j, i])
    summary = loopcast.tune(module, out=tmp_path, values={"n": (0, 30)}, threads=2, quiet=True)
    assert summary["verified"] and summary["general_kernels"] == 1
    np.testing.assert_array_equal(loopcast.load(tmp_path)(x := floats(19, 19)), x[:, ::-1] + x.T)


def test_pieces_of_a_sum_add_up_in_a_result_of_fixed_sizes(tmp_path):
    """Its sizes are also parameters, and of two types."""
    depth, columns = tirx.Var("depth", "int64"), tirx.Var("columns", "int32")
    a, b = te.placeholder((4, depth), name="a"), te.placeholder((depth, columns), name="b")
    k = te.reduce_axis((0, depth))
    product = te.compute((4, columns), lambda i, j: te.sum(a[i, k] * b[k, j], k))
    module = module_of(te.create_prim_func([a, b, product, depth, columns]))
    values = {"depth": (0, 32), "columns": 16}
    summary = loopcast.tune(module, out=tmp_path, values=values, trials=0, threads=1, quiet=True)
    assert summary["general_kernels"] == 0
    x, y, kernel = floats(4, 27), floats(27, 16), tvm.runtime.load_module(tmp_path / "module.so")
    tensors = [*map(tvm.runtime.tensor, (x, y, floats(4, 16)))]
    kernel["main"](*tensors, 27, 16)
    np.testing.assert_allclose(tensors[2].numpy(), x @ y, atol=1e-4)
    for sizes, message in [
        ((26, 16), "'depth' must equal axis 1 of 'a'"),
        ((27, 8), "'columns' must equal 16"),
        ((27,), "takes 5 arguments"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            kernel["main"](*tensors, *sizes)
    with pytest.raises(ValueError, match="axis 0 of 'b' must equal that of axis 1 of 'a'"):
        kernel["main"](tensors[0], tvm.runtime.tensor(y[1:]), tensors[2], 27, 16)


def test_a_sum_to_a_single_number_is_not_cut():
    x = te.placeholder((size := tirx.Var("n", "int32"),))
    k = te.reduce_axis((0, size))
    module = module_of(te.create_prim_func([x, te.compute((), lambda: te.sum(x[k], k))]))
    assert cut_into_pieces(with_ranges(module, {"n": Range(1, 30)})) is None


def test_a_general_program_keeps_loops_of_different_lengths_apart():
    sizes = [tirx.Var(name, "int32") for name in "mk"]
    results = [te.compute((each, 4), lambda i, j: tirx.const(1, "float32")) for each in sizes]
    program = general_program(module_of(te.create_prim_func(results))["main"], 1)
    tensors = [tvm.runtime.tensor(np.zeros((rows, 4), "float32")) for rows in (6, 2)]
    tvm.compile(program, "llvm")(*tensors)
    assert all(each.numpy().all() for each in tensors)


def test_only_a_dimension_takes_a_range():
    x, gain = te.placeholder((tirx.Var("n", "int32"),)), tirx.Var("gain", "float32")
    module = module_of(te.create_prim_func([x, te.compute(x.shape, lambda i: x[i] * gain), gain]))
    with pytest.raises(loopcast.InputError, match="'gain' is no dimension"):
        with_ranges(module, {"n": Range(1, 30), "gain": Range(1, 3)})


def test_a_gpu_is_refused_before_it_is_looked_for(tmp_path):
    options = {"values": {"rows": (1, 9)}, "target": "nvidia/nvidia-a100", "quiet": True}
    with pytest.raises(loopcast.InputError, match="only for CPUs"):
        loopcast.tune(CASES / "symbolic_dim.py", out=tmp_path, **options)


def length_of(graph, tensor):
    return graph("Gather", graph("Shape", tensor), graph.constant(1, "int64"))


@pytest.mark.parametrize("by_values", [False, True])
def test_a_mask_is_as_long_as_the_positions_that_read_it(tmp_path, by_values):
    graph = Graph()
    parts = [graph.input(name, [1, name], TensorProto.INT64) for name in ("new", "old")]
    mask, both = graph.input("mask", [1, "total"]), graph("Concat", *parts, axis=1)
    zero, one = (graph.constant(each, "int64") for each in (0, 1))
    places = both if by_values else graph("Range", zero, length_of(graph, both), one)
    path = graph.save(tmp_path / "m.onnx", graph("Gather", mask, places, axis=1))
    file = OnnxFile(path, {"new": [1, (1, 9)], "old": [1, (0, 9)], "mask": [1, (1, 18)]})
    assert str(file.shapes["mask"][1]) == ("total" if by_values else "new + old")


def padded_to_nine(graph, x):
    missing = graph("Sub", graph.constant([9], "int64"), length_of(graph, x))
    return graph(
        "Pad",
        x,
        graph(
            "Concat",
            graph.constant([0] * 4, "int64"),
            missing,
            graph.constant([0], "int64"),
            axis=0,
        ),
    )


@pytest.mark.parametrize(
    ("low", "result"),
    [
        (1, lambda graph, x: graph("Resize", x, "", graph.constant([1, 1, 2]))),
        (1, lambda graph, x: graph("ArgMax", x, axis=1, select_last_index=1)),
        (0, lambda graph, x: graph("ReduceMax", x, axes=[1])),
        (0, padded_to_nine),
    ],
)
def test_operators_hold_at_both_ends_of_a_range(tmp_path, low, result):
    graph = Graph()
    path = graph.save(tmp_path / "m.onnx", result(graph, graph.input("x", [2, "n", 4])))
    library, session = link(path, {}, {"x": [2, (low, 9), 4]}), onnxruntime.InferenceSession(path)
    for x in (floats(2, size, 4) for size in (low, 9)):
        np.testing.assert_array_equal(*run_library(library, x), *session.run(None, {"x": x}))


def test_the_proposed_ranges_can_be_pasted(tmp_path):
    graph = Graph()
    x, mask = graph.input("x", ["steps", "n", 4]), graph.input("mask", ["n", 1, "steps", "total"])
    path = graph.save(tmp_path / "m.onnx", graph("Relu", x), graph("Relu", mask))
    with pytest.raises(loopcast.InputError) as refusal:
        OnnxFile(path, {})
    options = re.findall(r"--shape (\S+)", str(refusal.value).rstrip("."))
    assert [*OnnxFile(path, parse_shapes(options)).ranges] == ["steps", "n", "total"]


@pytest.mark.parametrize("seed", [0, 1, 7, 10, 13, 14])
def test_random_graphs_with_a_range_agree_with_onnxruntime(seed):
    assert random_ranges.outcome(seed) == ("right", "")


@pytest.mark.parametrize(
    ("shape", "message"),
    [("ids=1x9..3", r"9\.\.3 must rise"), ("ids=1x1..", "Cannot take the shape")],
)
def test_bad_ranges_are_named(tmp_path, shape, message):
    with pytest.raises(loopcast.InputError, match=message):
        OnnxFile(text_model(tmp_path / "m.onnx"), parse_shapes([shape]))


def test_an_operator_that_needs_a_fixed_size_says_so(tmp_path):
    graph = Graph()
    result = graph("Conv", graph.input("x", [1, 2, "time"]), graph.weight(2, 2, 3))
    file = OnnxFile(graph.save(tmp_path / "m.onnx", result), {"x": [1, 2, (8, 64)]})
    with pytest.raises(loopcast.InputError, match=r"Conv.*needs a fixed size.*time=8\.\.64"):
        file.import_module()


def test_a_size_that_broadcasts_only_in_a_part_of_its_range_is_refused(tmp_path):
    graph = Graph()
    result = graph("LayerNormalization", graph.weight(2, 4), graph.input("x", ["n", 4]), axis=0)
    file = OnnxFile(graph.save(tmp_path / "m.onnx", result, opset=17), {"x": [(1, 2), 4]})
    with pytest.raises(loopcast.InputError, match="sizes n and 2 must be equal"):
        file.import_module()
