"""Exports against their module.so: speed, size, and the time to a first result.

Given tuning folders of models, it only prints their rows.
"""

import ctypes
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tvm
from common import our_runs, publish, spread, table
from networks import NETWORKS, network_file, shape_options
from tvm import relax

import loopcast
from loopcast.exporting.examples import Examples
from loopcast.exporting.interface import Interface, read_interface
from loopcast.targets.pool import size_pool

ROUNDS, TURN_SECONDS, STARTS = 61, 0.1, 9
HEADER = ["Model", "Threads", "`module.so`, ms", "The export's speed", "Weights, MB"]
HEADER += ["`libnet.so` adds, MB", "Workspace, MB", "A first result adds, ms"]


def seconds_of(call: Callable[[], object]) -> float:
    """Once the other pool has stopped spinning, and this one has woken."""
    for _ in range(500):
        before = time.process_time()
        time.sleep(0.004)
        if time.process_time() - before < 0.001:
            break
    samples: list[float] = []
    while len(samples) < 3 or sum(samples) < TURN_SECONDS:
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples[1:])


def race(folder: Path, out: Path, interface: Interface, point: dict, threads: int) -> list:
    """The times of module.so and of the export, in each round."""
    values = next(Examples(interface, {}).choices(interface, point))
    size_pool(threads)
    machine = relax.VirtualMachine(tvm.runtime.load_module(str(folder / "module.so")), tvm.cpu())
    machine.set_input("main", *map(tvm.runtime.tensor, values[: len(interface.arguments)]))
    net = ctypes.CDLL(str(out / "libnet.so"))
    net.net_workspace_bytes.restype = ctypes.c_size_t
    workspace = np.empty(net.net_workspace_bytes(), "uint8")
    passed = [ctypes.c_void_p(each.ctypes.data) for each in values]
    passed += [*map(ctypes.c_int64, point.values()), ctypes.c_void_p(workspace.ctypes.data)]
    assert net.net_run(*passed) == 0
    calls = lambda: machine.invoke_stateful("main"), lambda: net.net_run(*passed)
    return [[seconds_of(each) for each in calls] for _ in range(ROUNDS)]


def first_result_seconds(out: Path, interface: Interface, point: dict) -> float:
    """From before a new process to its end. Its inputs are zeros."""
    counts = [np.prod(interface.shape_at(each, point)) for each in interface.operands]
    passed = [*(f"calloc({n:.0f}, 8)" for n in counts), *map(str, point.values())]
    call = f"net_run({', '.join(passed)}, malloc(net_workspace_bytes()))"
    source = f'#include <stdlib.h>\n#include "net.h"\nint main(void) {{ return {call}; }}\n'
    (out / "first.c").write_text(source)
    link = ["cc", "first.c", "libnet.a", "-lm", "-lpthread", "-o", "first"]
    subprocess.run(link, cwd=out, check=True)
    times = []
    for _ in range(STARTS):
        start = time.perf_counter()
        subprocess.run([out / "first"], check=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def weight_bytes(library: Path) -> int:
    sections = subprocess.run(["size", "-A", library], capture_output=True, text=True).stdout
    return sum(map(int, re.findall(r"^\.lrodata\s+(\d+)", sections, re.MULTILINE)))


def row_of(folder: Path) -> list[object]:
    summary = json.loads((folder / "summary.json").read_text())
    interface, point = read_interface(folder, summary), summary["timed_sizes"]
    with tempfile.TemporaryDirectory() as name:
        result = loopcast.export(folder, out=(out := Path(name)), quiet=True)
        rounds = race(folder, out, interface, point, summary["threads"])
        run = statistics.median(ours for _, ours in rounds)
        weights = weight_bytes(out / "libnet.so")
        return [
            summary["workload"],
            summary["threads"],
            f"{1e3 * statistics.median(theirs for theirs, _ in rounds):.2f}",
            spread(statistics.quantiles([theirs / ours for theirs, ours in rounds], n=4)),
            f"{weights / 1e6:.1f}",
            f"{((out / 'libnet.so').stat().st_size - weights) / 1e6:.2f}",
            f"{result['workspace_bytes'] / 1e6:.1f}",
            f"{1e3 * (first_result_seconds(out, interface, point) - run):.0f}",
        ]


def tuned(name: str, threads: int) -> Path:
    folder = our_runs("exporting") / f"{name}-{threads}"
    if not (folder / "summary.json").exists():
        options = [*shape_options(name), "--trials=0", f"--threads={threads}", f"--out={folder}"]
        command = [sys.executable, "-m", "loopcast", "tune", network_file(name), *options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return folder


def row_apart(folder: Path) -> list[object]:
    """TVM's pool cannot grow, so each row has a process."""
    command = [sys.executable, __file__, "--row", folder]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--row"]:
        print(json.dumps(row_of(Path(sys.argv[2]))))
    elif sys.argv[1:]:
        print(table(HEADER, (row_apart(Path(each)) for each in sys.argv[1:])))
    else:
        publish(
            "exporting",
            "Exports against their `module.so`",
            table(HEADER, (row_apart(tuned(n, threads)) for threads in (1, 2) for n in NETWORKS)),
            f"Tuned with no trials. Speeds are the median and quartiles of {ROUNDS} rounds in "
            "turn, in one process. Weights are counted as they are packed. A first result is a "
            "whole process of a C program, from its start to its end, with its file in the page "
            f"cache: the median of {STARTS}, less one warm run.",
        )
