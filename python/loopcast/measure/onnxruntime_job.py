"""Runs an ONNX file in onnxruntime. Only a child imports that, since it may crash or hang."""

import os
from collections.abc import Callable
from typing import Any

_FATAL_ONLY = 4
# Compute what the graph spells out: no saturating 8-bit products, and no merged roundings.
_EXACT = {
    "session.x64quantprecision": "1",
    "session.disable_quant_qdq": "1",
    "session.disable_double_qdq_remover": "1",
    "session.disable_prepacking": "1",  # It would only cost a copy of the weights.
}
# Its threads spin within a call as usual, and rest as soon as that ends.
_FAST = {"session.force_spinning_stop": "1"}


def onnxruntime_call(job: dict[str, Any], exact: bool) -> Callable[[Any], Any]:
    """Loads the job's "onnx" file, as a function of the arrays that have its "names"."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # It prints some errors at any log level.
    import onnxruntime

    options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = job["threads"]
    # The exact integer mode is one of the extended optimizations.
    options.graph_optimization_level = (
        levels.ORT_ENABLE_EXTENDED if exact else levels.ORT_ENABLE_ALL
    )
    for key, value in (_EXACT if exact else _FAST).items():
        options.add_session_config_entry(key, value)
    session = onnxruntime.InferenceSession(job["onnx"], options, ["CPUExecutionProvider"])
    return lambda arrays: session.run(None, dict(zip(job["names"], arrays, strict=True)))
