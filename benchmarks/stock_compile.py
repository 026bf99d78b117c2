"""Stock TVM's untuned compile: stock_compile.py MODEL.onnx SHAPES TARGET LIBRARY

The shapes and the target are JSON. It imports nothing of ours, as its start-up is timed too.
"""

import json
import sys

import onnx
import tvm
from tvm.relax.frontend.onnx import from_onnx


def main(model: str, shapes: str, target: str, library: str) -> None:
    module = from_onnx(onnx.load(model), json.loads(shapes))
    tvm.compile(module, tvm.target.Target(json.loads(target))).export_library(library)


if __name__ == "__main__":
    main(*sys.argv[1:])
