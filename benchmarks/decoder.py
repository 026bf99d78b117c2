"""SmolLM2-135M's greedy tokens beside onnxruntime's: decoder.py EXPORTED [SECONDS]

examples/decoder/export.py makes the folder EXPORTED.
"""

import itertools
import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from common import ROOT, publish, table
from served import quartiles, raced, session_of, summary_of, tuned
from slots import wait_for_idle_threads

import loopcast

sys.path.append(str(ROOT / "examples" / "decoder"))
from generate import CHAT, empty_cache, greedy, tokenizer_of

SHAPES = ["input_ids=1x1..256", "past_key_0=1x3x0..1024x64"]
QUESTION = "Explain in detail why the sky is blue by day, and why it turns red at sunset."
TOKENS, TURN = 128, 8


def bandwidth(memory: np.ndarray, threads: int) -> float:
    """Bytes a second, of reading it once."""
    with ThreadPoolExecutor(threads) as pool:
        start = time.perf_counter()
        [*pool.map(np.max, np.array_split(memory, threads))]
        return memory.nbytes / (time.perf_counter() - start)


def race(threads: str, exported: str, folder: str) -> None:
    """The two take turns at a few tokens each, so that both meet the same machine."""
    session, library = session_of(Path(exported, "model.onnx"), int(threads)), loopcast.load(folder)
    names = [each.name for each in session.get_inputs()]
    steps = [lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True))), library]
    prompt = tokenizer_of(exported).encode(CHAT.format(QUESTION)).ids

    def timed(stream, count: int) -> tuple[list[int], float]:
        wait_for_idle_threads()
        start = time.perf_counter()
        return [*itertools.islice(stream, count)], (time.perf_counter() - start) / count

    prompts = [
        [timed(greedy(s, prompt, empty_cache(library)), 1)[1] for s in steps] for _ in range(8)
    ]
    streams = [greedy(each, prompt, empty_cache(library)) for each in steps]
    tokens, times, speeds = [[next(each)] for each in streams], [[], []], []
    weights = np.ones(Path(exported, "model.onnx.data").stat().st_size // 4, "int32")
    for _ in range(TOKENS // TURN):
        for side, stream in enumerate(streams):
            new, seconds = timed(stream, TURN)
            tokens[side] += new
            times[side].append(seconds)
        wait_for_idle_threads()
        speeds.append(bandwidth(weights, int(threads)))
    results = {"tokens": tokens, "times": times, "prompts": [*zip(*prompts[1:], strict=True)]}
    print(json.dumps(results | {"bandwidth": statistics.median(speeds), "prompt": len(prompt)}))


def main(exported: str, seconds: str = "200") -> None:
    rows, model = [], Path(exported, "model.onnx")
    graph = onnx.load(model, load_external_data=False).graph
    # The embedding is also the last product's weight, so a token reads each weight once.
    read = sum(4 * np.prod(each.dims) for each in graph.initializer)
    for threads in (1, 2):
        folder = tuned("decoder", model, SHAPES, threads, int(seconds))
        result = raced(__file__, threads, exported, folder)
        speeds = [1 / statistics.median(each) for each in result["times"]]
        rate = result["bandwidth"]
        same = sum(a == b for a, b in zip(*result["tokens"], strict=True))
        rows.append(
            [
                threads,
                f"{same} of {TOKENS + 1}",
                *(f"{each:.1f}" for each in speeds),
                quartiles(*result["times"]),
                f"{speeds[1] * read / rate:.0%} of {rate / 1e9:.1f} GB/s",
                quartiles(*result["prompts"]),
                f"{summary_of(folder)['wall_seconds']:.0f}",
            ]
        )
    header = [
        "Threads",
        "Same tokens",
        "onnxruntime, tokens/s",
        "Ours, tokens/s",
        "Against onnxruntime",
    ]
    budget = f"at most {seconds} s of tuning" if int(seconds) else "no trials"
    publish(
        "decoder",
        "A decoder with a cache",
        f"SmolLM2-135M-Instruct in float32, with {budget}, after a prompt of {result['prompt']} "
        f"tokens. A speed is the median of the ratios of turns of {TURN} tokens, with their "
        f"quartiles. A token reads {read / 1e6:.0f} MB of weights. The bandwidth is the rate at "
        "which NumPy finds the maximum of as much memory, on as many threads.",
        table(
            [*header, "Share of bandwidth", "The prompt, against onnxruntime", "Seconds to tune"],
            rows,
        ),
    )


if __name__ == "__main__":
    race(*sys.argv[2:]) if sys.argv[1:2] == ["race"] else main(*sys.argv[1:])
