"""`torch.compile` with loopcast against Inductor with freezing: speed, and time to compile.

It needs PyTorch and transformers, as in the environment of `make test-torch`:

    build/torch/bin/python benchmarks/torch_compile.py [--threads N] [--trials N] [NETWORK...]

Each backend compiles in a new process with empty caches, and the time is that of the first call.
The two then run in turn in one process. Weights are random, and the batch is 1. A run of only some
networks is printed, and not published.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

import torch
import torch._inductor.config
import transformers

ROUNDS, CALLS = 15, 5
# Longer than either backend's idle threads spin.
PAUSE_SECONDS = 0.25


def classifier(model):
    """Its batch norms take one batch's statistics, or the activations would fade to nothing."""
    for each in model.modules():
        if isinstance(each, torch.nn.BatchNorm2d):
            each.momentum = 1.0
    model.train()(torch.randn(2, 3, 224, 224))
    return model.eval(), (torch.randn(1, 3, 224, 224),)


def resnet18():
    sizes = {"depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512], "num_labels": 1000}
    config = transformers.ResNetConfig(layer_type="basic", **sizes)
    return classifier(transformers.ResNetForImageClassification(config))


def mobilenet_v2():
    config = transformers.MobileNetV2Config(tf_padding=False, num_labels=1000)
    return classifier(transformers.MobileNetV2ForImageClassification(config))


def minilm():
    config = transformers.BertConfig(hidden_size=384, intermediate_size=1536, num_hidden_layers=6)
    ids = torch.randint(1000, 30000, (1, 128))
    return transformers.BertModel(config).eval(), (ids, torch.ones_like(ids))


NETWORKS = {each.__name__: each for each in (resnet18, mobilenet_v2, minilm)}


def compiled(name, backend, trials):
    """A call of the network, and the seconds that the first took."""
    torch.manual_seed(0)
    model, inputs = NETWORKS[name]()
    options = {"trials": trials, "fallback": False} if backend == "loopcast" else None
    start = time.perf_counter()
    function = torch.compile(model, backend=backend, options=options, fullgraph=True)
    with torch._inductor.config.patch(freezing=backend == "inductor"):
        actual = function(*inputs)[0]
    seconds = time.perf_counter() - start
    torch.testing.assert_close(actual, model(*inputs)[0], rtol=1e-3, atol=1e-3)
    print(f"{name}: {backend} compiled in {seconds:.1f} s", file=sys.stderr)
    return lambda: function(*inputs), seconds


def timed(call):
    time.sleep(PAUSE_SECONDS)
    call()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS


@torch.no_grad()
def child(name, backend, arguments):
    torch.set_num_threads(arguments.threads)
    call, seconds = compiled(name, backend, arguments.trials)
    rounds = []
    if backend == "loopcast":
        rival, _ = compiled(name, "inductor", 0)
        rounds = [(timed(call), timed(rival)) for _ in range(ROUNDS)]
    print(json.dumps({"compiling": seconds, "rounds": rounds}))


def measure(name, arguments):
    command = [sys.executable, __file__, name]
    command += [f"--threads={arguments.threads}", f"--trials={arguments.trials}"]
    with tempfile.TemporaryDirectory() as folder:
        # Inductor keeps its precompiled headers under TMPDIR, whatever its cache's folder is.
        caches = dict.fromkeys(("XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"), folder)
        settings = {**os.environ, **caches}
        return [
            json.loads(subprocess.check_output([*command, f"--child={each}"], env=settings))
            for each in ("inductor", "loopcast")
        ]


def report(arguments):
    from common import publish, spread, table  # It loads TVM, which a child must pay for.

    rows = []
    for name in arguments.networks or NETWORKS:
        theirs, ours = measure(name, arguments)
        times = (f"{1e3 * statistics.median(x):.2f}" for x in zip(*ours["rounds"], strict=True))
        speed = spread([rival / own for own, rival in ours["rounds"]])
        rows.append([name, *times, speed, f"{ours['compiling']:.1f}", f"{theirs['compiling']:.1f}"])
    header = ["Network", "loopcast, ms", "Inductor, ms", "Speed-up"]
    text = table([*header, "loopcast compiles, s", "Inductor compiles, s"], rows)
    method = (
        f"PyTorch {torch.__version__}, Inductor with freezing, {arguments.threads} threads, "
        f"{arguments.trials} trials. The speed-up is the median and the range of {ROUNDS} rounds."
    )
    if arguments.networks:
        print(method, text, sep="\n\n")
    else:
        publish("torch_compile", "torch.compile", method, text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", help=", ".join(NETWORKS))
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--trials", type=int, default=0)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        child(arguments.networks[0], arguments.child, arguments)
    else:
        report(arguments)


if __name__ == "__main__":
    main()
