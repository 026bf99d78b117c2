"""How far a narrow model is from its float one: model_distance.py FLOAT.onnx NARROW.onnx LIBRARY

It prints JSON. `ours`, `exact` and `default` are the distances of the library, and of onnxruntime
in its exact mode and as it comes. `saturating` counts those of its integer `products` that give
other results in these modes, from the same operands; `wrong_share` is the largest share of one's.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from feeds import values_for
from onnx import helper, numpy_helper
from onnx_runs import run_library

SAMPLES = 8
PRODUCTS = ("MatMulInteger", "QLinearConv", "QLinearMatMul", "QGemm")
EXACT = {"session.x64quantprecision": "1", "session.disable_quant_qdq": "1"}


def session(model: str | bytes, settings: dict[str, str], **fields):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    for key, value in settings.items():
        options.add_session_config_entry(key, value)
    for key, value in fields.items():
        setattr(options, key, value)
    return onnxruntime.InferenceSession(model, options)


def as_it_runs(path: str, form_is_qdq: bool) -> onnx.ModelProto:
    """onnxruntime fuses a QDQ model into quantized operators."""
    if not form_is_qdq:
        return onnx.load(path)
    with tempfile.TemporaryDirectory() as folder:
        level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        fused = f"{folder}/fused.onnx"
        session(path, {}, graph_optimization_level=level, optimized_model_filepath=fused)
        return onnx.load(fused)


def wrong_share(model: onnx.ModelProto, node: onnx.NodeProto, values: dict) -> float:
    """Of the node alone."""
    weights = [each for each in model.graph.initializer if each.name in node.input]
    feed = {name: values[name] for name in node.input if name in values}
    inputs = [
        helper.make_tensor_value_info(name, numpy_helper.from_array(x).data_type, x.shape)
        for name, x in feed.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(node.output[0])]
    graph = helper.make_graph([node], "product", inputs, outputs, weights)
    alone = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    exact, default = (session(alone.SerializeToString(), x).run(None, feed)[0] for x in (EXACT, {}))
    return float((exact != default).mean())


def saturation(path: str, feed: dict) -> dict:
    is_qdq = not any(each.op_type in PRODUCTS for each in onnx.load(path).graph.node)
    model = as_it_runs(path, is_qdq)
    products = [each for each in model.graph.node if each.op_type in PRODUCTS]
    made = {name for node in model.graph.node for name in node.output}
    operands = sorted({name for node in products for name in node.input} & made)
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, operands))
    results = session(model.SerializeToString(), {}).run(operands, feed) if operands else []
    shares = [wrong_share(model, x, dict(zip(operands, results, strict=True))) for x in products]
    found = {"saturating": sum(each > 0 for each in shares), "wrong_share": max(shares, default=0)}
    return {"products": len(products), **found}


def main(wide: str, narrow: str, library: str) -> None:
    reference, generator = session(wide, {}), np.random.default_rng(2)
    arguments = reference.get_inputs()
    feeds = [{x.name: values_for(x, generator) for x in arguments} for _ in range(SAMPLES)]
    expected = np.array([reference.run(None, feed)[0] for feed in feeds])
    outputs = {"ours": [run_library(Path(library), feed)[0] for feed in feeds]}
    for name, settings in {"exact": EXACT, "default": {}}.items():
        own = session(narrow, settings)
        outputs[name] = [own.run(None, feed)[0] for feed in feeds]
    size = np.linalg.norm(expected)
    distances = {name: float(np.linalg.norm(x - expected) / size) for name, x in outputs.items()}
    print(json.dumps(distances | saturation(narrow, feeds[0])))


if __name__ == "__main__":
    main(*sys.argv[1:])
