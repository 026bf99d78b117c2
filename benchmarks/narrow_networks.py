"""The networks of networks.py in int8 and float16, as onnxruntime's own tools write them."""

import hashlib
import tempfile
from pathlib import Path

import numpy as np
import onnx
from networks import FOLDER, network_file

from loopcast.base.files import replacing

# By name: the float network, and its form.
NARROW_NETWORKS = {
    "minilm_published": ("minilm", "published"),
    "minilm_dynamic": ("minilm", "dynamic"),
    "resnet18_qdq": ("resnet18", "qdq"),
    "resnet18_qoperator": ("resnet18", "qoperator"),
    "mobilenet_v2_qdq": ("mobilenet_v2", "qdq"),
    "mobilenet_v2_qoperator": ("mobilenet_v2", "qoperator"),
    "minilm_float16": ("minilm", "float16"),
}
_VERSION = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]
_CALIBRATION_IMAGES = 8


class _Images:
    def __init__(self) -> None:
        shape = _CALIBRATION_IMAGES, 1, 3, 224, 224
        images = np.random.default_rng(0).standard_normal(shape, "float32")
        self._feeds = ({"image": each} for each in images)

    def get_next(self) -> dict | None:
        return next(self._feeds, None)


def _quantize_statically(source: Path, path: Path, form: str) -> None:
    """QDQ has the tool's signed activations. QOperator has unsigned ones, as it advises for x86."""
    from onnxruntime import quantization as q

    options = {"quant_format": q.QuantFormat.QOperator, "activation_type": q.QuantType.QUInt8}
    with tempfile.TemporaryDirectory() as folder:
        folded = Path(folder) / "folded.onnx"
        q.quant_pre_process(source, folded, skip_symbolic_shape=True)
        chosen = {"per_channel": True} if form == "qdq" else options
        q.quantize_static(folded, path, _Images(), **chosen)


def _write(source: Path, path: Path, form: str) -> None:
    if form == "dynamic":
        from onnxruntime.quantization import quantize_dynamic

        quantize_dynamic(onnx.load(source), path)
    elif form == "float16":
        from onnxruntime.transformers.float16 import convert_float_to_float16
        from onnxruntime.transformers.onnx_model import OnnxModel

        model = OnnxModel(convert_float_to_float16(onnx.load(source), keep_io_types=True))
        model.topological_sort()
        path.write_bytes(model.model.SerializeToString())
    else:
        _quantize_statically(source, path, form)


def narrow_file(name: str) -> Path:
    network, form = NARROW_NETWORKS[name]
    if form == "published":
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
    path = FOLDER / _VERSION / f"{name}.onnx"
    if not path.exists():
        with replacing(path) as partial:
            _write(network_file(network), partial, form)
    return path
