"""Models whose kernels are fused for an algorithm, against onnxruntime."""

import numpy as np
import onnx
import tvm
from onnx_runs import run_onnxruntime
from tvm import relax

import loopcast
from loopcast.graph.onnx_file import read_onnx
from loopcast.graph.prepare import prepare
from loopcast.graph.tasks import extract_kernels
from loopcast.lowering.algorithms.programs import Algorithms, problem_of
from onnx_models import Graph, ints, noise
from small_models import run_library
from support import CPU, ZEN3


def attention(g, x, length=37, heads=2, width=12, mask=None, is_safe=False):
    def split(order):
        projected = g.MatMul(x, noise(heads * width, heads * width, seed=len(g.nodes)))
        return g.Transpose(g.Reshape(projected, ints(1, length, heads, width)), perm=order)

    scores = g.Div(g.MatMul(split([0, 2, 1, 3]), split([0, 2, 3, 1])), np.float32(7))
    shares = g.Softmax(scores if mask is None else g.Add(scores, mask), axis=-1)
    safe = g.Where(g.IsNaN(shares), np.float32(0), shares) if is_safe else shares
    mixed = g.Transpose(g.MatMul(safe, split([0, 2, 1, 3])), perm=[0, 2, 1, 3])
    return g.Reshape(mixed, ints(1, length, heads * width)), shares


def transformer():
    """One layer hands out its attention. The other has rows in which all is masked."""
    g = Graph(17)
    x, shares = attention(g, g.input(noise(1, 37, 24)), mask=g.input(noise(1, 1, 1, 37)))
    causal = np.triu(np.full((37, 37), -np.inf, "float32"), -1)
    return g.done(attention(g, x, mask=causal, is_safe=True)[0], shares)


def convolution(g, x, inputs, outputs, kernel, **attributes):
    weight = noise(outputs, inputs, kernel, kernel) / (inputs**0.5 * kernel)
    return g.Conv(x, weight, noise(outputs), pads=[kernel // 2] * 4, **attributes)


def joining():
    """As a U-Net's way up."""
    g = Graph(17)
    skipped = g.Relu(convolution(g, g.input(noise(1, 3, 26, 22)), 3, 16, 1))
    low = g.MaxPool(skipped, kernel_shape=[2, 2], strides=[2, 2])
    up = g.ConvTranspose(low, noise(16, 16, 2, 2), noise(16), strides=[2, 2])
    return g.done(g.Relu(convolution(g, g.Concat(skipped, up, axis=1), 32, 20, 3)))


def inverted_residual():
    g = Graph(17)
    x = convolution(g, g.input(noise(1, 3, 60, 60)), 3, 24, 1)
    y = g.Relu(convolution(g, g.Relu(convolution(g, x, 24, 144, 1)), 1, 144, 3, group=144))
    return g.done(g.Add(x, convolution(g, y, 144, 24, 1)))


def saved(case, folder):
    model, feed = case()
    onnx.save(model, path := folder / "model.onnx")
    return path, feed, run_onnxruntime(model, feed)


def assert_close(actual, expected):
    for own, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(own, wanted, 0, 1e-5 * abs(wanted).max())


def kernels_of(path, **options):
    module = prepare(read_onnx(path, {}), CPU, None, Algorithms(ZEN3, **options))
    return [each for each in extract_kernels(module, True) if not each.obstacle]


def test_attention_is_one_kernel_with_its_transposes(tmp_path):
    path, feed, expected = saved(transformer, tmp_path)
    summary = loopcast.tune(path, out=tmp_path / "out", trials=0, quiet=True)
    assert sorted(each["variant"] for each in summary["tasks"]) == [
        *2 * ["attention"],
        "definition",
    ]
    assert_close(run_library(tmp_path / "out/module.so", *feed.values()), expected)
    assert len(kernels_of(path, are_allowed=False)) > 6


def test_a_depthwise_convolution_joins_its_neighbours(tmp_path):
    path, feed, expected = saved(inverted_residual, tmp_path)
    problems = (problem_of(each.workload.module["main"]) for each in kernels_of(path))
    (sizes,) = (each.sizes for each in problems if each and each.algorithm == "separable")
    assert (sizes["inputs"], sizes["channels"], sizes["outputs"]) == (24, 144, 24)
    loopcast.tune(path, out=tmp_path / "out", trials=0, device=ZEN3, threads=1, quiet=True)
    assert_close(run_library(tmp_path / "out/module.so", *feed.values()), expected)


def test_winograd_reads_through_a_concatenation_and_its_trials_are_resumed(tmp_path):
    path, feed, expected = saved(joining, tmp_path)
    options = {"out": tmp_path / "out", "threads": 1, "quiet": True}
    for trials in (5, 6):
        summary = loopcast.tune(path, trials=trials, **options)
    assert summary["trials"] == 6
    assert not [each for each in summary["tasks"] if "concatenate" in each["name"]]
    (task,) = (each for each in summary["tasks"] if each["variant"] == "winograd")
    assert task["status"] == "tuned" and task["verified"] and task["earlier_trials"]
    assert_close(run_library(tmp_path / "out/module.so", *feed.values()), expected)


def lone_convolution():
    g = Graph(17)
    return g.done(convolution(g, g.input(noise(1, 24, 20, 20)), 24, 24, 3))


def test_a_batch_in_a_range_keeps_winograd(tmp_path):
    model, _ = lone_convolution()
    for each in (*model.graph.input, *model.graph.output, *model.graph.value_info):
        each.type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(model, path := tmp_path / "model.onnx")
    shapes = {"x0": ["1..3", 24, 20, 20]}
    summary = loopcast.tune(path, out=tmp_path / "out", shapes=shapes, trials=0, quiet=True)
    assert {each["variant"] for each in summary["tasks"] if "conv" in each["name"]} == {"winograd"}
    for batch in (1, 2, 3):
        feed = {"x0": noise(batch, 24, 20, 20)}
        assert_close(
            run_library(tmp_path / "out/module.so", feed["x0"]), run_onnxruntime(model, feed)
        )


def test_with_libm_an_infinity_reaches_only_the_results_under_its_window(tmp_path):
    path, feed, _ = saved(lone_convolution, tmp_path)
    loopcast.tune(path, out=tmp_path / "out", trials=0, libm=True, quiet=True)
    feed["x0"][0, 5, 9, 9] = np.inf
    (result,) = run_library(tmp_path / "out/module.so", feed["x0"])
    assert np.isinf(result).sum() == 9 * 24 and not np.isnan(result).any()


def test_the_passes_use_a_plan_and_leave_stock_tvm_a_schedule(tmp_path):
    path, feed, expected = saved(lone_convolution, tmp_path)
    prepared = loopcast.passes.Prepare(CPU)(read_onnx(path, {}))
    loopcast.passes.Tune(tmp_path, CPU, trials=0, quiet=True)(prepared)
    ours, exact = (
        loopcast.passes.ApplyDatabase(tmp_path, CPU, libm=libm, quiet=True)(prepared)
        for libm in (False, True)
    )
    assert "tiles[" in ours.script() and "tiles[" not in exact.script()
    assert_close(run_library(tvm.compile(ours, CPU), *feed.values()), expected)
    with CPU:
        stock = relax.transform.MetaScheduleApplyDatabase(str(tmp_path))(prepared)
    (kernel,) = (f for name, f in stock.functions_items() if "conv2d" in name.name_hint)
    assert "T.vectorized" in kernel.script()
