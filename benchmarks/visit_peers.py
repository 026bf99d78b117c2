"""Times PyTorch, and so cuBLAS and cuDNN, on the workloads in peers.json. It needs nothing else.

As in a bundle's runner, a short call is repeated in a CUDA graph, and timed by the GPU's clock.
Tensors have the workload's own layout, and float32 is computed without TF32. Each result is a line
of peers.results, so a second run resumes.
"""

import argparse
import json
import math
import statistics
import sys
import time
from pathlib import Path

import torch
from torch.nn import functional

ROUNDS, SLOT_SECONDS, MOST_CALLS = 9, 1e-3, 128
RESULTS = Path("peers.results")


def product(spec: dict, draw):
    batch = [spec["batch"]] if spec["operator"] == "bmm" else []
    m, n, k = [spec["size"]] * 3 if batch else (spec["m"], spec["n"], spec["k"])
    x, weight = (
        draw(*batch, columns, rows).mT if letter == "t" else draw(*batch, rows, columns)
        for letter, (rows, columns) in zip(spec["layout"], [(m, k), (k, n)], strict=True)
    )
    multiply = torch._int_mm if spec["dtype"] == "int8" else torch.matmul
    return lambda: multiply(x, weight)


def convolution(spec: dict, draw):
    inputs, outputs = spec.get("in") or spec["channels"], spec.get("out") or spec["channels"]
    groups, kernel = spec.get("groups", inputs), spec["kernel"]
    order = torch.channels_last if spec["layout"] == "nhwc" else torch.contiguous_format
    x = draw(spec["batch"], inputs, spec["side"], spec["side"]).contiguous(memory_format=order)
    weight = draw(outputs, inputs // groups, kernel, kernel).contiguous(memory_format=order)
    padding = ((kernel - 1) * spec["dilation"] + 1) // 2
    settings = spec["stride"], padding, spec["dilation"], groups
    return lambda: functional.conv2d(x, weight, None, *settings)


def call_of(spec: dict, device: str):
    """A function that computes the workload, on tensors that are made once."""

    def draw(*shape: int):
        values = 2 * torch.rand(shape, device=device) - 1
        return (127 * values if spec["dtype"] == "int8" else values).to(
            getattr(torch, spec["dtype"])
        )

    operator = spec["operator"]
    if spec.get("epilogue", "none") != "none":
        raise ValueError("an epilogue would take PyTorch a second kernel")
    if operator in ("gemm", "bmm"):
        return product(spec, draw)
    if operator in ("conv2d", "depthwise"):
        return convolution(spec, draw)
    if operator == "vecadd":
        a, b = draw(spec["n"]), draw(spec["n"])
        return lambda: a + b
    if operator == "gemv":
        matrix, vector = draw(spec["m"], spec["k"]), draw(spec["k"])
        return lambda: torch.mv(matrix, vector)
    x, gamma, beta = draw(spec["rows"], spec["width"]), draw(spec["width"]), draw(spec["width"])
    return {
        "softmax": lambda: torch.softmax(x, -1),
        "layernorm": lambda: functional.layer_norm(x, gamma.shape, gamma, beta),
    }[operator]


def seconds_of(run) -> float:
    """One run goes ahead, and hides the time that the host takes to start the next."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    run()
    start.record()
    run()
    end.record()
    end.synchronize()
    return 1e-3 * start.elapsed_time(end)


def measure(call) -> float:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):  # cuDNN tries its algorithms out, which no graph may hold.
        call()
        calls = min(math.ceil(SLOT_SECONDS / max(seconds_of(call), 1e-6)), MOST_CALLS)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls):
            call()
    return statistics.median(seconds_of(graph.replay) for _ in range(ROUNDS)) / calls


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time", type=float, default=math.inf, help="seconds to run for")
    deadline = time.monotonic() + parser.parse_args().time
    if not torch.cuda.is_available():
        sys.exit("peers.py: PyTorch finds no GPU.")
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    lines = RESULTS.read_text().splitlines() if RESULTS.exists() else []
    done = {json.loads(line)["workload"] for line in lines if line.endswith("}")}
    where = {"format": 1, "device": torch.cuda.get_device_name(), "torch": str(torch.__version__)}
    for name, spec in json.loads(Path("peers.json").read_text()).items():
        if name in done:
            continue
        if time.monotonic() > deadline:
            return 3
        try:
            result = {"seconds": measure(call_of(spec, "cuda"))}
        except (RuntimeError, ValueError, KeyError) as error:
            print(f"PyTorch cannot run {name}: {error}", file=sys.stderr)
            continue
        with RESULTS.open("a") as file:
            file.write("\n" + json.dumps({"workload": name, **where, **result}))
    return 0


if __name__ == "__main__":
    with torch.no_grad():
        sys.exit(main())
