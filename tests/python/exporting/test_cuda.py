"""Exports for CUDA. Beside their own check, they run on the stand-in for NVIDIA's driver."""

import shutil
import sys

import numpy as np
import onnxruntime
import pytest

import loopcast
from bundled import STAND_IN, environment, needs_stand_in
from exported import output_of
from small_models import Graph, floats
from support import RELEASED, needs_no_gpu

CALLER = r"""
import ctypes, sys
from ctypes import byref, c_size_t, c_uint64, c_void_p

cuda, net = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("./libnet.so")
net.net_error_message.restype = ctypes.c_char_p
x, y, total, workspace = addresses = [c_uint64(16 << 20 + n) for n in range(4)]
context, stream = c_void_p(), c_void_p()
assert b"no CUDA context" in net.net_error_message(net.net_run(*addresses, None))
assert not (cuda.cuDevicePrimaryCtxRetain(byref(context), 0) or cuda.cuCtxSetCurrent(context))
data = open("x", "rb").read()
for address, size in zip(addresses, [len(data), 4 * 24 * 4, 4 * 4, net.net_workspace_bytes()]):
    assert not cuda.cuMemAlloc_v2(byref(address), c_size_t(size))
assert not (cuda.cuMemcpyHtoD_v2(x, data, len(data)) or cuda.cuStreamCreate(byref(stream), 0))
odd = net.net_run(c_uint64(x.value + 4), y, total, workspace, stream)
assert net.net_error_message(odd) == b"'x' is not aligned to 16 bytes."
assert not net.net_run(*addresses, stream)
for address, count in (y, 4 * 24), (total, 4):
    assert not cuda.cuMemcpyDtoH_v2(result := (ctypes.c_float * count)(), address, 4 * count)
    print(*result)
"""


@needs_no_gpu
@needs_stand_in
def test_a_model_launches_on_the_callers_stream(tmp_path):
    graph = Graph()
    y = graph("Relu", graph("MatMul", graph.input("x", [4, 16]), graph.weight(16, 24)))
    model = graph.save(tmp_path / "m.onnx", y, graph("ReduceMean", y, axes=[1]))
    loopcast.tune(model, out=tmp_path / "tuned", trials=0, device="h100", quiet=True)
    result = loopcast.export(tmp_path / "tuned", out=(out := tmp_path / "out"), quiet=True)
    assert result["verified_on"] == "interpreter" and "*stream);" in result["declaration"]
    language = ["c++", "-x", "c++"] if shutil.which("c++") else ["cc", "-x", "c"]
    options = ["-Wall", "-Wextra", "-Werror", "-fPIC", "-shared", "-o", "libnet.so", f"-I{out}"]
    output_of(*language, out / "net.cu", *options, f"-L{STAND_IN}", "-lcuda", cwd=tmp_path)
    (x := floats(4, 16)).tofile(tmp_path / "x")
    printed = output_of(sys.executable, "-c", CALLER, cwd=tmp_path, env=environment())
    expected = onnxruntime.InferenceSession(str(model)).run(None, {"x": x})
    for line, wanted in zip(printed.splitlines(), expected, strict=True):
        np.testing.assert_allclose(np.array(line.split(), float), wanted.reshape(-1), atol=1e-5)


def test_a_library_of_the_first_release_is_refused(tmp_path):
    with pytest.raises(loopcast.InputError, match="never checked"):
        loopcast.export(RELEASED / "cuda", out=tmp_path, quiet=True)
