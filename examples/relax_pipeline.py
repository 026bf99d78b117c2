"""Tunes a Relax module of your own: here a small perceptron, written with TVM's block builder.

One from PyTorch goes the same way, once its weights are constants:

    from tvm.relax.frontend.torch import from_exported_program
    module = from_exported_program(torch.export.export(model.eval(), example_inputs))
"""

import argparse
import os
from collections.abc import Sequence

import numpy as np
import tvm
from tvm import relax

import loopcast


def perceptron(batch: int, weights: Sequence[np.ndarray]) -> tvm.IRModule:
    builder = relax.BlockBuilder()
    x = relax.Var("x", relax.TensorType([batch, len(weights[0])], "float32"))
    with builder.function("main", [x]):
        with builder.dataflow():
            hidden = relax.op.nn.relu(relax.op.matmul(x, relax.const(weights[0])))
            scores = relax.op.matmul(hidden, relax.const(weights[1]))
            result = builder.emit_output(relax.op.nn.softmax(scores))
        builder.emit_func_output(result)
    return builder.get()


def main() -> None:
    parser = argparse.ArgumentParser(description="Tune a Relax module with loopcast's pipeline.")
    parser.add_argument("--trials", type=int, default=24)
    parser.add_argument("--out", default="runs/perceptron")
    options = parser.parse_args()
    random = np.random.default_rng(0)
    x, *weights = (
        random.normal(0, 0.2, shape).astype("float32")
        for shape in [(64, 256), (256, 512), (512, 96)]
    )

    os.environ["TVM_NUM_THREADS"] = "1"  # The target's num-cores.
    mcpu = tvm.target.codegen.llvm_get_system_cpu()
    target = tvm.target.Target({"kind": "llvm", "mcpu": mcpu, "num-cores": 1})
    pipeline = loopcast.passes.pipeline(
        options.out,
        target,
        trials=options.trials,
        cost_model=loopcast.CostModel(),
        search=loopcast.Search(),
        scheduler=loopcast.TaskScheduler(),
    )
    executable = tvm.compile(pipeline(perceptron(len(x), weights)), target)

    result = relax.VirtualMachine(executable, tvm.cpu())["main"](tvm.runtime.tensor(x)).numpy()
    powers = np.exp(np.maximum(x @ weights[0], 0) @ weights[1])
    np.testing.assert_allclose(result, powers / powers.sum(1, keepdims=True), atol=1e-5)
    print("Matches NumPy.")


if __name__ == "__main__":
    main()
