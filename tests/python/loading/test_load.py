"""Published libraries, through `loopcast.load` and through stock TVM."""

import platform
import shutil
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
import tvm
from tvm import relax

import loopcast
from loopcast.checking.source import load_source
from loopcast.graph.prepare import export, prepare
from loopcast.loading.arguments import Argument, bind
from loopcast.lowering.safety import link_guarded
from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.builder import build_all
from loopcast.targets.hardware import cpu_target, usable_cores
from small_models import floats, product_model, text_model
from support import CASES, RELEASED, module_of, needs_no_gpu, python

GEMM = "gemm:m=48,n=64,k=32,epilogue=bias"


def tuned(source, out, **options):
    loopcast.tune(source, out=out, trials=0, quiet=True, **options)
    return out


@pytest.fixture(scope="module")
def gemm(tmp_path_factory):
    return tuned(GEMM, tmp_path_factory.mktemp("gemm"))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = product_model(tmp_path_factory.mktemp("model") / "m.onnx", name="my.input")
    expected = onnxruntime.InferenceSession(str(path)).run(None, {"my.input": floats(24, 64)})[0]
    return tuned(path, path.parent / "out"), expected


def at_offset(values, offset):
    """A copy that starts so many bytes past a cache line."""
    room = np.zeros(values.nbytes + 128, "uint8")
    start = -room.ctypes.data % 64 + offset
    placed = room[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    placed[...] = values
    return placed


X, WEIGHT, BIAS = floats(48, 32), floats(32, 64), floats(64)


def assert_is_the_product(result):
    np.testing.assert_allclose(result, X @ WEIGHT + BIAS, atol=1e-4)


@pytest.mark.parametrize("offset", [0, 4, 16, 36])
def test_stock_tvm_may_call_a_library_on_any_natural_alignment(gemm, model, offset):
    arrays = [at_offset(each, offset) for each in (X, WEIGHT, BIAS, floats(48, 64))]
    tvm.runtime.load_module(str(gemm / "module.so"))["main"](*arrays)
    assert_is_the_product(arrays[-1])
    machine = relax.VirtualMachine(tvm.runtime.load_module(str(model[0] / "module.so")), tvm.cpu())
    result = machine["main"](at_offset(floats(24, 64), offset))
    np.testing.assert_allclose(result.numpy(), model[1], atol=1e-4)


def test_arguments_go_by_position_or_name_and_outputs_may_be_given(gemm):
    product, out = loopcast.load(gemm), np.empty((48, 64), "float32")
    frozen = X.copy()
    frozen.flags.writeable = False
    assert_is_the_product(product(frozen, np.asfortranarray(WEIGHT), BIAS.tolist()))
    assert_is_the_product(product(at_offset(X, 1), bias=BIAS, weight=WEIGHT))
    assert product(X, WEIGHT, BIAS, out) is out
    assert_is_the_product(out)


@pytest.mark.parametrize(
    ("values", "named", "message"),
    [
        ((X, WEIGHT), {}, "Also give 'bias'"),
        ((X, WEIGHT), {"biass": BIAS}, "Unknown argument 'biass'.*bias"),
        ((X, WEIGHT, BIAS), {"x": X}, "'x' is given twice"),
        ((X,) * 5, {}, "It takes x, weight, bias, biased, and got 5"),
        ((X.astype("float64"), WEIGHT, BIAS), {}, r"float32 of shape \(48, 32\), and is float64"),
        ((X.T, WEIGHT, BIAS), {}, r"'x' must be .*and is float32 of shape \(32, 48\)"),
        ((X, WEIGHT, BIAS, floats(64, 48).T), {}, "contiguous, writable"),
        ((X, WEIGHT, (shared := floats(48, 64))[0], shared), {}, "may not overlap"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(gemm, values, named, message):
    with pytest.raises(loopcast.InputError, match=message):
        loopcast.load(gemm)(*values, **named)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "bool", "bfloat16"])
def test_a_list_takes_the_type_that_holds_it(dtype):
    arguments = [Argument("x", dtype, [2], "input")]
    (array,) = bind(arguments, {}, [[1, 0]], {})
    assert array.dtype.name == dtype and array.tolist() == [1, 0]
    wrong = [[[1], [0, 1]], ["1", "0"]] + [[300, 0], [0.5, 0]] * (dtype != "bfloat16")
    for values in wrong:
        with pytest.raises(loopcast.InputError, match="'x'"):
            bind(arguments, {}, [values], {})


def test_no_control_character_of_a_name_reaches_a_message(model):
    network = loopcast.load(model[0])
    network.arguments = [Argument("x\x1b[2J", "float32", [1], "input")]
    with pytest.raises(loopcast.InputError, match=r"'x\\x1b\[2J' must be"):
        network(X)


def test_threads_share_a_model(model):
    network = loopcast.load(model[0])
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: network(**{"my.input": n * floats(24, 64)}), range(40))
    for scale, result in enumerate(results):
        np.testing.assert_allclose(result, scale * model[1], atol=1e-4 * scale)


def test_a_model_gives_its_outputs_in_order(tmp_path):
    path, feed = text_model(tmp_path / "m.onnx"), {"ids": [[3, 1, 4]], "mask": [[1, 1, 0]]}
    results = loopcast.load(tuned(path, tmp_path / "out", shapes={"ids": [1, 3]}))(**feed)
    session = onnxruntime.InferenceSession(str(path))
    expected = session.run(None, {name: np.array(each) for name, each in feed.items()})
    for actual, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-5)


def test_free_sizes_bfloat16_and_updates_in_place(tmp_path):
    rows = loopcast.load(tuned(CASES / "symbolic_dim.py", tmp_path / "a", values={"rows": 8}))
    shapes = [[5 if isinstance(n, str) else n for n in each.shape] for each in rows.arguments]
    whole = [floats(*shape) for shape in shapes]
    tvm.tirx.build(module_of(CASES / "symbolic_dim.py"), "llvm")(
        *map(tvm.runtime.tensor, whole[:-1]), out := tvm.runtime.tensor(whole[-1])
    )
    np.testing.assert_allclose(rows(*whole[:-1]), out.numpy(), atol=1e-4)
    ones = np.ones(40, ml_dtypes.bfloat16)
    assert (
        loopcast.load(tuned("vecadd:n=40,dtype=bfloat16", tmp_path / "b"))(ones, ones) == 2
    ).all()
    in_place = loopcast.load(tuned(CASES / "inplace_no_init.py", tmp_path / "c"))
    assert "output" not in [each.use for each in in_place.arguments]


def test_a_folder_that_was_tuned_again_is_loaded_anew(tmp_path):
    first = loopcast.load(tuned("vecadd:n=8", tmp_path))
    second = loopcast.load(tuned("transpose:rows=2,width=4", tmp_path))
    assert second(floats(2, 4)).shape == (4, 2) and first(floats(8), floats(8)).shape == (8,)


@pytest.mark.skipif(usable_cores() < 2, reason="needs two cores")
def test_it_sets_the_threads_and_leaves_the_callers_affinity(gemm, tmp_path):
    single = tuned("vecadd:n=8", tmp_path, threads=1)
    code = f"""
import os, numpy as np, tvm, loopcast
allowed, count = os.sched_getaffinity(0), tvm.get_global_func("runtime.NumThreads")
for folder in {[str(single), str(gemm), str(single)]}:
    library = loopcast.load(folder)
    library(*(np.ones(each.shape, each.dtype) for each in library.arguments))
    assert count() == library.summary["threads"] and os.sched_getaffinity(0) == allowed
"""
    run = python("-W", "error::UserWarning", "-c", code)
    assert run.returncode == 0, run.stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="is about x86")
def test_a_library_for_instructions_that_this_cpu_lacks_gives_an_error(gemm, model, tmp_path):
    target = cpu_target({"kind": "llvm", "mcpu": "bdver2"})  # No CPU since 2015 has its XOP.
    (build,) = build_all([(module_of(GEMM), target)], 60)
    kernel = tvm.runtime.load_module(
        str(link_guarded([build.path.with_suffix(".o")], target, tmp_path))
    )
    remove_artifact(build.path)
    with pytest.raises(RuntimeError, match="This CPU lacks: xop"):
        kernel["main"](X, WEIGHT, BIAS, floats(48, 64))
    folder = shutil.copytree(model[0], tmp_path / "model")
    source = load_source(model[0].parent / "m.onnx")
    export(prepare(source.import_module(), target), target, folder / "module.so")
    machine = relax.VirtualMachine(tvm.runtime.load_module(str(folder / "module.so")), tvm.cpu())
    with pytest.raises(RuntimeError, match="This CPU lacks: xop"):
        machine["main"](floats(24, 64))
    with pytest.raises(loopcast.ToolchainError, match=r"cannot run here.*lacks: xop"):
        loopcast.load(folder)


@needs_no_gpu
def test_what_cannot_be_loaded_says_why(gemm, tmp_path):
    with pytest.raises(loopcast.InputError, match=r"summary\.json"):
        loopcast.load(tmp_path)
    shutil.copy(gemm / "summary.json", tmp_path)
    with pytest.raises(loopcast.InputError, match=r"module\.so does not exist"):
        loopcast.load(tmp_path)
    (tmp_path / "module.so").write_text("not a library")
    with pytest.raises(loopcast.ToolchainError, match="cannot run here"):
        loopcast.load(tmp_path)
    with pytest.raises(loopcast.ToolchainError, match="is for a GPU"):
        loopcast.load(RELEASED / "cuda")
