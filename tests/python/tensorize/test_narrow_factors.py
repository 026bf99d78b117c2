"""Factors that are narrower than their sums: bounded pairs of bytes, words, and narrow floats."""

import numpy as np
import pytest
import tvm
from tvm import te

from loopcast.graph.quantized import pairs
from loopcast.lowering.marks import marked
from loopcast.lowering.module import lowered
from loopcast.lowering.prepacking import split_packing
from loopcast.measure.arguments import relative_error
from loopcast.measure.evidence import disassembly, shows_tile
from loopcast.workloads.program import Program
from mapped import assert_matches_numpy, draw, portable, run, runs_here, sketches_of, x86
from quantized_models import drawn
from support import CPU


def bounded_product(depth):
    """It sums over two axes."""
    x, weights = te.placeholder((5, 3, depth), "uint8"), te.placeholder((3, depth, 24), "int8")
    r, c = te.reduce_axis((0, 3), "r"), te.reduce_axis((0, depth), "c")
    safe = pairs.bounded(weights)

    def element(i, j):
        return te.sum(x[i, r, c].astype("int32") * safe[r, c, j].astype("int32"), [r, c])

    function = te.create_prim_func([x, weights, te.compute((5, 24), element, "sums")])
    return marked(tvm.IRModule({"main": function}), False, [1])


@pytest.mark.parametrize(
    ("cpu", "record"),
    [
        ("haswell", "avx2_pmaddubsw"),
        ("skylake-avx512", "avx512_pmaddubsw"),
        ("alderlake", "avx_vnni"),
    ],
)
def test_bounded_pairs_never_saturate_in_any_mapping(cpu, record, tmp_path):
    module = bounded_product(14)
    sketches = sketches_of(module, x86(cpu))
    arrays = [drawn("uint8", 5, 3, 14) | 0xF0, drawn("int8", 3, 14, 24), np.zeros((5, 24), "int32")]
    expected = run(module, arrays)
    assert len(sketches) > 1
    for sketch in range(len(sketches)):
        decisions, program, schedule = draw(sketches, sketch)
        assert program.fingerprint == Program(schedule).fingerprint
        assert split_packing(schedule.mod["main"]).position == 1
        scheduled = schedule.mod if runs_here(sketches) else portable(bounded_product(14), schedule)
        assert np.array_equal(run(scheduled, arrays), expected)
    assert "prefetch" in lowered(draw(sketches, 0)[2].mod).script()
    notes = sketches.transcript(sketch, decisions)["notes"]
    tvm.tirx.build(schedule.mod, x86(cpu)).write_to_file(str(tmp_path / "kernel.o"))
    assert notes["intrinsic"] == record and shows_tile(disassembly(tmp_path / "kernel.o"), notes)


@pytest.mark.parametrize(
    "types",
    [
        "dtype=int16,weight_dtype=int8,out_dtype=int32",
        "dtype=int16,out_dtype=int32",
        "dtype=float32,weight_dtype=float16,out_dtype=float32",
        "dtype=bfloat16,out_dtype=float32",
    ],
)
def test_narrow_factors_are_widened_in_registers(types):
    name = f"gemm:m=13,n=40,k=23,{types}"
    if not (sketches := sketches_of(name, CPU)).mappings["kept"]:
        pytest.skip("this CPU has no intrinsic for them")
    for sketch in range(len(sketches)):
        decisions, program, schedule = draw(sketches, sketch)
        assert program.fingerprint == Program(schedule).fingerprint
        assert_matches_numpy(name, schedule.mod, decisions)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_few_roundings_may_tip_by_one_step(dtype):
    expected = np.zeros(1 << 16, dtype)

    def error(count, step):
        actual = expected.copy()
        actual[:count] = np.int8(step).view(dtype)
        return relative_error(actual, expected)

    assert 0 == error(0, 1) < error(1, 1) < error(8, 1) < 1e-6 < 1e-5 < error(400, 1)
    assert error(1, 2) == error(1, -128) == np.inf
    assert (error(1, -1) == np.inf) == (dtype == "uint8")
