"""Runs that end early: by Ctrl-C, by a kill, or on a full disk."""

import contextlib
import errno
import itertools
import json
import random
import shutil
import signal
import time
from types import SimpleNamespace

import kills
import pytest

import loopcast
from loopcast.base import files
from loopcast.base.progress import Progress
from loopcast.collecting.collect import collect
from loopcast.collecting.sweep import Sweep
from loopcast.engine import variant
from loopcast.formats.measurements import read_file, write_measurements
from loopcast.measure import builder
from loopcast.training import checkpoint
from loopcast.training.recipe import Recipe
from loopcast.training.train import train
from support import ROOT, calling


class LongTune(kills.Tune):
    wanted_rows = 500


def after_a_trial(job):
    process = job.start()
    while "Trial" not in job.log:
        assert process.poll() is None, job.log
        time.sleep(0.02)
    return process


def tune(out, trials, workload=kills.GEMM):
    return loopcast.tune(workload, out=out, trials=trials, threads=1, quiet=True)


def rows_in(folder):
    return [*read_file(folder / "measurements.parquet")]


def test_ctrl_c_leaves_a_verified_result_and_a_second_writer_is_refused(tmp_path):
    job = LongTune(tmp_path)
    process = after_a_trial(job)
    with pytest.raises(loopcast.InputError, match="Another run of loopcast is writing"):
        tune(job.out, 1)
    with pytest.raises(loopcast.InputError, match="Another run of loopcast is writing"):
        collect(Sweep(), [kills.GEMM], job.out, Progress(quiet=True))
    while not json.loads((job.out / "summary.json").read_text())["trials"]:
        time.sleep(0.02)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 0 and not job.leftovers()
    assert "best of an unfinished run" in job.log and "Traceback" not in job.log
    summary = json.loads((job.out / "summary.json").read_text())
    assert (summary["status"], summary["verified"], summary["finished"]) == ("tuned", True, False)
    job.check(is_finished=False)


def test_termination_while_a_kernel_hangs_leaves_no_process(tmp_path):
    (tmp_path / "hangs.py").write_text(
        "from tvm.script import ir as I, tirx as T\n" + calling("sleep", 100).script()
    )
    job = kills.Job(tmp_path)
    job.arguments = lambda: ["tune", tmp_path / "hangs.py", "--out", job.out]
    process = job.start()
    while not (job.out / "summary.json").exists():
        assert process.poll() is None, job.log
        time.sleep(0.02)
    time.sleep(0.3)
    process.terminate()
    assert process.wait() == 143 and not job.leftovers()
    assert "kept the original, unmeasured" in job.log


@pytest.mark.parametrize("kind", [kills.Tune, kills.Collect])
@pytest.mark.long
def test_a_killed_run_resumes_with_nothing_lost_repeated_or_left(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(kills.Tune, "wanted_rows", 8)
    events = [*kills.ordeal(kind, tmp_path, 1, random.Random(kind.__name__))]
    assert events[-1] == "finished" and len(events) >= 2


@pytest.mark.long
def test_the_next_run_tidies_up_after_one_that_was_killed_with_all_its_helpers(tmp_path):
    job = LongTune(tmp_path)
    kills.kill(after_a_trial(job), "all")
    files.partial_of(job.out / "never written again").touch()
    assert job.leftovers()
    job.check(is_finished=False)
    job.wanted_rows = len(job.rows)
    assert job.start().wait() == 0 and "Resuming" in job.log
    job.check(is_finished=True)
    assert not job.leftovers()


def test_training_goes_on_from_its_checkpoint_to_the_same_weights(tmp_path, monkeypatch):
    rows = itertools.islice(read_file(ROOT / "data" / "cpu-train.parquet"), 100)
    write_measurements(tmp_path / "rows.parquet", rows)
    monkeypatch.setattr(checkpoint, "_INTERVAL_SECONDS", 0)

    def steps_taken(name, stop_at=None, seed=0):
        steps = []

        def stage(title, done, _):
            if title == "Training" and steps.append(done) is None and done == stop_at:
                raise KeyboardInterrupt

        options = {"out": str(tmp_path / name), "steps": 150, "validation": 0, "seed": seed}
        with contextlib.suppress(KeyboardInterrupt):
            progress = SimpleNamespace(stage=stage, line=print)
            train(Recipe([str(tmp_path / "rows.parquet")], **options), progress)
        return steps

    assert steps_taken("whole") == [50, 100, 150] and steps_taken("cut", 100) == [50, 100]
    assert steps_taken("cut") == [150]
    assert (tmp_path / "cut").read_bytes() == (tmp_path / "whole").read_bytes()
    assert {path.name for path in tmp_path.iterdir()} == {"rows.parquet", "cut", "whole"}
    assert steps_taken("cut", 50) == [50] and steps_taken("cut", seed=1) == [50, 100, 150]


def test_a_resumed_search_knows_the_earlier_times_and_repeats_none(tmp_path, monkeypatch):
    tune(tmp_path, 4)
    first, networks, make = rows_in(tmp_path), [], variant.make_searcher
    monkeypatch.setattr(
        variant, "make_searcher", lambda *a: networks.append(a[-1].network) or make(*a)
    )
    summary = tune(tmp_path, 6)
    assert (summary["trials"], summary["earlier_trials"], rows_in(tmp_path)[:4]) == (6, 4, first)
    assert len({loopcast.Program(row.nest).fingerprint for row in rows_in(tmp_path)}) == 6
    networks[0].save(tmp_path / "adapted")
    shipped = ROOT / "python" / "loopcast" / "weights" / "cpu.safetensors"
    assert (tmp_path / "adapted").read_bytes() != shipped.read_bytes()
    assert tune(tmp_path, 0)["status"] == "tuned"
    for _ in range(2):  # Stock TVM measures a space of one program anew each time.
        assert tune(tmp_path / "one", 4, ROOT / "tests" / "cases" / "zero_dim.py")["trials"] == 1


@pytest.mark.parametrize("writes", [1, 4, 7, 8, 10, 11])
def test_a_disk_that_fills_up_at_any_write_loses_nothing(tmp_path, monkeypatch, writes):
    job, allowed = kills.Tune(tmp_path), iter(range(writes))
    job.wanted_rows, job.reported = 3, lambda _: 0
    (tmp_path / "log").touch()

    def fsync(_):
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*out/"):
        patch.setattr(files.os, "fsync", fsync)
        tune(job.out, 3)
    job.check(is_finished=False)
    assert not job.leftovers()
    tune(job.out, 3)
    job.check(is_finished=True)


def test_a_build_that_fails_on_a_full_disk_is_not_held_against_its_kernel(tmp_path, monkeypatch):
    tune(tmp_path, 1)
    monkeypatch.setattr(builder, "new_artifact", lambda _: tmp_path / "missing" / "kernel.so")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    with pytest.raises(OSError, match="No space"):
        tune(tmp_path, 4)
    assert [row.failure for row in rows_in(tmp_path)] == [None]


def test_a_file_has_one_writer_at_a_time(tmp_path):
    with files.replacing(tmp_path / "rows") as partial:
        partial.write_text("first")
        with pytest.raises(loopcast.InputError, match="Another run"):
            files.write_text(tmp_path / "rows", "second")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["first"]
