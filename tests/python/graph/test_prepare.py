import numpy as np
import pytest
import tvm

import loopcast
from loopcast.graph.folding import has_constant_calls
from loopcast.graph.onnx_file import read_onnx
from loopcast.graph.onnx_shapes import parse_shapes
from loopcast.graph.prepare import prepare
from loopcast.graph.simplify import simplify
from loopcast.graph.tasks import extract_kernels
from small_models import (
    Graph,
    assert_matches_onnxruntime,
    floats,
    image_model,
    product_model,
    text_model,
)
from support import CPU, python

# The small model pays for what is loaded on first use.
MEASURE_MEMORY = """
import re, sys
from pathlib import Path
from loopcast.graph.onnx_file import read_onnx
from loopcast.graph.prepare import prepare
from loopcast.targets.hardware import cpu_target

def kilobytes(key):
    return int(re.search(key + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

small, large = map(Path, sys.argv[1:])
prepare(read_onnx(small, {}), cpu_target())
before = kilobytes("VmRSS")
read_onnx(large, {})
print(kilobytes("VmHWM") - before)
module = prepare(read_onnx(large, {}), cpu_target())
print(kilobytes("VmHWM") - before, kilobytes("VmRSS") - before)
"""


def prepared_tasks(path, feed):
    module = prepare(read_onnx(path, {name: values.shape for name, values in feed.items()}), CPU)
    assert_matches_onnxruntime(tvm.compile(module, CPU), path, feed)
    return [each for each in extract_kernels(module, True) if not each.obstacle]


def test_batch_norms_fold_and_images_stay_channels_last(tmp_path):
    tasks = prepared_tasks(image_model(tmp_path / "m.onnx"), {"image.1": floats(1, 3, 12, 12)})
    names = " ".join(each.workload.name for each in tasks)
    assert names.count("transpose") <= 2 and "multiply" not in names and "sqrt" not in names
    (depthwise,) = [
        each.workload.module["main"] for each in tasks if "depthwise" in each.workload.name
    ]
    assert [*map(int, depthwise.params[-1].ty.shape)] == [1, 12, 12, 20]
    assert [*depthwise.attrs["loopcast.constants"]] == [1, 2]


def test_a_spelled_layer_norm_becomes_one_kernel(tmp_path):
    feed = {"ids": np.array([[3, -1, 49]]), "mask": np.array([[1, 1, 0]])}
    names = [each.workload.name for each in prepared_tasks(text_model(tmp_path / "m.onnx"), feed)]
    assert "layer_norm" in names and not any("mean" in name for name in names)


def test_what_has_another_reader_is_left_as_it_is(tmp_path):
    graph = Graph()
    x = graph.input("x", [2, 4, 5, 6])
    made = graph("Conv", x, graph.weight(6, 2, 3, 1), group=2, pads=[1, 0, 2, 1], dilations=[2, 1])
    alone = graph("Sub", graph.weight(4, 1, 1), graph.batch_norm(x, 4))
    columns = graph("Sub", x, graph("ReduceMean", x, axes=[-2]))
    spread = graph("ReduceMean", graph("Pow", columns, graph.constant(2)), axes=[-1])
    unlike = graph("Div", columns, graph("Sqrt", graph("Add", spread, graph.constant(1))))
    path = graph.save(tmp_path / "m.onnx", graph.batch_norm(made, 6), made, alone, unlike)
    prepared_tasks(path, {"x": floats(2, 4, 5, 6)})


def test_computed_sizes_are_known_and_activations_keep_the_layout(tmp_path):
    graph = Graph()
    x = graph("Conv", graph.input("x", ["n", 4, 5, 5]), graph.weight(8, 4, 1, 1))
    x = graph("LeakyRelu", graph("Mul", x, graph("HardSigmoid", x)))
    x = graph("Conv", x, graph.weight(8, 8, 1, 1))
    one, two = (graph.constant([n], "int64") for n in (1, 2))
    half = graph("Div", graph("Gather", graph("Shape", x), one), two)
    x = graph("Slice", x, half, graph("Mul", half, two), one)
    path = graph.save(tmp_path / "m.onnx", graph("Gather", x, graph.constant(-1, "int64"), axis=1))
    names = " ".join(each.workload.name for each in prepared_tasks(path, {"x": floats(2, 4, 5, 5)}))
    assert names.count("transpose") <= 2 and "take" not in names


def test_operators_that_a_change_of_layout_trips_over(tmp_path):
    graph = Graph()
    image = graph.input("x", [1, 4, 3, 5])
    x = graph("Conv", image, graph.weight(4, 4, 1, 1))
    x = graph("Mean", graph("Max", graph("Sum", x, image, x), image), graph("Min", x, image))
    x = graph("Conv", x, graph.weight(6, 4, 1, 1))
    norm = graph("LayerNormalization", x, graph.weight(6, 3, 5), graph.weight(6, 3, 5), axis=1)
    larger = graph("ConvTranspose", x, graph.weight(6, 3, 2, 2), strides=[2, 2])
    path = graph.save(tmp_path / "m.onnx", norm, larger, opset=17)
    tasks = prepared_tasks(path, {"x": floats(1, 4, 3, 5)})
    (last,) = [each.workload for each in tasks if each.workload.name == "conv2d1"]
    assert [*map(int, last.module["main"].params[-1].ty.shape)] == [1, 3, 5, 6]


def test_constants_fold_as_their_opset_says(tmp_path):
    graph = Graph()
    x = graph("Add", graph.input("x", [2, 3, 3]), graph("Squeeze", graph.weight(1, 3, 1), axes=[0]))
    x = graph("Add", x, graph("Softmax", graph.weight(2, 3, 3), axis=1))
    prepared_tasks(graph.save(tmp_path / "m.onnx", x, opset=11), {"x": floats(2, 3, 3)})


def test_a_quotient_that_is_rounded_stays_exact(tmp_path):
    graph = Graph()
    x = graph.input("x", [3])
    quotients = [graph("Div", x, graph.constant(n)) for n in (41, 47, 55)]
    rounded = graph("Floor", quotients[0]), graph("Cast", quotients[1], to=7)
    below = graph("Cast", graph("Less", graph("Abs", quotients[2]), graph.constant(1)), to=1)
    path = graph.save(tmp_path / "m.onnx", *rounded, below)
    prepared_tasks(path, {"x": np.array([41, 47, 55], "float32")})


def test_shapes_are_read_as_people_type_them():
    texts = ["a=1x128", " b = 2 X 3", "c=4,5", "d=e=7"]
    assert parse_shapes(texts) == {"a": [1, 128], "b": [2, 3], "c": [4, 5], "d=e": [7]}
    for wrong in (["a"], ["a=1x"], ["a=-1x3"], ["a=1", "a=2"]):
        with pytest.raises(loopcast.InputError, match="as in input_ids=1x128"):
            parse_shapes(wrong)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({}, r"ids is batch x tokens; mask is batch x tokens. .*--shape ids=1..8x1..512\.$"),
        ({"id": [1, 4]}, "Did you mean 'ids'"),
        ({"ids": [4]}, "ids is batch x tokens, so it cannot be 4"),
        ({"ids": [1, 8], "mask": [1, 4]}, "tokens has one size .* as 8, and as 4 in mask"),
        ({"ids": [-1, 4]}, "cannot be -1 x 4"),
    ],
)
def test_missing_and_wrong_shapes_are_named(tmp_path, shapes, message):
    with pytest.raises(loopcast.InputError, match=message):
        read_onnx(text_model(tmp_path / "m.onnx"), shapes)


def test_files_that_are_no_model_are_refused(tmp_path):
    whole = text_model(tmp_path / "m.onnx").read_bytes()
    for content in (b"", b"version https://git-lfs", whole[: len(whole) // 2]):
        (tmp_path / "bad.onnx").write_bytes(content)
        with pytest.raises(loopcast.InputError, match=r"bad\.onnx"):
            read_onnx(tmp_path / "bad.onnx", {})
    graph = Graph()
    with pytest.raises(loopcast.InputError, match="Invented"):
        read_onnx(graph.save(tmp_path / "m.onnx", graph("Invented", graph.input("x", [2]))), {})


def test_calls_that_differ_only_in_a_constant_or_an_alias_get_their_own_kernels(tmp_path):
    graph = Graph()
    x, y = (graph.input(name, [3, 20]) for name in "xy")
    outputs = [graph("Mul", x, graph.constant(factor)) for factor in (2, 3, 2)]
    outputs += [graph("Mul", *pair) for pair in ((x, x), (x, y), (y, x), (y, y))]
    outputs += [graph("Concat", x, y, graph.weight(3, 20), axis=axis) for axis in (0, 1, 0)]
    feed = {"x": floats(3, 20), "y": floats(20, 3).T.copy()}
    prepared_tasks(graph.save(tmp_path / "m.onnx", *outputs), feed)


def test_arithmetic_on_weights_needs_no_kernel(tmp_path):
    graph = Graph()
    weight = graph.constant(graph.random.integers(0, 256, (70, 40)), "uint8")
    zeros = graph.constant(graph.random.integers(0, 256, 70), "uint8")
    weight = graph("DequantizeLinear", weight, graph.weight(70), zeros, axis=0)
    weight = graph("Transpose", graph("Sub", weight, graph.weight(40)))
    path = graph.save(tmp_path / "m.onnx", graph("MatMul", graph.input("x", [3, 40]), weight))
    assert not has_constant_calls(simplify(read_onnx(path, {})))
    assert [each.workload.name for each in prepared_tasks(path, {"x": floats(3, 40)})] == ["matmul"]


def test_a_long_chain_becomes_many_calls_of_a_few_small_kernels(tmp_path):
    graph = Graph()
    x = first = graph.input("x", [4, 32])
    for _ in range(200):
        x = graph("Add", graph("Tanh", x), first)
    tasks = prepared_tasks(graph.save(tmp_path / "m.onnx", x), {"x": floats(4, 32)})
    assert len(tasks) <= 3 and sum(each.calls for each in tasks) > 400 / 64


def test_weights_are_held_once_after_reading_and_twice_at_most(tmp_path):
    graph = Graph()
    x = graph("Gemm", graph.input("x", [1, 4096]), graph.constant(np.ones((8192, 4096))), transB=1)
    path, weight_bytes = graph.save(tmp_path / "m.onnx", x), 4 * 8192 * 4096
    run = python("-c", MEASURE_MEMORY, product_model(tmp_path / "small.onnx"), path)
    assert run.returncode == 0, run.stderr
    read_peak, peak, left = (int(each) * 1024 / weight_bytes for each in run.stdout.split())
    assert 0.9 < read_peak < 1.2 and peak < 2.2 and left < 1.2
