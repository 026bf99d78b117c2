"""Writes the fixtures with the installed loopcast: python make.py CHECKOUT, in an empty folder.

CHECKOUT is that version's source tree, for its test helpers.
"""

import json
import signal
import subprocess
import sys
import tempfile
import time
import types
from pathlib import Path

import pyarrow.parquet as pq
import tvm
from tvm.s_tir import Schedule
from tvm.s_tir import meta_schedule as ms
from tvm.s_tir.schedule import Trace

import loopcast

HASWELL = json.dumps({"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "haswell"})
CPU = ["--target", HASWELL, "--threads", "1"]
GEMM = "gemm:m=32,n=48,k=16"
SYMBOLIC = """\
@T.prim_func(s_tir=True)
def main(x_ptr: T.handle, w: T.Buffer((48, 32), "float32"), out_ptr: T.handle):
    rows = T.int32()
    x = T.match_buffer(x_ptr, (rows, 48), "float32")
    out = T.match_buffer(out_ptr, (rows, 32), "float32")
    for i, j, k in T.grid(rows, 32, 48):
        with T.sblock("project"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                out[vi, vj] = T.float32(0)
            out[vi, vj] = out[vi, vj] + x[vi, vk] * w[vk, vj]
"""


def command(*arguments) -> list[str]:
    return [sys.executable, "-m", "loopcast", *map(str, arguments)]


def run(*arguments) -> None:
    subprocess.run(command(*arguments), check=True)


def interrupt(*arguments, out: str) -> None:
    """Presses Ctrl-C once the folder has a result and measurements."""
    process = subprocess.Popen(command(*arguments, "--out", out))
    summary = Path(out, "summary.json")
    while not (summary.exists() and json.loads(summary.read_text())["status"] == "tuned"):
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    process.wait()


def make_folders() -> None:
    from small_models import Graph

    run("tune", GEMM, *CPU, "--trials=4", "--no-tensorize", "--out=kernel")
    integers = f"{GEMM},dtype=uint8,weight_dtype=int8,out_dtype=int32"
    run("tune", integers, *CPU, "--trials=4", "--out=int8")
    run("tune", GEMM, "--device=a100", "--trials=0", "--out=cuda")
    interrupt("tune", GEMM, *CPU, "--trials=1000", out="interrupted")
    # Parsed from text, since a module that is loaded from a file records the file's path.
    Path("symbolic.txt").write_text(SYMBOLIC)
    options = {"target": HASWELL, "threads": 1, "trials": 4, "values": {"rows": 24}}
    loopcast.tune(tvm.script.from_source(SYMBOLIC), out="symbolic", **options)
    graph = Graph()
    x = graph("Relu", graph("MatMul", graph.input("x", [16, 32]), graph.weight(32, 32)))
    graph.save("model.onnx", graph("Softmax", x, axis=-1))
    run("tune", "model.onnx", *CPU, "--trials=6", "--out=model")


def predictions(weights: str, table: str, device) -> list[float]:
    """The scores of the first eight rows that have a time."""
    model, scores = loopcast.CostModel(device, weights=weights), []
    for row in [each for each in pq.read_table(table).to_pylist() if each["seconds"]][:8]:
        schedule = Schedule(tvm.ir.load_json(row["module"]))
        Trace.apply_json_to_schedule(json.loads(row["trace"]), schedule)
        target = tvm.target.Target("nvidia/nvidia-v100" if device == "v100" else row["target"])
        context = ms.TuneContext(target=target, num_threads=1)
        scores.append(float(model.predict(context, [ms.MeasureCandidate(schedule, [])])[0]))
    return scores


def make_weights(checkout: Path, scratch: Path) -> None:
    from logs import ansor_lines, write_log

    workloads = [GEMM, "softmax:rows=16,width=32"]
    run("collect", *workloads, *CPU, "--random=12", "--out", scratch / "shard")
    run("collect", "--merge", scratch / "shard", "--out=collected.parquet")
    write_log(scratch / "log", [*ansor_lines(12)])
    run("import", scratch / "log", "--device=v100", "--out=imported.parquet")
    cpu = ("collected.parquet", checkout / "configs" / "devices" / "zen3.yaml")
    kinds = {f"cpu-{encoder}": cpu for encoder in ("terms", "node-mlp", "r-gat")}
    scores = {}
    for name, (table, device) in {**kinds, "gpu-node-mlp": ("imported.parquet", "v100")}.items():
        recipe = {"data": table, "encoder": name[4:], "steps": 100, "validation": 0}
        (scratch / "recipe.yaml").write_text(json.dumps(recipe))
        run("train", "--config", scratch / "recipe.yaml", f"--out={name}.safetensors")
        scores[name] = predictions(f"{name}.safetensors", table, device)
    Path("scores.json").write_text(json.dumps(scores, indent=1) + "\n")
    run("eval", "collected.parquet", "--weights=cpu-node-mlp.safetensors", "--out=evaluation")


if __name__ == "__main__":
    sys.path.append(f"{sys.argv[1]}/tests/python")
    # Nothing here needs them. The first takes a minute to import, and the second may be missing.
    for unused in ("tvm.s_tir.tensor_intrin", "pytest"):
        sys.modules[unused] = types.ModuleType(unused)
    make_folders()
    with tempfile.TemporaryDirectory() as folder:
        make_weights(Path(sys.argv[1]), Path(folder))
