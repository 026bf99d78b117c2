"""float16 and bfloat16 models on a CPU: weights stay narrow, and all else is float32."""

import ml_dtypes
import numpy as np
import onnx
import pytest
import tvm
from onnx import TensorProto
from tvm import relax

import loopcast
from loopcast.graph.prepare import prepare
from loopcast.tensorize.intrinsics import available
from onnx_models import Graph, floats, ints, noise
from quantized_models import compiled
from support import CPU

NARROW = [np.float16, ml_dtypes.bfloat16]


def two_layers(narrow, wide=None):
    """With `wide`, the same values in that type."""

    def values(*shape):
        return (noise(*shape) / 2).astype(narrow).astype(wide or narrow)

    g = Graph(22)
    x = g.Tanh(g.Conv(g.input(values(1, 8, 6, 6)), values(32, 8, 3, 3), values(32)))
    x = g.Softmax(g.MatMul(g.Reshape(x, ints(32, 16)), values(16, 48)))
    return g.done(x)


@pytest.mark.parametrize("dtype", NARROW)
def test_it_rounds_once_and_keeps_its_weights_narrow(dtype, tmp_path):
    kernels, (actual,) = compiled(*two_layers(dtype), tmp_path)
    (expected,) = compiled(*two_layers(dtype, "float32"), tmp_path)[1]
    assert actual.dtype == dtype
    half_a_place = 0.501 * float(ml_dtypes.finfo(dtype).eps)
    np.testing.assert_allclose(actual.astype("float32"), expected, rtol=half_a_place, atol=6e-8)
    for kernel in (each for each in kernels if "conv2d" in each.name or "matmul" in each.name):
        types = [str(each.ty.dtype) for each in kernel.module["main"].params]
        assert types[:2] == ["float32", np.dtype(dtype).name] and types[-1] == "float32"


@pytest.mark.skipif(not available(CPU), reason="this CPU has no intrinsic")
@pytest.mark.parametrize("dtype", NARROW)
def test_its_products_run_on_the_float32_tiles(dtype, tmp_path):
    g = Graph(22)
    weight = (noise(192, 256) / 4).astype(dtype)
    x = g.Cast(g.input(noise(48, 192)), to=onnx.helper.np_dtype_to_tensor_dtype(weight.dtype))
    onnx.save(
        g.done(g.Cast(g.Tanh(g.MatMul(x, weight)), to=TensorProto.FLOAT))[0],
        path := tmp_path / "m.onnx",
    )
    summary = loopcast.tune(path, out=tmp_path / "out", trials=0, threads=1, quiet=True)
    task = summary["tasks"][-1]
    assert summary["verified"] and task["tensorized"]
    assert task["mapping"]["intrinsic"].endswith("_fma")
    assert task["mapping"]["factors"][1]["site"] == "compiled"


def test_a_rounding_that_is_meant_stays(tmp_path):
    """That of a cast and back, and that before a floor or a comparison."""
    g, x = Graph(13), floats(1.0001, 1e5, 0.1)
    narrow = g.Cast(g.input(x), to=TensorProto.FLOAT16)
    product = g.Mul(narrow, np.float16(10))
    outputs = (
        g.Cast(narrow, to=TensorProto.FLOAT),
        g.Floor(product),
        g.Equal(product, np.float16(10)),
    )
    back, floor, is_ten = compiled(*g.done(*outputs), tmp_path)[1]
    assert back.tolist() == [1, np.inf, np.float16(0.1)]
    assert floor.tolist() == [10, np.inf, 1] and is_ten.tolist() == [True, False, False]


def test_a_cache_is_moved_and_multiplied_as_it_is_stored(tmp_path):
    g, past, new = Graph(13), noise(40, 8, dtype="float16"), noise(1, 8, dtype="float16")
    query = g.Relu(g.input(new))
    present = g.Concat(g.input(past), query, axis=0)
    kernels, (cache, scores) = compiled(
        *g.done(present, g.MatMul(query, g.Transpose(present))), tmp_path
    )
    assert np.array_equal(cache, np.concatenate([past, np.maximum(new, 0)]))
    np.testing.assert_allclose(scores, cache[-1:].astype("float32") @ cache.T, rtol=1e-3)
    tensors = [each.ty for kernel in kernels for each in kernel.module["main"].params]
    assert {str(each.dtype) for each in tensors if max(map(int, each.shape)) > 8} == {"float16"}


def test_a_relax_module_may_pass_a_value_from_one_block_to_the_next():
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType([4], "float16"))
    with builder.function("main", [x]):
        for _ in range(2):
            with builder.dataflow():
                x = builder.emit_output(builder.emit(relax.op.tanh(x)))
            x = builder.emit(relax.op.negative(x))
        builder.emit_func_output(x)
    prepared, values = prepare(builder.get(), CPU), noise(4, dtype="float16")
    run = relax.VirtualMachine(tvm.compile(prepared, CPU), tvm.cpu())["main"]
    actual = run(tvm.runtime.tensor(values)).numpy()
    np.testing.assert_allclose(actual, np.tanh(np.tanh(values.astype("float32"))), rtol=5e-4)
