import json

import pytest
import tvm
from flawed import GPU_FLAWS
from tvm import te
from tvm.s_tir import Schedule

import loopcast
from loopcast.explaining.advice import Advice
from loopcast.explaining.edits.blocks import describe_blocks
from loopcast.explaining.edits.cpu import cpu_edits
from loopcast.explaining.edits.gpu import gpu_edits
from loopcast.explaining.edits.steps import Edit
from loopcast.explaining.subjects import Subject
from loopcast.measure.timing import FINAL
from loopcast.wording import explanations as words
from loopcast.workloads.workload import run_script
from pages import Page
from support import ZEN3, module_of, needs_no_gpu

GEMM = "gemm:m=32,n=64,k=48"


@pytest.fixture(autouse=True)
def short_races(monkeypatch):
    brief = FINAL._replace(rounds=9, contender_seconds=0.01, patience_seconds=0)
    monkeypatch.setattr("loopcast.explaining.contest.FINAL", brief)


def fingerprint(source):
    return loopcast.Program(source).fingerprint


def test_the_finished_script_is_what_was_verified_and_measured(tmp_path):
    path, page = tmp_path / "fast.py", tmp_path / "page.html"
    result = loopcast.explain(GEMM, threads=1, apply=2, script=path, html=page)
    applied = json.loads(json.dumps(result))["applied"]
    assert applied["verified"] and applied["measured_speedup"] > 1.2 and result["advice"] is None
    assert all(each["verified"] and each["measured_speedup"] >= 1.03 for each in applied["edits"])
    sch = Schedule(module_of(GEMM))
    for each in applied["edits"]:
        loopcast.apply_edit(sch, each)
    assert fingerprint(run_script(path)["sch"]) == fingerprint(sch) != fingerprint(module_of(GEMM))
    for text in (path.read_text(), words.explanation(result), Page(page).text):
        assert "Verified on the device" in text


def test_edits_build_on_each_other_and_names_stay_text(tmp_path):
    name = "y')\nraise SystemExit # \x1b\r"
    x = te.placeholder((256, 256), name=name + "x")
    sums = te.compute((256, 256), lambda i, j: x[j, i] * x[j, i] + 1, name)
    far = {"device": ZEN3, "threads": 4, "script": tmp_path / "far.py"}
    applied = loopcast.explain(te.create_prim_func([x, sums]), apply=2, **far)["applied"]
    first, second = applied["edits"]
    assert second["predicted_seconds"] == applied["predicted_seconds"] < first["predicted_seconds"]
    assert not applied["verified"] and "unverified" in far["script"].read_text()
    assert run_script(far["script"])["sch"].get_sblock(name) is not None


@needs_no_gpu
def test_for_an_absent_gpu_it_is_checked_on_the_interpreter(tmp_path):
    result = loopcast.explain("vecadd:n=4096", device="a100", apply=1, measure=True)
    applied = result["applied"]
    assert result["failure"] is None and [each["kind"] for each in applied["edits"]] == ["bind"]
    assert applied["verified_on"] == "interpreter" and applied["measured_seconds"] is None


def test_a_wrong_edit_is_rejected_and_a_wrong_script_is_not_written(tmp_path, monkeypatch):
    def spoiled(text):
        return text.replace("] + ", "] - ")

    module = module_of("vecadd:n=64")
    wrong = tvm.script.from_source(spoiled(module.script()))
    found = [Advice(Edit("split", "add", "Spoil it", []), wrong, 1e-9)]
    monkeypatch.setattr("loopcast.explaining.applying.find_advice", lambda *_: found)
    applied = loopcast.explain(module, threads=1, apply=2)["applied"]
    assert applied["edits"] == [] and "wrong" in applied["rejected"][0]["failure"]
    found.clear()
    script = Subject.script
    monkeypatch.setattr(Subject, "script", lambda self: spoiled(script(self)))
    with pytest.raises(loopcast.VerificationError, match="The finished script fails"):
        loopcast.explain(module, threads=1, apply=1, script=tmp_path / "wrong.py")
    assert not (tmp_path / "wrong.py").exists()


def test_the_lines_that_are_shown_do_what_the_steps_do():
    modules = [module_of(GEMM), *(flaw.flawed(128).mod for flaw in GPU_FLAWS)]
    held = set()
    for module in modules:
        for block in describe_blocks(module).values():
            for edit in cpu_edits(block, 32, 2) if module is modules[0] else gpu_edits(block):
                if (form := (*(each["primitive"] for each in edit.steps),)) in held:
                    continue
                applied, pasted = (
                    Schedule(module, debug_mask=0, error_render_level="none") for _ in range(2)
                )
                try:
                    loopcast.apply_edit(applied, json.loads(json.dumps(edit.describe())))
                except loopcast.InputError:
                    continue
                exec("\n".join(edit.lines), {"sch": pasted})
                assert fingerprint(applied) == fingerprint(pasted), edit.lines
                held.add(form)
    used = {primitive for form in held for primitive in form}
    assert {"transform_layout", "rfactor", "storage_align", "compute_at", "bind"} <= used


@pytest.mark.parametrize(
    "change", [{"primitive": "__init__"}, {"arguments": [{"variable": "no"}]}, {"arguments": ["k"]}]
)
def test_an_edit_that_does_not_fit_changes_nothing(change):
    sch = Schedule(module := module_of(GEMM))
    edit = next(e for e in cpu_edits(describe_blocks(module)["matmul"], 32, 1) if e.kind == "split")
    with pytest.raises(loopcast.InputError):
        loopcast.apply_edit(sch, {"steps": [*edit.steps[:-1], edit.steps[-1] | change]})
    assert fingerprint(sch) == fingerprint(module)
