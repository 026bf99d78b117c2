"""Each record's instruction, in what the compilers make; and tensorized tuning from end to end."""

import itertools
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tvm
from tvm.target import Target

import loopcast
from loopcast.base.progress import Progress
from loopcast.database.storage import read_database
from loopcast.measure.evidence import disassembly, shows_tile
from loopcast.tensorize.intrinsics import available, functions_of
from loopcast.tensorize.records import INTRINSICS
from loopcast.upkeep import databases as commands
from loopcast.wording import summaries
from mapped import T4, U8S8, draw, portable, run, sketches_of, x86
from support import CPU, module_of, python

ARM = Target({"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mcpu": "cortex-a76", "num-cores": 1})
S8S8 = "dtype=int8,out_dtype=int32"
S16S16, S16S8 = (f"dtype=int16,weight_dtype={w},out_dtype=int32" for w in ("int16", "int8"))
RECORDS = {
    "avx512_fma": (x86("skylake-avx512"), "dtype=float32"),
    "avx2_fma": (x86("znver3"), "dtype=float32"),
    "neon_fma": (ARM, "dtype=float32"),
    "neon_sdot": (ARM, S8S8),
    "neon_udot": (ARM, "dtype=uint8,out_dtype=int32"),
    "neon_usdot": (Target({**ARM.export(), "mattr": ["+i8mm"]}), U8S8),
    "neon_sdot_u8": (ARM, U8S8),
    "avx512_vnni": (x86("cascadelake"), U8S8),
    "avx_vnni": (x86("alderlake"), U8S8),
    "avx512_pmaddwd": (x86("skylake-avx512"), U8S8),
    "avx512_pmaddwd_s8": (x86("cascadelake"), S8S8),
    "avx2_pmaddwd": (x86("haswell"), U8S8),
    "avx2_pmaddwd_s8": (x86("haswell"), S8S8),
    "avx512_pmaddwd_s16": (x86("skylake-avx512"), S16S16),
    "avx512_pmaddwd_s16s8": (x86("cascadelake"), S16S8),
    "avx2_pmaddwd_s16": (x86("haswell"), S16S16),
    "avx2_pmaddwd_s16s8": (x86("haswell"), S16S8),
    "wmma_f16_f32": (T4, "dtype=float16,out_dtype=float32"),
    "wmma_f16_f16": (T4, "dtype=float16"),
    "wmma_s8_s32": (T4, S8S8),
}
needs_intrinsics = pytest.mark.skipif(not available(CPU), reason="this CPU has none of them")


def drawn(record, sizes="m=48,n=64,k=96"):
    target, types = RECORDS[record]
    name = f"gemm:{sizes},{types}"
    sketches = sketches_of(name, target)
    decisions, _, schedule = draw(sketches, 0)
    notes = sketches.transcript(0, decisions)["notes"]
    assert notes["intrinsic"] == record
    return name, schedule, notes


def code_of(module, target, folder):
    tvm.tirx.build(module, target).write_to_file(str(folder / "kernel.o"))
    return disassembly(folder / "kernel.o")


@pytest.mark.parametrize(
    "record",
    [name for name, each in INTRINSICS.items() if not (each.gpu or each.needs_bounded_pairs)],
)
def test_the_assembly_has_the_whole_tile_and_nothing_that_saturates(record, tmp_path):
    if "aarch64" in str(RECORDS[record][0]) and not shutil.which("aarch64-linux-gnu-objdump"):
        pytest.skip("needs binutils for aarch64")
    _, schedule, notes = drawn(record)
    assembly = code_of(schedule.mod, RECORDS[record][0], tmp_path)
    assert shows_tile(assembly, notes)
    assert "pmaddubsw" not in assembly and "vpdpbusds" not in assembly


@pytest.mark.parametrize("record", ["avx2_fma", "avx2_pmaddwd"])
def test_plain_code_is_not_taken_for_tensorized(record, tmp_path):
    name, _, notes = drawn(record)
    assert not shows_tile(code_of(module_of(name), x86("haswell"), tmp_path), notes)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize(
    "record", [name for name, each in INTRINSICS.items() if each.family == "wmma"]
)
def test_nvcc_makes_tensor_core_instructions(record, tmp_path, monkeypatch):
    monkeypatch.setenv("TVM_CUDA_COMPILE_MODE", "nvcc")
    _, schedule, notes = drawn(record, "m=61,n=96,k=70,layout=nt")
    with T4:
        source = tvm.tirx.build(schedule.mod, T4).imports[0].inspect_source("cuda")
    assert shows_tile(source, notes)
    assert "__syncthreads" in source[source.rindex("store_matrix_sync") :]
    (tmp_path / "kernel.cu").write_text(source)
    subprocess.run(["nvcc", "-arch=sm_75", "-ptx", "kernel.cu"], cwd=tmp_path, check=True)
    assert "wmma.mma.sync" in (tmp_path / "kernel.ptx").read_text()


@pytest.mark.parametrize("layout", ["nn", "nt", "tn"])
def test_wmma_loads_bytes_from_multiples_of_32(layout):
    sketches = sketches_of(f"gemm:m=64,n=64,k=128,layout={layout},{S8S8}", T4)
    for seed in range(4):
        source = tvm.tirx.build(draw(sketches, seed % 2, seed)[2].mod, T4).imports[0]
        loads = re.findall(
            r"load_matrix_sync\(.*?\], \(&\((.*)\)\), \d+\)", source.inspect_source("cuda")
        )
        assert loads
        for address, warp in itertools.product(loads, range(4)):
            index = address[address.index("[") + 1 : -1].replace("(int)threadIdx.y", str(warp))
            assert eval(index.replace("/", "//")) % 32 == 0, address


@pytest.mark.parametrize("record", [name for name, (_, types) in RECORDS.items() if types == U8S8])
def test_the_extremes_are_exact(record):
    name, schedule, _ = drawn(record, "m=3,n=16,k=65792")
    module = schedule.mod if INTRINSICS[record].runs_on(CPU) else portable(name, schedule)
    weight = np.tile(np.array([-128, 127], "int8"), (65792, 8))
    result = run(module, [np.full((3, 65792), 255, "uint8"), weight, np.zeros((3, 16), "int32")])
    assert result.tolist() == [[255 * -128 * 65792, 255 * 127 * 65792] * 8] * 3


def test_a_name_from_another_version_is_refused():
    with pytest.raises(ValueError, match="no intrinsic"):
        functions_of("loopcast.avx_vnni.float32.__import__('os').0")


OPEN = """
import sys
from tvm.s_tir import meta_schedule as ms
stock = len(ms.database.JSONDatabase(work_dir=sys.argv[1]))
assert "loopcast" not in sys.modules
import loopcast
loopcast.register_intrinsics()
print(stock, len(ms.database.JSONDatabase(work_dir=sys.argv[1] + "/intrinsics")))
"""


AGAIN = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
import loopcast
from support import module_of, tune_tir
pieces = dict(builder=loopcast.Builder(), runner=loopcast.Runner(), cost_model="random")
module = module_of("gemm:m=16,n=64,k=64,{U8S8}")
database = tune_tir(module, sys.argv[1], 1, strategy=loopcast.Search(effort=0.1), **pieces)
print(sum("tensorize" in str(each.trace) for each in database.get_all_tuning_records()))
"""


@needs_intrinsics
@pytest.mark.long
def test_stock_tuning_can_run_again_in_a_folder_with_our_intrinsics(tmp_path):
    counts = [python("-c", AGAIN, tmp_path).stdout.split()[-1] for _ in range(2)]
    assert counts == ["1", "2"]


@needs_intrinsics
@pytest.mark.long
def test_tuning_says_what_it_tensorized_and_files_those_records_apart(tmp_path):
    summary = loopcast.tune(f"gemm:m=61,n=96,k=83,{U8S8}", out=tmp_path, trials=4, quiet=True)
    assert summary["tensorized"] and summary["verified"] and summary["error"] == 0
    assert summary["search"]["pruned"]["registers"] > 0
    text = summaries.tuning(summary, tmp_path)
    assert "tensorized: yes" in text and f"latency {summary['search']['pruned']['latency']}" in text
    opened = python("-c", OPEN, tmp_path)
    stock, ours = map(int, opened.stdout.split())
    assert ours > 0 and stock + ours == 4


@needs_intrinsics
def test_pruning_leaves_stock_tvm_its_own_best_record(tmp_path):
    name = f"gemm:m=16,n=64,k=64,{U8S8}"
    for folder, tensorize in [("plain", False), ("mapped", True)]:
        loopcast.tune(name, out=tmp_path / folder, trials=2, tensorize=tensorize, quiet=True)
    commands.merge([tmp_path / "plain", tmp_path / "mapped"], tmp_path / "both", Progress(True))
    commands.prune(tmp_path / "both", tmp_path / "pruned", 1, Progress(True))
    kept = read_database(tmp_path / "pruned").records
    assert [each.needs_loopcast for each in kept] == [False, True]


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("vecadd:n=64", {}, "no sum of products"),
        ("gemm:m=8,n=32,k=8", {"tensorize": False}, "not asked for"),
    ],
)
def test_tuning_says_why_it_did_not(name, options, reason, tmp_path):
    summary = loopcast.tune(name, out=tmp_path, trials=0, quiet=True, **options)
    assert not summary["tensorized"] and not (tmp_path / "intrinsics").exists()
    assert "tensorized: no, because" in summaries.tuning(summary, tmp_path)
    assert reason in json.loads((tmp_path / "summary.json").read_text())["untensorized_reason"]


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_model_chooses_tensor_cores_for_a_large_product(tmp_path):
    name = "gemm:m=1000,n=1024,k=512,dtype=float16,out_dtype=float32"
    summary = loopcast.tune(name, out=tmp_path, trials=0, device="a100", quiet=True)
    assert summary["tensorized"] and summary["search"]["pruned"]["shared_memory"] > 0
    assert summary["search"]["pruned"]["warps"] > 0 and summary["search"]["corrected"] == 0
