"""Draws programs from a workload's mappings, and runs them on this CPU."""

import json
import re

import numpy as np
import tvm
from tvm.s_tir import Schedule, TensorIntrin
from tvm.s_tir.schedule import Trace
from tvm.target import Target

from loopcast.lowering.schedules import trace_text
from loopcast.search.sketches import Breadth, Sketches, Task
from loopcast.targets.devices import nearest_gpu
from loopcast.targets.hardware import cuda_target
from loopcast.tensorize.intrinsics import functions_of
from loopcast.tensorize.records import INTRINSICS
from references import contraction
from support import CPU, ZEN3, module_of

U8S8 = "dtype=uint8,weight_dtype=int8,out_dtype=int32"
T4, A100, H100 = (cuda_target({"kind": "cuda", "arch": f"sm_{arch}"}) for arch in (75, 80, 90))


def x86(mcpu, threads=2):
    return Target(
        {"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": mcpu, "num-cores": threads}
    )


def sketches_of(source, target, breadth=Breadth.PRUNED):
    device = nearest_gpu(target.arch) if target.kind.name == "cuda" else ZEN3
    return Sketches(Task(module_of(source), target, [], 1), [], breadth, device, True)


def draw(sketches, sketch, seed=0, wanted=(), accepts=bool):
    """Its decisions, the program that C makes of them, and TVM's schedule."""
    tries = (sketches.apply(sketch, wanted, 1000 * seed + 97 * sketch + i) for i in range(2000))
    decisions, program = next(each for each in tries if each[1] and accepts(each[0]))
    schedule = sketches.replay(sketch, decisions)
    assert schedule, decisions
    return decisions, program, schedule


def choosing(sketches, sketch, **values):
    """Decisions that give the named knobs these values."""
    knobs = sketches.descriptions[sketch]["knobs"]
    return [[[*knobs].index(name), knobs[name].index(value)] for name, value in values.items()]


def portable(source, schedule):
    """The same trace, with each intrinsic's description as its body, and threads as plain loops."""
    steps, decisions = json.loads(trace_text(schedule))
    steps = [each for each in steps if each[2] != ["software_pipeline_async_stages"]]
    for kind, _, attributes, _ in steps:
        if kind == "Tensorize":
            description, _ = functions_of(attributes[0])
            attributes[0] = f"portable.{attributes[0]}"
            TensorIntrin.register(attributes[0], description, description, override=True)
    again = Schedule(module_of(source))
    Trace.apply_json_to_schedule([steps, decisions], again)
    text = again.mod.script()
    if "thread_binding" not in text:
        return again.mod
    text = re.sub(r'T\.thread_binding\((.*), thread="[\w.]+"\)', r"range(\1)", text)
    return tvm.script.from_source(
        re.sub(r', scope="[\w.]+"|T.sblock_attr\(.*buffer_dim_align.*', "", text)
    )


def inputs_for(module):
    """Small whole numbers, whose sums are exact in every type; or for bytes their whole range."""
    generator, arrays = np.random.default_rng(0), []
    for each in module["main"].params:
        dtype, shape = np.dtype(str(each.ty.dtype)), [int(extent) for extent in each.ty.shape]
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.itemsize == 1 else (-3, 3)
        arrays.append(generator.integers(low, high, shape, endpoint=True).astype(dtype))
    return arrays


def run(module, arrays, target=CPU):
    tensors = [tvm.runtime.tensor(array) for array in arrays]
    tvm.tirx.build(module, target).main(*tensors)
    return tensors[-1].numpy()


def runs_here(sketches):
    intrinsic = INTRINSICS[sketches.mappings["kept"][0]["intrinsic"]]
    return (not intrinsic.callee and not intrinsic.gpu) or intrinsic.runs_on(CPU)


def assert_matches_numpy(name, module, context=""):
    arrays = inputs_for(module)
    expected = contraction(name, *arrays[:-1])
    slack = 1e-5 if "gelu" in name else 0
    np.testing.assert_allclose(run(module, arrays), expected, slack, slack, err_msg=str(context))
