"""A GPU's pipelined products, executed on the PTX interpreter; and what the model makes of them."""

import re
from unittest import mock

import pytest
import tvm
from interpreted import absent_gpu

import loopcast
from executed import drawn, execute, first_choice, needs_compiler, texts_by_term
from loopcast.base.progress import Progress
from loopcast.engine.budget import Budget
from loopcast.engine.run import Run
from loopcast.lowering.cuda import compile_source
from loopcast.lowering.marks import marked
from loopcast.lowering.prepacking import split_packing
from loopcast.lowering.widening import widened
from loopcast.measure.evidence import uses_stack
from loopcast.measure.executor import LOCAL_CPU
from loopcast.model.network import Network
from loopcast.search.searcher import Settings
from loopcast.search.space import mapped_candidates
from mapped import A100, H100, U8S8, sketches_of
from support import module_of

HALF, BRAIN = (f"dtype={dtype},out_dtype=float32" for dtype in ("float16", "bfloat16"))
S8S8 = "dtype=int8,out_dtype=int32"
MMA, WGMMA, FMA = "warp_tiles", "warpgroup_tiles", "thread_tiles"
IN_PLACE = {"first_source": 0, "second_source": 0, "splits": 1}
SMALL_WARPS = {"row_fragments": 2, "lane_fragments": 2, "depth_fragments": 2}
DRAWS = [
    (MMA, f"gemm:m=97,n=67,k=203,{HALF}", {"splits": 3}),
    (MMA, f"gemm:m=72,n=40,k=264,layout=nt,epilogue=bias_gelu,{HALF}", {"stages": 4}),
    (MMA, f"gemm:m=56,n=72,k=200,layout=tn,{BRAIN}", {"loads_ahead": 1, "stages": 3}),
    (MMA, f"gemm:m=33,n=50,k=130,layout=tt,epilogue=bias,{HALF}", {}),
    (MMA, "gemm:m=64,n=48,k=32,dtype=float16", {}),
    (MMA, f"gemm:m=35,n=72,k=263,epilogue=bias_relu,{S8S8}", {"splits": 2}),
    (MMA, f"gemm:m=64,n=34,k=256,layout=nt,{U8S8}", {"stages": 3}),
    (MMA, f"bmm:batch=3,size=40,layout=tt,{S8S8}", {}),
    (MMA, f"conv2d:in=16,out=24,side=9,kernel=3,stride=2,{HALF}", {}),
    (MMA, f"conv2d:in=16,out=24,side=7,kernel=3,layout=nhwc,epilogue=bias_relu,{HALF}", {}),
    (MMA, f"conv2d:in=32,out=32,side=8,kernel=3,groups=2,layout=nhwc,{S8S8}", {}),
    (MMA, f"conv2d:in=16,out=16,side=8,kernel=3,{U8S8}", {}),
    (WGMMA, f"gemm:m=120,n=248,k=440,epilogue=bias_relu,{HALF}", {"lanes": 128, **IN_PLACE}),
    (WGMMA, f"gemm:m=123,n=61,k=443,layout=nt,{HALF}", {"splits": 2}),
    (WGMMA, f"gemm:m=128,n=192,k=320,layout=tn,{BRAIN}", {"warpgroups": 2, "lanes": 192}),
    (WGMMA, f"gemm:m=64,n=128,k=256,layout=tt,{HALF}", {}),
    (WGMMA, f"gemm:m=128,n=120,k=640,layout=nt,{U8S8}", {"warpgroups": 2, **IN_PLACE}),
    (WGMMA, f"conv2d:in=64,out=64,side=8,kernel=3,layout=nhwc,{HALF}", {}),
    (FMA, "gemm:m=37,n=67,k=51,epilogue=bias_gelu", {"splits": 2, "row_sums": 2, "depth": 8}),
    (FMA, "gemm:m=40,n=64,k=72,layout=nt", {"stages": 3, **IN_PLACE}),
    (FMA, "bmm:batch=2,size=36,layout=tn", {"row_sums": 4, "lane_sums": 2}),
    (FMA, "conv2d:in=6,out=20,side=9,kernel=3,stride=2,epilogue=bias_relu", {}),
    (FMA, "conv2d:in=16,out=32,side=6,kernel=3,groups=2,layout=nhwc", {}),
]


@needs_compiler
@pytest.mark.parametrize("seed", range(len(DRAWS)), ids=[f"{a} {b}" for a, b, _ in DRAWS])
def test_a_random_program_is_right_and_keeps_to_its_registers(seed):
    kind, name, values = DRAWS[seed]
    device = "h100" if kind == WGMMA else "a100"
    program, schedule = drawn(name, device, kind, seed, **values)
    assert program.hazard is None
    executed = execute(name, device, schedule)
    report = executed.check.report
    assert report["matrix_passes"] == report["matrix_requests"]
    assert (report["matrix_requests"] > 0) == (kind == MMA)


@needs_compiler
def test_each_pair_of_sums_is_cast_from_its_own_registers():
    function = widened(module_of("gemm:m=32,n=32,k=64,dtype=float16")["main"])
    schedule = drawn(function, "a100", MMA, **SMALL_WARPS, **IN_PLACE)[1]
    assert "*(half2*)(matmul" in execute(function, "a100", schedule).source


@needs_compiler
@pytest.mark.parametrize(("stages", "is_asynchronous"), [(2, False), (3, True)])
def test_a_filter_is_copied_in_vectors_only_where_tvm_joins_its_dimensions(stages, is_asynchronous):
    name = f"conv2d:in=32,out=16,side=4,kernel=3,{HALF}"
    schedule = drawn(name, "a100", MMA, stages=stages, depth_fragments=2, **IN_PLACE)[1]
    assert ("cp.async.cg" in execute(name, "a100", schedule).source) == is_asynchronous


@needs_compiler
def test_the_largest_tile_of_narrow_sums_has_no_stack():
    name = "gemm:m=128,n=128,k=48,dtype=float16"
    shape = {"row_warps": 1, "lane_warps": 1, "depth_fragments": 1, "stages": 3}
    execute(name, "a100", drawn(name, "a100", MMA, row_fragments=8, lane_fragments=2, **shape)[1])
    with pytest.raises(StopIteration):
        drawn(name, "a100", MMA, row_fragments=8, lane_fragments=4, **shape)


@needs_compiler
@pytest.mark.parametrize(("device", "layout"), [("a100", "nn"), ("t4", "nt")])
def test_float32_reads_shared_memory_in_vectors_without_conflicts(device, layout):
    name = f"gemm:m=64,n=64,k=48,layout={layout}"
    shape = {"row_sums": 8, "lane_sums": 4, "row_warps": 2, "lane_warps": 2, "depth": 8}
    executed = execute(name, device, drawn(name, device, FMA, stages=2, **shape, **IN_PLACE)[1])
    report = executed.check.report
    assert report["other_passes"] == report["other_requests"]
    assert ("cp.async" in executed.source) == (device == "a100")
    image, _ = compile_source(executed.source, "sm_80")
    assert b"ld.shared.v4.f32" in image and b"ld.shared.f32" not in image


@needs_compiler
def test_wgmma_stays_in_flight_from_one_step_to_the_next():
    name = f"gemm:m=128,n=128,k=512,{HALF}"
    schedule = drawn(name, "h100", WGMMA, warpgroups=2, lanes=128, stages=4, **IN_PLACE)[1]
    image, log = compile_source(execute(name, "h100", schedule).source, "sm_90a")
    assert "serialized" not in log  # ptxas says so if it has to wait for each one itself.
    waits = re.findall(rb"wgmma\.wait_group\.sync\.aligned (\d)", image)
    assert {*waits[:-1]} == {b"1"} and waits[-1] == b"0"
    assert b".shared .align 1024" in image


def test_wgmma_is_proposed_only_where_the_device_checks_it(tmp_path):
    name = f"gemm:m=2048,n=2048,k=2048,{HALF}"
    assert first_choice(name, "h100").mapping["intrinsic"] == "mma_f16_f32"
    chosen = first_choice(name, "h100", checked_on_device=True)
    assert chosen.mapping["intrinsic"] == "wgmma_f16_f32"
    for device in ("a100", "b200"):
        assert first_choice(name, device, checked_on_device=True).mapping["intrinsic"][0] == "m"
    drafts = mapped_candidates(module_of(name), H100, 4, 0, "h100")
    assert sum("wgmma" in str(each.sch.trace) for each in drafts) == 2

    absent, settings = absent_gpu("h100"), Settings(Network.for_target(H100))
    present = mock.Mock(wraps=absent, executor=LOCAL_CPU)
    for machine in (absent, present):
        run = Run(tmp_path, machine, settings, Budget(0, None), 0, False, Progress(True))
        assert run.settings.checked_on_device == (machine is present)


@pytest.mark.parametrize(
    ("name", "intrinsic"),
    [
        (f"conv2d:in=64,out=64,side=56,kernel=3,{HALF}", "mma_f16_f32"),
        (f"gemm:m=1024,n=1024,k=1024,{S8S8}", "mma_s8_s32"),
        ("gemm:m=2048,n=2048,k=2048", "cuda_fma_async"),
    ],
)
def test_the_model_prefers_a_pipeline(name, intrinsic):
    mapping = first_choice(name, "a100").mapping
    assert mapping["intrinsic"] == intrinsic and mapping["stages"] > 1


def test_a_large_product_takes_more_than_static_shared_memory():
    mapping = first_choice(f"gemm:m=4096,n=4096,k=4096,{HALF}", "a100").mapping
    rows, lanes, depth = mapping["block"]
    assert mapping["stages"] * (rows + lanes) * depth * 2 > 48 * 1024


@needs_compiler
def test_narrow_sums_are_widened_and_cast_on_their_way_out(tmp_path):
    name = "gemm:m=128,n=128,k=2048,dtype=float16"
    summary = loopcast.tune(name, out=tmp_path, trials=0, device="a100", quiet=True)
    assert summary["verified"] and summary["variant"] == "wide sums"
    assert summary["mapping"]["intrinsic"] == "mma_f16_f32" and summary["mapping"]["stages"] > 1
    kernels = re.findall(r"__global__ .*{", (tmp_path / "kernel.cu").read_text())
    assert len(kernels) == 1 + (summary["mapping"]["splits"] > 1)


@needs_compiler
def test_a_first_choice_that_spills_is_passed_over(tmp_path):
    name, seen = f"gemm:m=64,n=64,k=64,{HALF}", []

    def only_the_first(path):
        seen.append(path.with_suffix(".cu").read_text())
        return seen[-1] == seen[0]

    with mock.patch("loopcast.engine.task.uses_stack", only_the_first):
        summary = loopcast.tune(name, out=tmp_path, trials=0, device="a100", quiet=True)
    assert summary["verified"] and (tmp_path / "kernel.cu").read_text() in {*seen} - {seen[0]}


def test_a_stack_is_read_from_the_compilers_log(tmp_path):
    for size in (0, 8, 120):
        (tmp_path / "kernel.log").write_text(f"    {size} bytes stack frame, 0 bytes spill stores")
        assert uses_stack(tmp_path / "kernel.so") == (size > 0)


@pytest.mark.parametrize(("kind", "types"), [(MMA, HALF), (WGMMA, HALF), (FMA, "dtype=float32")])
def test_a_constant_factor_is_packed_ahead(kind, types):
    module = marked(module_of(f"conv2d:in=64,out=64,side=8,kernel=3,{types}"), False, [1])
    for seed in range(2):
        program, schedule = drawn(module, "h100", kind, seed)
        packing = split_packing(schedule.mod["main"])
        assert packing.position == 1
        assert loopcast.Program(packing.kernel).counts() == program.counts()


def test_wgmma_is_left_out_of_a_sum_too_short_for_its_pipeline():
    kinds = [
        {
            each["kind"]
            for each in sketches_of(f"gemm:m=256,n=256,k={k},{HALF}", target).descriptions
        }
        for k, target in [(128, H100), (192, H100), (192, A100)]
    ]
    assert kinds == [{MMA}, {MMA, WGMMA}, {MMA}]


def test_explanations_tell_of_stages_waves_and_the_order_of_blocks():
    def texts(**values):
        name, shape = f"gemm:m=8192,n=8192,k=4096,{HALF}", {"row_warps": 2, "lane_warps": 2}
        program, _ = drawn(name, "h100", MMA, **SMALL_WARPS, **shape, **IN_PLACE, **values)
        return texts_by_term(program, "h100")

    def wave_mebibytes(own):
        return float(re.search(r"a wave touches ([\d.]+) MiB", own["memory_loads"])[1])

    plain, pipelined = texts(stages=1, group=1), texts(stages=3, group=16)
    assert "No pipeline overlaps this copy" in plain["pipeline_waits"]
    assert "With 3 stages a copy has" in pipelined["pipeline_waits"]
    assert "the last wave is" in pipelined["waves"] and "wgmma" in pipelined["product_gaps"]
    assert wave_mebibytes(pipelined) < wave_mebibytes(plain)


def test_explanations_tell_of_a_missing_swizzle():
    name = f"gemm:m=512,n=512,k=512,{HALF}"
    program, schedule = drawn(name, "a100", MMA, lane_warps=2, **SMALL_WARPS, **IN_PLACE)
    assert "bank_conflicts" not in texts_by_term(program, "a100")
    text = re.sub(r'"permuted_layout": \w+', '"unmarked": 1', schedule.mod.script())
    plain = loopcast.Program(tvm.script.from_source(text))
    assert "neither swizzled nor padded" in texts_by_term(plain, "a100")["bank_conflicts"]
