"""Times a model's libraries beside onnxruntime: model_race.py THREADS MODEL.onnx LIBRARY ...

It prints JSON with each one's `times` by round, onnxruntime's first, and each library's `errors`.
"""

import json
import os
import sys

THREADS = int(sys.argv[1])
os.environ["TVM_NUM_THREADS"] = str(THREADS)

import numpy as np  # noqa: E402
import onnxruntime  # noqa: E402
import tvm  # noqa: E402
from feeds import values_for  # noqa: E402
from slots import time_slot  # noqa: E402
from tvm import relax  # noqa: E402

ROUNDS = 31


def main(model: str, *libraries: str) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session, generator = onnxruntime.InferenceSession(model, options), np.random.default_rng(1)
    feed = {each.name: values_for(each, generator) for each in session.get_inputs()}
    expected = session.run(None, feed)[0]
    tensors = [tvm.runtime.tensor(values) for values in feed.values()]
    calls, errors = [lambda: session.run(None, feed)], []
    for path in libraries:
        function = relax.VirtualMachine(tvm.runtime.load_module(path), tvm.cpu())["main"]
        calls.append(lambda function=function: function(*tensors))
        errors.append(float(abs(calls[-1]().numpy() - expected).max() / abs(expected).max()))
    rounds = [[time_slot(call, THREADS) for call in calls] for _ in range(ROUNDS)]
    print(json.dumps({"times": [*zip(*rounds, strict=True)], "errors": errors}))


if __name__ == "__main__":
    main(*sys.argv[2:])
