"""Times our libraries beside a vendor's, in one process and on the same buffers: peers.py THREADS

Each line of its input is JSON for [workload, [libraries]]. It answers with a line that has, by
round, the `vendor`'s times (or null), the `peak` rate of bare multiply-adds, and `ours`.
"""

import json
import os
import sys

THREADS = int(sys.argv[1])
os.environ |= {"TVM_NUM_THREADS": str(THREADS), "OPENBLAS_NUM_THREADS": str(THREADS)}
for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(name, None)

import numpy as np  # noqa: E402
import onnx  # noqa: E402
import onnxruntime  # noqa: E402
import tvm  # noqa: E402
from peak import bare_multiply_adds  # noqa: E402
from slots import time_slot  # noqa: E402

from loopcast.workloads.spec import parse_spec  # noqa: E402
from loopcast.workloads.workload import load_workload  # noqa: E402

ROUNDS = 15


def aligned(shape, dtype) -> np.ndarray:
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def onnxruntime_call(spec, x, weight, out):
    """With constant weights, which it packs ahead of time, and all its optimizations."""
    rank, half = x.ndim - 2, (spec["kernel"] - 1) * spec.values.get("dilation", 1) // 2
    node = onnx.helper.make_node(
        "ConvTranspose" if spec.operator == "conv2d_transpose" else "Conv",
        ["x", "w"],
        ["y"],
        strides=[spec["stride"]] * rank,
        dilations=[spec.values.get("dilation", 1)] * rank,
        pads=[half] * 2 * rank,
        group=x.shape[1] if spec.operator == "depthwise" else 1,
    )
    ends = (
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, array.shape)]
        for name, array in (("x", x), ("y", out))
    )
    graph = onnx.helper.make_graph(
        [node], "peer", *ends, [onnx.numpy_helper.from_array(weight, "w")]
    )
    model = onnx.helper.make_model(
        graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=9
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, np.float32, out.shape, out.ctypes.data)
    return lambda: session.run_with_iobinding(binding)


def race(workload: str, libraries: list[str], peak) -> list:
    """It first holds each library's result against the vendor's, or NumPy's for integers."""
    spec, generator = parse_spec(workload), np.random.default_rng(0)
    types = [each.ty for each in load_workload(workload).module["main"].params]
    x, weight, out = arrays = [aligned([*map(int, each.shape)], str(each.dtype)) for each in types]
    vendor = None
    if out.dtype == np.float32:
        for array in (x, weight):
            array[...] = generator.standard_normal(array.shape)
        is_product = spec.operator in ("gemm", "gemv")
        vendor = (
            (lambda: np.matmul(x, weight, out=out))
            if is_product
            else onnxruntime_call(spec, *arrays)
        )
        vendor()
        expected = out.copy()
    else:
        x[...], weight[...] = (
            generator.integers(0, 256, x.shape),
            generator.integers(-128, 128, weight.shape),
        )
        x[:3], weight[:, :3] = 255, -128
        expected = (x.astype("float64") @ weight.astype("float64")).astype(out.dtype)
    tensors = [tvm.runtime.from_dlpack(array) for array in arrays]
    calls = [vendor, peak]
    for path in libraries:
        function = tvm.runtime.load_module(path)["main"]
        calls.append(lambda function=function: function(*tensors))
        out[...] = 0
        calls[-1]()
        np.testing.assert_allclose(
            out, expected, rtol=0, atol=1e-4 * abs(expected).max() if vendor else 0
        )
    rounds = [[call and time_slot(call, THREADS) for call in calls] for _ in range(ROUNDS)]
    return [times if times[0] else None for times in zip(*rounds, strict=True)]


def main() -> None:
    peak, operations = bare_multiply_adds(THREADS)
    for line in sys.stdin:
        vendor, bare, *ours = race(*json.loads(line), peak)
        rates = [operations / seconds for seconds in bare]
        print(json.dumps({"vendor": vendor, "peak": rates, "ours": ours}), flush=True)


if __name__ == "__main__":
    main()
