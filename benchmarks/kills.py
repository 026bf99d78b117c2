"""Kills `tune`, `collect` and `train` at random moments, and checks what each kill leaves."""

import collections
import contextlib
import itertools
import json
import os
import random
import re
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
import tvm
from common import ROOT, publish, table
from tvm.s_tir import meta_schedule as ms

import loopcast
from loopcast.formats.measurements import read_file, stream_measurements, write_measurements

KILLS = 200
GEMM = "gemm:m=48,n=64,k=40"
# Which processes die with the command's own: none, its process group, or all that it started.
REACHES = ("alone", "group", "all")
# What a kill waits for, and how often. Most wait until there is work to lose.
MOMENTS = {"its start": 1, "its first output": 1, "newly saved work": 3}


def is_newer(path: Path, started: float) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return path.stat().st_mtime > started
    return False


class Job:
    """One command, which is run again and again until it ends by itself."""

    wanted_rows = 0

    def __init__(self, work: Path) -> None:
        self.work, self.out, self.scratch = work, work / "out", work / "scratch"
        self.scratch.mkdir(exist_ok=True)
        for folder in (self.out, work / "cache"):
            shutil.rmtree(folder, ignore_errors=True)
        self.rows: dict[int, float | None] = {}
        self.orphans: set[object] = set()  # What a janitor that was killed too would have removed.

    def arguments(self) -> list[object]:
        raise NotImplementedError

    def reported(self, log: str) -> int:
        """Measurements that this run told the user of."""
        return 0

    def has_reached(self, moment: str, started: float) -> bool:
        if moment == "newly saved work":
            return self.has_saved(started)
        return moment == "its start" or is_newer(self.out, started)

    def has_saved(self, started: float) -> bool:
        return self.reported(self.log) > 0

    def check_files(self, is_finished: bool) -> None:
        pass

    def start(self) -> psutil.Popen:
        command = [sys.executable, "-m", "loopcast", *map(str, self.arguments())]
        with (self.work / "log").open("w") as log:
            environment = {**os.environ, "TMPDIR": str(self.scratch)}
            environment["XDG_CACHE_HOME"] = str(self.work / "cache")
            return psutil.Popen(
                command, stdout=log, stderr=log, env=environment, start_new_session=True
            )

    @property
    def log(self) -> str:
        return (self.work / "log").read_text()

    def check(self, is_finished: bool) -> None:
        stored = [*stream_measurements([self.out])] if self.out.exists() else []
        rows = {loopcast.Program(row.nest).fingerprint: row.seconds for row in stored}
        assert len(rows) == len(stored), "a measurement was repeated"
        assert self.rows.items() <= rows.items(), "a stored measurement was lost"
        assert len(rows) >= len(self.rows) + self.reported(self.log), "a reported one was lost"
        assert not is_finished or len(rows) == self.wanted_rows
        self.rows = rows
        self.check_files(is_finished)

    def leftovers(self) -> set[object]:
        found: set[object] = {*self.scratch.iterdir(), *self.out.rglob("*partial")}
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("TMPDIR", "").startswith(str(self.scratch)):
                    found.add(process)
        return found

    def require_tidy(self, is_finished: bool) -> None:
        """A run that is killed early has not yet removed what earlier kills left."""
        self.orphans = set() if is_finished else self.orphans & self.leftovers()
        deadline = time.monotonic() + 5
        while left := self.leftovers() - self.orphans:
            assert time.monotonic() < deadline, f"left behind: {left}"
            time.sleep(0.05)


class Tune(Job):
    wanted_rows = 24

    def arguments(self) -> list[object]:
        return ["tune", GEMM, "--trials", self.wanted_rows, "--threads", 1, "--out", self.out]

    def reported(self, log: str) -> int:
        return len(re.findall(r"^Trial +\d+:", log, re.MULTILINE))

    def check_files(self, is_finished: bool) -> None:
        if not (self.out / "summary.json").exists():
            assert not is_finished and not self.rows
            return
        summary = json.loads((self.out / "summary.json").read_text())
        with tempfile.TemporaryDirectory() as folder:  # A process loads each path only once.
            kernel = tvm.runtime.load_module(shutil.copy(self.out / "module.so", folder))["main"]
        a, b = np.random.rand(48, 40).astype("f"), np.random.rand(40, 64).astype("f")
        result = tvm.runtime.empty((48, 64))
        kernel(tvm.runtime.tensor(a), tvm.runtime.tensor(b), result)
        np.testing.assert_allclose(result.numpy(), a @ b, rtol=1e-4)
        records = len(ms.database.JSONDatabase(work_dir=str(self.out)))
        assert not is_finished or summary["trials"] == records == self.wanted_rows


class Collect(Job):
    wanted_rows = 18

    def arguments(self) -> list[object]:
        return ["collect", "gemm:m=8/12/16/20/24/28,n=16,k=12", "--random", 3, "--out", self.out]

    def reported(self, log: str) -> int:
        return sum(map(int, re.findall(r": (\d+) random measurements", log)))


class Train(Job):
    """Its weights must be those of a run that was never killed."""

    def __init__(self, work: Path) -> None:
        super().__init__(work)
        self.weights, self.expected = self.out / "weights.safetensors", work / "expected"
        data = work / "rows.parquet"
        (work / "recipe.yaml").write_text(
            json.dumps({"data": str(data), "steps": 1000, "validation": 0})
        )
        if not self.expected.exists():
            shipped = read_file(ROOT / "data" / "cpu-train.parquet")
            write_measurements(data, itertools.islice(shipped, 300))
            assert self.start().wait() == 0, self.log
            self.weights.rename(self.expected)

    def arguments(self) -> list[object]:
        return ["train", "--config", self.work / "recipe.yaml", "--out", self.weights]

    def has_saved(self, started: float) -> bool:
        return is_newer(Path(f"{self.weights}.checkpoint"), started)

    def check_files(self, is_finished: bool) -> None:
        if is_finished or self.weights.exists():
            assert self.weights.read_bytes() == self.expected.read_bytes()
        assert not is_finished or [*self.out.iterdir()] == [self.weights]


def kill(process: psutil.Popen, reach: str) -> None:
    with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
        if reach == "group":
            os.killpg(process.pid, signal.SIGKILL)
        process.suspend()  # It must not see its children die first.
        for each in [*(process.children(recursive=True) if reach == "all" else ()), process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()


def ordeal(kind: type[Job], work: Path, kills: int, draw: random.Random) -> Iterator[str]:
    """Kills and restarts jobs, and yields each event's name. The last job is left to finish."""
    job = kind(work)
    while True:
        started, process, reach = time.time(), job.start(), draw.choice(REACHES)
        (moment,) = draw.choices([*MOMENTS], [*MOMENTS.values()])
        while process.poll() is None and not job.has_reached(moment, started):
            time.sleep(0.01)
        with contextlib.suppress(psutil.TimeoutExpired):
            process.wait(draw.uniform(0, 3) if kills else None)
        kill(process, reach)
        is_finished = process.returncode != -signal.SIGKILL
        assert not is_finished or process.returncode == 0, job.log
        job.check(is_finished)
        if reach == "all":
            job.orphans = job.leftovers()
        job.require_tidy(is_finished)
        if is_finished and not kills:
            yield "finished"
            return
        yield "finished" if is_finished else moment
        job, kills = (kind(work), kills) if is_finished else (job, kills - 1)


def main() -> None:
    rows, draw = [], random.Random(0)
    for kind, share in ((Tune, 0.4), (Collect, 0.3), (Train, 0.3)):
        with tempfile.TemporaryDirectory() as work:
            events = collections.Counter(ordeal(kind, Path(work), round(share * KILLS), draw))
        counts = [events[each] for each in (*MOMENTS, "finished")]
        rows.append([f"`{kind.__name__.lower()}`", *counts])
        print(rows[-1], flush=True)
    publish(
        "kills",
        "Random kills",
        "Every check held after every kill; the script stops at the first that does not.",
        table(
            ["Command", *(f"Kills after {each}" for each in MOMENTS), "Runs brought to an end"],
            rows,
        ),
    )


if __name__ == "__main__":
    main()
