"""Helpers for the tests of bundles."""

import contextlib
import os
import subprocess

import pytest
from tvm.s_tir import meta_schedule as ms

from loopcast.bundles.batches import Entry, add_batch
from loopcast.bundles.folder import open_bundle
from loopcast.bundles.results import Results
from loopcast.engine.expectation import expectation_of, reference_of
from loopcast.engine.original import Original
from loopcast.formats.outcome import Outcome
from loopcast.lowering.cuda import missing_compiler
from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.builder import build_all
from loopcast.measure.machine import find_distant_machine
from loopcast.measure.rows import make_row
from loopcast.measure.timing import SURVEY, Kernel, signature_of
from loopcast.targets.hardware import target_threads
from support import ROOT

# `make test-c` builds both of these. The runner is the one with the sanitizers, if that is there.
_BUILDS = [ROOT / "build" / name for name in ("dev", "address", "release")]
RUNNER = next((p for each in _BUILDS if (p := each / "bundle_runner").exists()), None)
_DRIVERS = [each / "stand_in" for each in _BUILDS if each.name != "address"]
STAND_IN = next((each for each in _DRIVERS if (each / "libcuda.so.1").exists()), None)
IMPATIENT = SURVEY._replace(patience_seconds=0)

needs_runner = pytest.mark.skipif(not RUNNER, reason="needs `make test-c`")
needs_stand_in = pytest.mark.skipif(
    not STAND_IN or bool(missing_compiler()), reason="needs NVRTC, and `make test-c`"
)


def environment(**settings):
    own = {"LD_LIBRARY_PATH": str(STAND_IN), "ASAN_OPTIONS": "handle_segv=0:handle_sigill=0"}
    # The probes of a whole H100 would take the interpreter many seconds.
    own |= {"STAND_IN_SMS": "4", "STAND_IN_L2": str(1 << 18)}
    return {**os.environ, **own, **{name: str(value) for name, value in settings.items()}}


def run(bundle, *options, script=False, **settings):
    """The bundle's own script takes seconds to build the runner."""
    command = ["sh", bundle / "run"] if script else [RUNNER]
    where = {"cwd": bundle, "env": environment(**settings), "timeout": 120}
    return subprocess.run([*command, *map(str, options)], capture_output=True, text=True, **where)


def measure(bundle, *options, **settings):
    ran = run(bundle, *options, **settings)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran


class Handmade:
    """A bundle with a batch for each list of modules, all of them checked against the workload."""

    def __init__(self, path, workload, batches, device=None, threads=1, timeout=5, elements=4096):
        machine = find_distant_machine(None, device, [threads], None)
        self.path, self._target = path, (target := machine.targets[0])
        row = make_row(
            workload, None, "random", Outcome(), target, target_threads(target), machine.hardware
        )
        signature = signature_of(ms.arg_info.ArgInfo.from_entry_func(workload.module))
        with self._open() as bundle, contextlib.ExitStack() as stack:
            expectation = expectation_of(reference_of(Original(workload, target, stack)), elements)
            for modules in batches:
                builds = build_all([(each, target) for each in modules], 60, is_draft=True)
                assert not any(each.failure for each in builds), builds
                entries = [Entry(row, Kernel(each.path, signature), timeout) for each in builds]
                add_batch(bundle, entries, expectation, target, IMPATIENT, 60)
                for each in builds:
                    remove_artifact(each.path)
            bundle.save()

    def _open(self):
        return open_bundle(self.path, self.path.parent, {}, self._target)

    def rows(self):
        """Of each batch that is measured."""
        with self._open() as bundle:
            return [[each.row for each in own] for own in Results(bundle).measured.values()]
