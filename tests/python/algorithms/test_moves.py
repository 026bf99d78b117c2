"""Concatenations, slices and shuffles: their boxes, their layouts, and those that are views."""

import os
import random

import numpy as np
import onnx
import pytest
import tvm
from onnx_runs import run_onnxruntime
from tvm import te

import loopcast
from loopcast.graph.onnx_file import read_onnx
from loopcast.graph.prepare import prepare
from loopcast.graph.tasks import extract_kernels
from loopcast.lowering.algorithms.programs import Algorithms, plans_for, problem_of
from loopcast.lowering.safety import PIPELINE
from loopcast.lowering.schedules import planned
from loopcast.targets.hardware import cpu_target
from onnx_models import Graph, floats, ints, noise
from small_models import run_library
from support import CPU, ZEN3

SEEDS = range(int(os.environ.get("LOOPCAST_ALGORITHM_SEEDS", "2")))


def sliced(g, x, axis, first, end, step=1):
    return g.Slice(x, ints(first), ints(end), ints(axis), ints(step))


def shuffled(g, x, shape, groups=2):
    n, c, h, w = shape
    apart = g.Transpose(g.Reshape(x, ints(n, groups, c // groups, h, w)), perm=[0, 2, 1, 3, 4])
    return g.Reshape(apart, ints(*shape))


def random_move(g, x, shape, dtype, draw):
    axis, grown = draw.randrange(4), [*shape]
    kind = draw.choice(["concat", "concat", "pad", "slice", "transpose", "shuffle", "up", "add"])
    if kind == "concat":
        grown[axis] = extent = draw.randint(1, 19)
        parts = draw.sample([x, g.input(noise(*grown, dtype=dtype, high=99))], 2)
        grown[axis] = shape[axis] + extent
        return g.Concat(*parts, axis=axis), grown
    if kind == "pad":
        pads = [0, 0, *draw.choices(range(3), k=2), 0, 0, *draw.choices(range(3), k=2)]
        grown = [size + pads[n] + pads[n + 4] for n, size in enumerate(shape)]
        return g.Pad(x, ints(*pads), mode=draw.choice(["constant", "edge"])), grown
    if kind == "slice":
        first, step = draw.randrange(shape[axis] // 2 + 1) % shape[axis], draw.choice([1, 1, 2])
        grown[axis] = len(range(first, shape[axis], step))
        return sliced(g, x, axis, first, shape[axis], step), grown
    if kind == "transpose":
        order = draw.sample(range(4), 4)
        return g.Transpose(x, perm=order), [shape[each] for each in order]
    if kind == "shuffle":
        return shuffled(g, x, shape, next(n for n in (3, 2, 1) if shape[1] % n == 0)), shape
    if kind == "up":
        return g.Resize(x, None, floats(1, 1, 2, 2)), [*shape[:2], 2 * shape[2], 2 * shape[3]]
    return g.Add(x, noise(shape[-1], dtype=dtype, high=9)), shape


def outputs_of(module, arrays, target):
    tensors = [*map(tvm.runtime.tensor, arrays)]
    tvm.tirx.build(module, target, PIPELINE)["main"](*tensors)
    return [each.numpy() for each in tensors]


@pytest.mark.parametrize("seed", range(4 * len(SEEDS)))
def test_boxes_give_exactly_what_the_definition_does(seed, tmp_path):
    draw, g = random.Random(seed), Graph(17)
    dtype = draw.choice(["float32", "float32", "uint8"])
    shape = [draw.randint(1, 2), *(draw.randint(2, 21) for _ in range(3))]
    x = g.input(noise(*shape, dtype=dtype, high=99))
    x, shape[1] = g.Concat(x, x, axis=1), 2 * shape[1]
    for _ in range(draw.randint(1, 4)):
        x, shape = random_move(g, x, shape, dtype, draw)
    onnx.save(g.done(x)[0], path := tmp_path / "model.onnx")
    target = cpu_target(threads=1 + seed % 2)
    for kernel in extract_kernels(prepare(read_onnx(path, {}), target), False):
        module = kernel.workload.module
        problem = problem_of(module["main"])
        problem.sizes["needs_boxes"] = 1
        ((plan, _),) = plans_for(problem, target, Algorithms(ZEN3)).ranked
        kinds = [each.ty for each in module["main"].params]
        arrays = [
            noise(*map(int, each.shape), dtype=str(each.dtype), low=0, high=99, seed=n)
            for n, each in enumerate(kinds)
        ]
        expected = outputs_of(module, arrays, tvm.target.Target({"kind": "llvm", "opt-level": 0}))
        actual = outputs_of(planned(module, plan).mod, arrays, target)
        for own, wanted in zip(actual, expected, strict=True):
            np.testing.assert_array_equal(own, wanted, kernel.workload.name)


def test_a_tuned_move_takes_other_values_of_its_float(tmp_path):
    gain, x = tvm.tirx.Var("gain", "float32"), te.placeholder((64, 40))
    y = te.compute((64, 80), lambda i, j: x[i, j // 2] * gain)
    function = te.create_prim_func([x, y, gain])
    assert problem_of(function).algorithm == "boxes"
    loopcast.tune(function, out=tmp_path, values={"gain": 0.5}, trials=0, quiet=True)
    given, result = tvm.runtime.tensor(noise(64, 40)), tvm.runtime.empty((64, 80))
    tvm.runtime.load_module(str(tmp_path / "module.so"))["main"](given, result, 3.0)
    np.testing.assert_array_equal(result.numpy(), given.numpy().repeat(2, 1) * np.float32(3))


def convolution(g, x, inputs, outputs, kernel=1):
    weight = noise(outputs, inputs, kernel, kernel, seed=len(g.nodes)) / (inputs**0.5 * kernel)
    return g.Relu(g.Conv(x, weight, noise(outputs), pads=[kernel // 2] * 4))


def kernels_of(model, folder):
    onnx.save(model, path := folder / "model.onnx")
    return extract_kernels(prepare(read_onnx(path, {}), CPU), True)


def test_a_concatenation_of_many_parts_has_no_branch(tmp_path):
    g = Graph(17)
    joined = g.Relu(g.Concat(*(g.input(noise(14, 14, 32, seed=n)) for n in range(6)), axis=2))
    (kernel,) = kernels_of(g.done(joined)[0], tmp_path)
    module = kernel.workload.module
    plans = plans_for(problem_of(module["main"]), CPU, Algorithms(ZEN3))
    program = planned(module, plans.ranked[0][0]).mod.script()
    assert plans.gain > 1.3 and "T.vectorized" in program and "if_then_else" not in program


def shuffling():
    """As ShuffleNet's units."""
    g = Graph(17)
    x = g.input(noise(1, 3, 7, 5))
    halves = convolution(g, x, 3, 12), convolution(g, x, 3, 12)
    for _ in range(3):
        x = shuffled(g, g.Concat(*halves, axis=1), [1, 24, 7, 5])
        halves = sliced(g, x, 1, 0, 12), convolution(g, sliced(g, x, 1, 12, 24), 12, 12)
    return g.done(convolution(g, g.Concat(*halves, axis=1), 24, 8))


def tuned(case, folder, **options):
    model, feed = case
    onnx.save(model, path := folder / "model.onnx")
    summary = loopcast.tune(path, out=folder / "out", trials=0, quiet=True, **options)
    results = run_library(folder / "out/module.so", *feed.values())
    for own, wanted in zip(results, run_onnxruntime(model, feed), strict=True):
        np.testing.assert_allclose(own, wanted, 0, 1e-5 * abs(wanted).max())
    return summary


def test_channels_stay_last_through_shuffles(tmp_path):
    inner = kernels_of(shuffling()[0], tmp_path)[1:-1]
    shapes = {(*map(int, e.workload.module["main"].params[-1].ty.shape),) for e in inner}
    assert shapes == {(1, 7, 5, 8), (1, 7, 5, 12), (1, 7, 5, 24)}
    tuned(shuffling(), tmp_path)


def forking():
    """As YOLO's blocks: both halves of a tensor and what is made of one are joined, twice."""
    g = Graph(17)
    whole = convolution(g, g.input(noise(2, 3, 9, 7)), 3, 32)
    left, right = sliced(g, whole, 1, 0, 16), sliced(g, whole, 1, 16, 32)
    inner = g.Concat(left, right, convolution(g, right, 16, 8, 3), axis=1)
    pooled = g.MaxPool(convolution(g, inner, 40, 24), kernel_shape=[3, 3], pads=[1] * 4)
    other = convolution(g, inner, 40, 8)
    return g.done(convolution(g, g.Concat(pooled, other, axis=1), 32, 5))


def test_slices_and_concatenations_are_views_in_a_library_and_in_its_export(tmp_path):
    summary = tuned(forking(), tmp_path)
    called = [summary["tasks"][each["task"]]["name"] for each in summary["sites"]]
    assert not [each for each in called if "slice" in each or "concatenate" in each]
    account = loopcast.explain(tmp_path / "out", measure=True, advice=0, quiet=True)["model"]
    assert all(each["measured_seconds"] > 0 for each in account["kernels"])
    assert loopcast.export(tmp_path / "out", name="net", out=tmp_path / "net", quiet=True)


def test_slices_of_a_reshaped_tensor(tmp_path):
    g = Graph(17)
    rows = g.Reshape(g.input(noise(2, 8, 8)), ints(8, 16))
    halves = (g.MatMul(sliced(g, rows, 0, n, n + 4), noise(16, 8, seed=n)) for n in (0, 4))
    tuned(g.done(*halves), tmp_path)


def random_junctions(draw):
    """Tensors are used again at random, so some can be views and some cannot."""
    g, side = Graph(17), draw.choice([1, 5, 6])
    made = [(convolution(g, g.input(noise(draw.randint(1, 2), 3, side, side)), 3, 16), 16)]
    for _ in range(7):
        (x, channels), kind = draw.choice(made[-3:]), draw.randrange(6)
        if kind < 2:
            parts = [(x, channels), *draw.choices(made, k=draw.randint(1, 2))]
            made.append((g.Concat(*(e[0] for e in parts), axis=1), sum(e[1] for e in parts)))
        elif kind == 2:
            first, end = draw.choice([(0, channels // 2), (channels // 2, channels)])
            made.append((sliced(g, x, 1, first, end), end - first) if end else (x, channels))
        else:
            outputs = draw.choice([8, 16, 24, 12])
            made.append((convolution(g, x, channels, outputs, draw.choice([1, 3])), outputs))
    (first, inputs), (second, _) = made[-1], draw.choice(made[:-1])
    return g.done(convolution(g, first, inputs, 4), g.Neg(second))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_junctions_agree_with_onnxruntime(seed, tmp_path):
    tuned(random_junctions(random.Random(seed)), tmp_path, threads=1 + seed % 2)
