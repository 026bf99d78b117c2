import json

import numpy as np
import pytest
import tvm
from flawed import GPU_FLAWS, cpu_flaws, tiled
from tvm import te
from tvm.s_tir import Schedule

import loopcast
from loopcast.explaining.advice import legal_edits
from loopcast.explaining.explainer import Explainer
from loopcast.measure.machine import find_machine
from loopcast.targets.devices import describe_device
from loopcast.wording import explanations as words
from loopcast.workloads.workload import run_script
from pages import Page
from support import CASES, CPU, ROOT, ZEN3, as_candidate, cli, context_for, module_of, python

GEMM = "gemm:m=64,n=128,k=96"
AVX512 = describe_device(ZEN3) | {"name": "wide", "vector_bytes": 64, "vector_registers": 32}


@pytest.mark.parametrize("device", [None, ZEN3, "a100"])
def test_causes_add_up_for_every_awkward_kernel(device):
    for path in sorted(CASES.glob("*.py")):
        result = loopcast.explain(path, device=device, advice=0)
        assert sum(each["seconds"] for each in result["causes"]) == pytest.approx(
            result["predicted_seconds"]
        )
        assert all(
            each["text"] and each["group"] in ("compute", "memory", "overhead")
            for each in result["causes"]
        )
        assert "Roofline" in words.explanation(result)


def test_the_command_gives_the_cost_models_prediction_and_names_a_stride():
    run = cli("explain", "gemm", "--threads", 1, "--json")
    result = json.loads(run.stdout)
    module = module_of("gemm")
    (score,) = loopcast.CostModel().predict(context_for(module), [as_candidate(module)])
    assert result["predicted_seconds"] == pytest.approx(1e-3 / score)
    assert "weight is read with a 4 KiB stride: 1 useful float32" in run.stdout
    assert set(result["causes"][0]) == {"block", "term", "group", "seconds", "text"}
    gains = [each["predicted_speedup"] for each in result["advice"]]
    assert len(gains) == 3 and gains == sorted(gains, reverse=True) and gains[0] > 2


@pytest.mark.parametrize("flaw", cpu_flaws(16) + GPU_FLAWS, ids=lambda flaw: flaw.name)
def test_a_planted_flaw_is_a_large_cause_that_goes_when_it_is_mended(flaw):
    where = {"device": AVX512, "threads": flaw.threads} if flaw.threads else {"device": "a100"}
    results = [
        loopcast.explain(make(192 if flaw.threads else 768), advice=0, **where)
        for make in (flaw.flawed, flaw.mended)
    ]
    flawed, mended = (
        sum(
            c["seconds"]
            for c in each["causes"]
            if c["term"] in flaw.terms and flaw.word in c["text"]
        )
        for each in results
    )
    assert flawed > 0.25 * results[0]["predicted_seconds"] and flawed > 2 * mended


@pytest.mark.parametrize("workload", ["gemm:m=8,n=32,k=12", "softmax:rows=6,width=32"])
def test_edits_keep_the_result(workload):
    module = module_of(workload)
    explainer = Explainer(find_machine(None, None, [1], None, None))
    by_kind = {each.edit.kind: each.module for each in legal_edits(module, explainer)}
    assert len(by_kind) >= 4
    outputs = []
    for each in (module, *by_kind.values()):
        shapes = [[*map(int, parameter.ty.shape)] for parameter in module["main"].params]
        tensors = [tvm.runtime.tensor(np.random.default_rng(0).random(s, "f")) for s in shapes]
        tvm.tirx.build(each, CPU)["main"](*tensors)
        outputs.append(tensors[-1].numpy())
        np.testing.assert_allclose(outputs[-1], outputs[0], rtol=1e-5)


def test_the_start_of_a_sum_is_a_branch_only_while_its_loop_is_not_unrolled():
    def branches(length):
        result = loopcast.explain(f"gemm:m=64,n=64,k={length}", device=ZEN3, threads=1, advice=0)
        return [each for each in result["causes"] if each["term"] == "branches"]

    assert branches(1000) and not branches(5)


def test_advice_can_be_pasted_and_is_measured():
    result = loopcast.explain(GEMM, threads=1, advice=2, measure=True)
    assert result["advice"][0]["measured_speedup"] > 1.2
    for advice in result["advice"]:
        sch = Schedule(module_of(GEMM))
        exec("\n".join(advice["lines"]), {"sch": sch})
        again = loopcast.explain(sch, threads=1, advice=0)
        assert advice["verified"] and again["predicted_seconds"] == advice["predicted_seconds"]


@pytest.mark.parametrize("device", [ZEN3, AVX512], ids=["avx2", "avx512"])
def test_advice_does_not_count_on_quicker_calls_of_libm(device):
    a = te.placeholder((300, 700), name="A")
    tanh = te.create_prim_func([a, te.compute(a.shape, lambda i, j: te.tanh(a[i, j]), name="B")])
    assert loopcast.explain(tanh, device=device, threads=1)["advice"] == []
    (first,) = loopcast.explain(tanh, device=device, threads=2, advice=1)["advice"]
    assert first["text"] == "Run i in parallel"


def test_a_folder_is_explained_as_it_was_tuned_with_its_report(tmp_path):
    page = tmp_path / "my report.html"
    summary = loopcast.tune(GEMM, out=tmp_path, trials=3, threads=1, html=page, quiet=True)
    result = loopcast.explain(tmp_path, advice=0)
    assert len(result["history"]) == 3 and result["threads"] == 1
    assert result["predicted_seconds"] in [each["predicted_seconds"] for each in result["history"]]
    for title in (
        "Tuning",
        "Predicted against measured",
        "Causes",
        "Roofline",
        "Loops",
        "Program graph",
    ):
        assert title in Page(page).text
    (entry,) = loopcast.compare(tmp_path)["schedules"]
    assert entry["verified"] and summary["speedup"] / 3 < entry["measured_speedup"]


def test_names_from_the_program_stay_text(tmp_path):
    name = "</title><script src='x'>&\x1b[2J\n'\""
    x = te.placeholder((64, 64), name=name)
    function = te.create_prim_func([x, te.compute((64, 64), lambda i, j: x[j, i], name + "!")])
    result = loopcast.explain(function, html=tmp_path / "explain.html")
    loopcast.compare({name: function}, device=ZEN3, html=tmp_path / "compare.html")
    for page in map(Page, tmp_path.iterdir()):
        assert "script" not in page.tags and not {"src", "href"} & page.attributes
        assert "</title><script src='x'>&" in page.text
    assert result["advice"] and "\x1b" not in words.explanation(result)


def test_compare_checks_times_and_tells_apart():
    wrong = tvm.script.from_source(
        tiled(192).mod.script().replace("= T.float32(0.0)", "= T.float32(1.0)")
    )
    schedules = {"sound": tiled(192), "narrow": tiled(192, rows=1, columns=2), "wrong": wrong}
    result = loopcast.compare(schedules, threads=1)
    sound, narrow, wrong = result["schedules"]
    assert result["measured"] and result["fastest"] == "sound"
    assert sound["measured_speedup"] > max(narrow["measured_speedup"], 3)
    assert "wrong" in wrong["failure"] and wrong["measured_seconds"] is None
    gap = narrow["predicted_seconds"] - sound["predicted_seconds"]
    assert sum(each["seconds"] for each in narrow["from_fastest"]) == pytest.approx(gap)
    assert "FAILED" in words.comparison(result)


def test_without_the_device_it_compares_predictions_and_says_so(tmp_path):
    head = "from tvm.script import ir as I, tirx as T\n"
    (tmp_path / "a.py").write_text(head + tiled(192).mod.script())
    (tmp_path / "b.py").write_text(
        head
        + "from tvm.s_tir import Schedule\n"
        + module_of("gemm:m=192,n=192,k=192").script()
        + "\nsch = Schedule(Module)\nsch.parallel(sch.get_loops(sch.get_sblock('matmul'))[0])"
    )
    (tmp_path / "far.yaml").write_text(ZEN3.read_text().replace("name:", "name: far"))
    run = cli("compare", "a.py", "b.py", "--device", "far.yaml", "--threads", 4, cwd=tmp_path)
    assert run.returncode == 0 and "predictions only" in run.stdout and "idle_cores" in run.stdout


SMALL = "gemm:m=16,n=32,k=16"
LOOPS = "block = sch.get_sblock('matmul')\nloops = sch.get_loops(block)\n"


def script_of(path, edits="", module="Module"):
    loopcast.explain(SMALL, advice=0, script=path)
    path.write_text(path.read_text().replace("Module", module) + edits)
    return path


def test_a_script_keeps_the_names_of_its_blocks(tmp_path):
    x, name = te.placeholder((64,)), "größe\\xC3"
    kernel = te.create_prim_func([x, te.compute((64,), lambda i: x[i] + 1, name)])
    loopcast.explain(tvm.IRModule({"main": kernel}), advice=0, script=(path := tmp_path / "k.py"))
    assert run_script(path)["sch"].get_sblock(name) is not None


@pytest.mark.parametrize("ending", ["", "mod = sch.mod"])
def test_a_wrong_script_is_never_its_own_baseline(ending, tmp_path):
    spoil = "sch.unsafe_set_dtype(sch.cache_read(block, 0, 'global'), 0, 'int8')\n"
    path = script_of(tmp_path / "wrong.py", LOOPS + spoil + ending, "Kernel")
    assert "wrong" in loopcast.compare(path, threads=1)["schedules"][0]["failure"]
    assert "wrong" in loopcast.explain(path, advice=0, measure=True, threads=1)["failure"]


def test_the_status_is_1_if_a_schedule_fails_its_check(tmp_path):
    spoil = "sch.unsafe_set_dtype(sch.cache_read(block, 0, 'global'), 0, 'int8')\n"
    run = cli("compare", script_of(tmp_path / "wrong.py", LOOPS + spoil), "--threads", 1, "--json")
    assert run.returncode == 1 and "wrong.py fails, as its result is wrong" in run.stderr
    assert json.loads(run.stdout)["schedules"][0]["failure"]


def test_scripts_as_people_write_them(tmp_path):
    script_of(tmp_path / "kernel.py")
    (tmp_path / "first.py").write_text(
        "import argparse\nargparse.ArgumentParser().parse_args()\nfrom kernel import Module, sch\n"
    )
    (tmp_path / "guarded.py").write_text(
        "from kernel import Module, Schedule\nif __name__ == '__main__': sch = Schedule(Module)"
    )
    result = loopcast.compare(tmp_path / "first.py", tmp_path / "guarded.py", device=ZEN3)
    assert "no Schedule at its top level" in result["schedules"][1]["name"]
    assert words.contrasts(result) == []
    with pytest.raises(loopcast.InputError, match="may hold your edits"):
        script_of(tmp_path / "first.py")


def test_the_device_follows_the_schedule_and_the_description(tmp_path):
    binds = "sch.bind(loops[0], 'blockIdx.x')\nsch.bind(loops[1], 'threadIdx.x')"
    path = script_of(tmp_path / "gpu.py", LOOPS + binds)
    assert loopcast.explain(path, advice=0)["target"]["kind"] == "cuda"
    with pytest.raises(loopcast.InputError, match="Name a GPU"):
        loopcast.explain(path, device=ZEN3)
    here = loopcast.explain(SMALL, advice=0)
    slow = describe_device(ZEN3) | {"name": here["device"], "clock_hz": 1e8}
    there = loopcast.explain(SMALL, advice=0, device=slow)
    assert there["predicted_seconds"] > 5 * here["predicted_seconds"]


def test_a_folder_is_its_last_runs_choice_and_not_its_fastest_record(tmp_path):
    options = {"out": tmp_path, "trials": 2, "threads": 1, "quiet": True}
    loopcast.tune("softmax:rows=16,width=64", **options, libm=True)
    last = loopcast.tune("softmax:rows=16,width=64", **options)
    before = loopcast.explain(tmp_path, advice=0)
    assert last["status"] == "tuned" and len(before["history"]) == 2
    path = tmp_path / "database_tuning_record.json"
    first = json.loads(path.read_text().splitlines()[0])
    first[1][:2] = [[], []], [1e-12]
    path.write_text(path.read_text() + json.dumps(first))
    assert loopcast.explain(tmp_path, advice=0)["nest"] == before["nest"]
    path.write_text(json.dumps(first))
    with pytest.raises(loopcast.InputError, match="has lost the chosen schedule"):
        loopcast.explain(tmp_path)


def test_what_cannot_be_compared_or_explained_is_refused(tmp_path):
    with pytest.raises(loopcast.InputError, match="Only schedules of one function"):
        loopcast.compare(GEMM, "gemm:m=8,n=8,k=8")
    with pytest.raises(loopcast.InputError, match="nor a folder that `loopcast tune` wrote"):
        loopcast.explain(tmp_path)
    with pytest.raises(loopcast.InputError, match="is a folder"):
        loopcast.explain(GEMM, html=tmp_path)


@pytest.mark.long
def test_the_example_of_manual_scheduling():
    example = ROOT / "examples" / "manual_matmul.py"
    run = python(example, "--size", 128, "--bench", 2)
    assert run.returncode == 0 and "All match NumPy" in run.stdout, run.stderr
    assert "T.vectorized(32)" in run.stdout and "after edit 1" in run.stdout
    run = python(example, "--target", "nvidia/nvidia-a100", "--size", 256)
    assert run.returncode == 0 and "Only 16 threads a block" in run.stdout, run.stderr
    run = python(example, "--size", 100)
    assert run.returncode == 2 and "Try --size 96" in run.stderr
