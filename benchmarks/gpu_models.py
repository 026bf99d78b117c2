"""Compiles whole models for absent GPUs, and counts what was verified on the interpreter."""

import json
import subprocess
import sys
from pathlib import Path

import onnx
from common import our_runs, publish, table, with_empty_cache
from networks import FOLDER, network_file, shape_options
from onnxruntime.transformers.float16 import convert_float_to_float16

from loopcast.base.files import replacing

NETWORKS = ["resnet18", "minilm"]
DEVICES = ["a100", "h100", "rtx-4090"]


def file_of(network: str, dtype: str) -> Path:
    if dtype == "float32":
        return network_file(network)
    if not (path := FOLDER / f"{network}-{dtype}.onnx").exists():
        with replacing(path) as partial:
            narrow = convert_float_to_float16(onnx.load(network_file(network)))
            partial.write_bytes(narrow.SerializeToString())
    return path


def summary_of(network: str, dtype: str, device: str) -> dict:
    out = our_runs("gpu_models") / f"{network}-{dtype}-{device}"
    if not (out / "summary.json").exists():
        command = [sys.executable, "-m", "loopcast", "tune", file_of(network, dtype), "--out", out]
        command += ["--device", device, "--trials", "0", *shape_options(network)]
        subprocess.run(command, env=with_empty_cache(), check=True)
    return json.loads((out / "summary.json").read_text())


def row_of(network: str, dtype: str, device: str) -> list[object]:
    summary = summary_of(network, dtype, device)
    tasks = [each for each in summary["tasks"] if each["status"] != "skipped"]
    products = [each for each in tasks if "conv" in each["name"] or "matmul" in each["name"]]
    on_cores = [each for each in products if "mma" in (each["mapping"] or {}).get("intrinsic", "")]
    whole = summary["verified"] and f"{summary['error']:.1e} of {summary['tolerance']:.1e}"
    return [
        *(network, dtype, device),
        f"{sum(each['verified'] for each in tasks)} of {len(tasks)}",
        f"{len(on_cores)} of {len(products)}",
        whole or f"unverified: {summary['unverified_reason']}",
    ]


if __name__ == "__main__":
    header = ["Model", "Type", "GPU", "Kernels verified", "Products on tensor cores"]
    header += ["The whole: error, of its tolerance"]
    cases = [(n, t, d) for n in NETWORKS for t in ("float32", "float16") for d in DEVICES]
    publish(
        "gpu_models",
        "Whole models for absent GPUs",
        table(header, [row_of(*each) for each in cases]),
        "Each ran on the PTX interpreter, against onnxruntime. No GPU was involved.",
    )
