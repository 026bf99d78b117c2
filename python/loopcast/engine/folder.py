"""The output folder. Its summary is never stale, and its library never gets worse."""

import contextlib
import hashlib
import json
import math
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from time import monotonic
from typing import Any

from loopcast.base.errors import InputError
from loopcast.base.files import copy_file, write_text, writing_to
from loopcast.base.interruption import publishing
from loopcast.database.contents import Database
from loopcast.database.storage import take_over, write_database
from loopcast.engine.run import Run
from loopcast.engine.task import FASTEST
from loopcast.formats import summary as summaries
from loopcast.formats.measurements import comparable_target, write_measurements

Summary = dict[str, Any]

LIBRARY, SOURCE = "module.so", "kernel.cu"
# The summary is moved away first, and written last.
RESULT_FILES = (summaries.NAME, LIBRARY, SOURCE)
# Names the files that are being replaced, so that a run which is killed then still owns them.
_JOURNAL = ".loopcast-publishing"
# Holds another input's result, until this input has one.
_SUPERSEDED = ".loopcast-superseded"


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _owned_files(folder: Path, summary: Summary | None) -> set[str]:
    owned = set((folder / _JOURNAL).read_text().split()) if (folder / _JOURNAL).exists() else set()
    if summary:
        owned |= {summaries.NAME, LIBRARY}
        has_source = not summary["threads"] and "tasks" not in summary
        # People edit a kernel's source. A summary of the first release has no digest of it.
        digest = (folder / SOURCE).is_file() and _digest(folder / SOURCE)
        owned |= (
            {SOURCE} if has_source and summary.get("source_digest", digest) == digest else set()
        )
    return owned


def _earlier_summary(folder: Path) -> Summary | None:
    """Refuses a folder in which a file with one of our names is someone else's."""
    summary = summaries.read_summary(folder) if (folder / summaries.NAME).exists() else None
    present = {name for name in RESULT_FILES if os.path.lexists(folder / name)}
    if foreign := sorted(present - _owned_files(folder, summary)):
        raise InputError(
            f"{folder / foreign[0]} is not as loopcast wrote it, and tuning would replace it. "
            "Move it away, or name another folder."
        )
    return summary


def _rank(summary: Summary) -> tuple[int, int]:
    """First by how few of a model's tasks have failed to get a schedule.

    Then a measured result is above a predicted one, and that above an original which beat nothing.
    """
    parts = summary.get("tasks") or [summary]
    failures = sum(each["status"] == "kept" and each["reason"] != FASTEST for each in parts)
    is_measured = any(each["status"] == "tuned" or each["reason"] == FASTEST for each in parts)
    return -failures, 2 if is_measured else int(summary["status"] == "predicted")


class Folder:
    """`earlier` is the summary that was there when the run began."""

    def __init__(self, run: Run) -> None:
        self._run, self._path = run, run.folder
        self.earlier = _earlier_summary(run.folder)
        self._standing: Summary | None = None
        self._moved: list[str] = []
        self._database: Database | None = None

    def begin(self, is_same_input: bool) -> None:
        """Another input's result is put aside at once, so that no interruption leaves it."""
        aside = self._path / _SUPERSEDED
        if is_same_input and (self._path / LIBRARY).exists():
            self._standing = self.earlier
        elif self.earlier:
            self._moved = [name for name in RESULT_FILES if (self._path / name).exists()]
            shutil.rmtree(aside, ignore_errors=True)
            aside.mkdir()
            self._move(self._moved, self._path, aside)
            self._run.progress.line(f"The earlier result is in {aside} until there is a new one.")
        elif (aside / summaries.NAME).exists() and not (self._path / LIBRARY).exists():
            # An interrupted run put it there.
            self._moved = [name for name in RESULT_FILES if (aside / name).exists()]

    @property
    def has_result(self) -> bool:
        return self._standing is not None

    def _move(self, names: list[str], source: Path, destination: Path) -> None:
        with self._journal(names):
            for name in names:
                (source / name).replace(destination / name)

    def restore(self) -> None:
        """A run that ends in an error, with nothing published, leaves the earlier result."""
        if self._moved:
            self._move(self._moved[::-1], self._path / _SUPERSEDED, self._path)
            shutil.rmtree(self._path / _SUPERSEDED)

    @contextlib.contextmanager
    def _journal(self, names: list[str]) -> Iterator[None]:
        present = [name for name in RESULT_FILES if (self._path / name).exists()]
        write_text(self._path / _JOURNAL, " ".join({*names, *present}))
        yield
        (self._path / _JOURNAL).unlink()

    def _is_outranked(self, summary: Summary) -> bool:
        """By the result that stands, if that serves the same purpose."""
        keys = ["approximations"] + ["values"] * (_rank(summary)[1] > 0)
        old = self._standing
        if not old or any(old.get(key) != summary.get(key) for key in keys):
            return False
        if old.get("ranges", {}) != summary.get("ranges", {}):
            return False
        if comparable_target(old.get("target") or {}) != comparable_target(summary["target"]):
            return False
        # The first release let float16 kernels pass with gross errors.
        is_lax = "reference" not in old and (old["tolerance"] or 0) > (
            summary["tolerance"] or math.inf
        )
        return not is_lax and _rank(old) > _rank(summary)

    def _complete(self, entries: Summary, is_finished: bool) -> Summary:
        run = self._run
        return {
            "format": summaries.FORMAT,
            **dict.fromkeys(["workload", "input_digest", "status", "reason", "seconds", "gflops"]),
            **dict.fromkeys(["original_seconds", "speedup", "predicted_seconds"]),
            **{"verified": False, "reference": None, "error": None, "tolerance": None},
            **{"compared": None, "unverified_reason": None},
            "verified_on": run.checker.name if run.checker and entries.get("verified") else None,
            **entries,
            "measured": entries.get("seconds") is not None,
            "finished": is_finished,
            "wall_seconds": monotonic() - run.budget.start,
            "threads": run.threads,
            "environment": {"TVM_NUM_THREADS": str(run.threads)} if run.threads else {},
            "seed": run.seed,
            "approximations": run.approximates,
            "target": json.loads(str(run.target)),
            "hardware": run.machine.hardware,
        }

    def publish(
        self, library: Path, entries: Summary, file: Callable[[Database], None], is_finished: bool
    ) -> Summary:
        """`file` adds the library's records to the database. Gives the summary that stands."""
        source = library.with_suffix(".cu")
        entries = entries | ({"source_digest": _digest(source)} if source.exists() else {})
        text = json.dumps(self._complete(entries, is_finished), indent=2)
        summary: Summary = json.loads(text)
        # A run's last word replaces its own interim results, which its final may have refuted.
        is_last_word = is_finished and self._standing is not self.earlier
        if self._standing and not is_last_word and self._is_outranked(summary):
            if is_finished:
                self._run.progress.line(f"{self._path} keeps its earlier, better library.")
            return self._standing
        self._database = self._database or take_over(self._path, self._run.progress)
        file(self._database)
        write_database(self._path, self._database)
        if not self._run.table.exists():
            write_measurements(self._run.table, [])
        with publishing(summary), self._journal([LIBRARY, *[SOURCE] * source.exists()]):
            copy_file(library, self._path / LIBRARY)
            if source.exists():
                copy_file(source, self._path / SOURCE)
            else:
                (self._path / SOURCE).unlink(missing_ok=True)
            write_text(self._path / summaries.NAME, text + "\n")
            self._standing, self._moved = summary, []
            shutil.rmtree(self._path / _SUPERSEDED, ignore_errors=True)
        return summary


@contextlib.contextmanager
def output_folder(run: Run) -> Iterator[Folder]:
    with writing_to(run.folder):
        folder = Folder(run)
        try:
            yield folder
        except Exception:
            with contextlib.suppress(OSError):
                folder.restore()
            raise
