"""The CPU runtimes that models are raced against, each in float32 and as a call on fixed inputs.

OpenVINO and ncnn install with `pip install --no-deps openvino ncnn pnnx`.
"""

import hashlib
import importlib.util
import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
from common import ROOT

Feed = dict[str, np.ndarray]
# Gives the model's first output.
Call = Callable[[], np.ndarray]


def _onnxruntime(model: Path, feed: Feed, threads: int) -> Call:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options)
    return lambda: session.run(None, feed)[0]


def _openvino(model: Path, feed: Feed, threads: int) -> Call:
    import openvino

    core = openvino.Core()
    graph = core.read_model(model)
    graph.reshape({name: [*values.shape] for name, values in feed.items()})
    settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    settings |= {"INFERENCE_NUM_THREADS": threads}
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    return lambda: request.infer(feed, share_inputs=True, share_outputs=True)[0]


def _converted_for_ncnn(model: Path, feed: Feed) -> Path:
    """pnnx writes beside its input. A conversion that has failed is not tried again."""
    # Importing the package would need PyTorch, and its program does not.
    program = Path(importlib.util.find_spec("pnnx").origin).with_name("pnnx")
    folder = ROOT / "runs" / "ncnn" / hashlib.sha256(model.read_bytes()).hexdigest()[:12]
    if not folder.exists():
        folder.mkdir(parents=True)
        (folder / "model.onnx").symlink_to(model.resolve())
        shapes = (f"{[*x.shape]}{x.dtype.kind}{8 * x.itemsize}" for x in feed.values())
        options = [f"inputshape={','.join(shapes).replace(' ', '')}", "fp16=0"]
        subprocess.run([program, "model.onnx", *options], cwd=folder, capture_output=True)
    return folder


def _ncnn(model: Path, feed: Feed, threads: int) -> Call:
    import ncnn

    folder, net = _converted_for_ncnn(model, feed), ncnn.Net()
    net.opt.num_threads = threads
    for narrow in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{narrow}", False)
    if net.load_param(str(folder / "model.ncnn.param")):
        raise RuntimeError("pnnx does not convert it")
    net.load_model(str(folder / "model.ncnn.bin"))
    # It has no batch axis, and its integers have 32 bits.
    arrays = [x[0].astype(f"{x.dtype.kind}4") for x in feed.values()]

    def call() -> np.ndarray:
        with net.create_extractor() as extractor:
            for number, each in enumerate(arrays):
                extractor.input(f"in{number}", ncnn.Mat(each).clone())
            return np.array(extractor.extract("out0")[1])[None]

    return call


RIVALS = {"onnxruntime": _onnxruntime, "OpenVINO": _openvino, "ncnn": _ncnn}
