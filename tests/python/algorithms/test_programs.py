"""Each algorithm's programs against its kernel's definition, at odd sizes and for any vectors."""

import os
import random

import numpy as np
import pytest
import tvm
import tvm_ffi

from loopcast.collecting.collect import in_model
from loopcast.formats.modules import parse_plan, plan_text
from loopcast.lowering.algorithms import programs
from loopcast.lowering.algorithms.programs import Algorithms, plans_for, problem_of
from loopcast.lowering.module import lowered, packing_symbol
from loopcast.lowering.safety import PIPELINE
from loopcast.lowering.schedules import planned, replay, trace_text
from loopcast.targets.hardware import cpu_target
from loopcast.workloads.workload import load_workload
from support import CPU, ZEN3

SEEDS = range(int(os.environ.get("LOOPCAST_ALGORITHM_SEEDS", "2")))


def window(draw, kernels, strides=(1, 1, 2)):
    kernel, stride, side = draw.choice(kernels), draw.choice(strides), draw.randint(5, 19)
    return f"side={side},kernel={kernel},stride={stride},batch={draw.randint(1, 2)}"


def sizes(draw, *names, most=70):
    return ",".join(f"{name}={draw.randint(2, most)}" for name in names)


def depthwise(draw, layout, strides):
    rest = f"dilation={draw.randint(1, 2)},layout={layout},epilogue=bias_relu"
    return f"depthwise:{sizes(draw, 'channels')},{window(draw, [2, 3, 5], strides)},{rest}"


KERNELS = {
    "winograd": lambda d: (
        f"conv2d:{sizes(d, 'in', 'out', most=80)},{window(d, [3, 3, 4, 5])},"
        "layout=nhwc,epilogue=bias_gelu"
    ),
    "lone winograd": lambda d: (
        f"conv2d:{sizes(d, 'in', 'out', most=80)},{window(d, [3, 3, 4, 5])},epilogue=bias"
    ),
    "dilated winograd": lambda d: (
        f"conv2d:{sizes(d, 'in', 'out', most=40)},{window(d, [3, 3, 5], [1])},"
        f"dilation={d.choice([2, 3, 6, 12])},layout={d.choice(['nchw', 'nhwc'])}"
    ),
    "attention": lambda d: (
        f"attention:heads={d.randint(1, 3)},{sizes(d, 'queries', 'keys', 'width')}"
    ),
    "bottleneck": lambda d: (
        f"bottleneck:{sizes(d, 'in', 'channels', 'out', most=40)},{window(d, [3, 5])}"
    ),
    "separable": lambda d: depthwise(d, "nhwc", [1, 2, 3]),
    "planes": lambda d: depthwise(d, "nchw", [1]),
    "phases": lambda d: (
        f"conv2d_transpose:{sizes(d, 'in', 'out', most=20)},{window(d, [3, 4, 5], [2, 3])}"
    ),
}


def device_with(vector_bytes):
    described = {"name": "any", "clock_hz": 3e9, "line_bytes": 64, "vector_bytes": vector_bytes}
    caches = {"l1_bytes": 2**15, "l2_bytes": 2**17, "l3_bytes": 2**23}
    return described | caches | {"vector_registers": 16 if vector_bytes == 32 else 32}


def outputs_of(module, arrays, target=CPU):
    library = tvm.tirx.build(low := lowered(module), target, PIPELINE)
    tensors = [*map(tvm.runtime.tensor, arrays)]
    for place, each in enumerate(low["main"].params):
        if (shape := tuple(map(int, each.ty.shape))) != arrays[place].shape:
            given, tensors[place] = tensors[place], tvm.runtime.empty(shape, "float32")
            library[packing_symbol("main")](given, tensors[place])
    library["main"](*tensors)
    return tensors[-1].numpy()


def arrays_for(module):
    generator = np.random.default_rng(0)
    shapes = ([*map(int, each.ty.shape)] for each in module["main"].params)
    return [generator.standard_normal(each, "float32") for each in shapes]


def plans_of(workload, vector_bytes=32, threads=1):
    mcpu = {16: "x86-64", 32: "haswell", 64: "skylake-avx512"}[vector_bytes]
    target = tvm.target.Target(
        {"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": mcpu, "num-cores": threads}
    )
    problem = problem_of(workload.module["main"])
    return plans_for(problem, target, Algorithms(device_with(vector_bytes)))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KERNELS)
def test_a_plan_computes_what_the_definition_does(kind, seed):
    draw = random.Random(f"{kind} {seed}")
    workload = load_workload(KERNELS[kind](draw))
    workload = workload if kind.startswith("lone") else in_model(workload)
    plan, _ = draw.choice(plans_of(workload, draw.choice([16, 32, 64]), 1 + seed % 3).ranked)
    arrays = arrays_for(workload.module)
    expected = outputs_of(
        workload.module, arrays, tvm.target.Target({"kind": "llvm", "opt-level": 0})
    )
    program = replay(workload.serialized, trace_text(planned(workload.module, plan))).mod
    actual = outputs_of(program, arrays, cpu_target())
    tolerance = 1e-5 * abs(expected).max()
    np.testing.assert_allclose(actual, expected, 0, tolerance, err_msg=f"{workload.name} {plan}")


def parsed_by_tvm(source, ports):
    """It leaves a test of two numbers for equality as it is, where Python's `==` decides it."""
    names = {"T": tvm.script.tirx, **ports}
    body = tvm.script.from_source(source, names, check_well_formed=False).body
    return tvm_ffi.structural_map(body, (tvm.tirx.EQ, lambda e: tvm.runtime.convert(e.a == e.b)))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KERNELS)
def test_a_program_is_the_one_that_the_parser_of_tvm_makes(kind, seed, monkeypatch):
    draw = random.Random(f"{kind} {seed} script")
    workload = load_workload(KERNELS[kind](draw))
    workload = workload if kind.startswith("lone") else in_model(workload)
    plan, _ = draw.choice(plans_of(workload, threads=1 + seed % 2).ranked)
    ours = planned(workload.module, plan).mod
    monkeypatch.setattr(programs, "body_of", parsed_by_tvm)
    tvm.ir.assert_structural_equal(ours, planned(workload.module, plan).mod)


@pytest.mark.parametrize(
    "source",
    [
        "conv2d:in=8,out=8,side=9,kernel=3,groups=2,layout=nhwc",
        "conv2d:in=8,out=8,side=9,kernel=3,stride=2,dilation=2,layout=nhwc",
        "conv2d:in=8,out=8,side=9,kernel=3,layout=nhwc,dtype=float64",
        "depthwise:stride=2",
        "softmax",
        "gemm",
    ],
)
def test_other_kernels_have_no_plans(source):
    assert plans_of(in_model(load_workload(source))) is None


def test_winograd_counts_the_transform_of_weights_that_are_no_constants():
    workload = load_workload("conv2d:in=600,out=600,side=5,kernel=3,layout=nhwc")
    lone, bound = (plans_of(each).ranked[0][1] for each in (workload, in_model(workload)))
    assert lone > 1.5 * bound and plans_of(workload).gain < 1


def test_winograd_keeps_its_sums_in_registers():
    workload = load_workload("conv2d:in=128,side=28,out=128,kernel=3,dilation=2")
    target = tvm.target.Target({"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "znver3"})
    plan = plans_of(workload).ranked[0][0] | {"rows": 6, "vectors": 2, "band": 12}
    program = planned(workload.module, plan | {"step_down": 4, "step_across": 4}).mod
    assembly = tvm.tirx.build(lowered(program), target, PIPELINE).inspect_source("asm")
    blocks = [each.partition("\tj")[0] for each in assembly.split("\n.LBB")]
    loops = [each for each in blocks if "prefetch" in each and each.count("vfmadd") == 48]
    assert loops and not [each for each in loops if "(%rsp)" in each]


def test_winograd_needs_leave_to_approximate():
    workload = load_workload("conv2d:in=32,out=32,side=20,kernel=3,layout=nhwc")
    problem = problem_of(in_model(workload).module["main"])
    assert plans_for(problem, CPU, Algorithms(ZEN3)).gain > 1.5
    assert plans_for(problem, CPU, Algorithms(ZEN3, may_approximate=False)) is None


def test_a_stored_plan_of_another_kernel_or_version_is_refused():
    workload = load_workload("attention:heads=1,queries=9,keys=9,width=4")
    plan, _ = plans_of(workload).ranked[0]
    assert parse_plan(plan_text(plan)) == plan
    with pytest.raises(ValueError, match="later version"):
        parse_plan(plan_text(plan).replace("version=1", "version=2"))
    with pytest.raises(ValueError, match="no kernel for attention"):
        planned(load_workload("depthwise").module, plan)
    with pytest.raises(ValueError, match="does not fit"):
        planned(workload.module, plan | {"rows": 0})
