"""Runs a CUDA program on the interpreter with its source changed."""

import contextlib
import dataclasses
import re
from unittest import mock

from interpreted import Checker, absent_gpu

from loopcast.lowering import cuda
from loopcast.measure import jobs
from loopcast.workloads.workload import load_workload


class Bench:
    """For programs of one workload."""

    def __init__(self, source, device, folder):
        self._stack, self._folder, self._count = contextlib.ExitStack(), folder, 0
        self.workload, machine = load_workload(source), absent_gpu(device)
        self.target = machine.targets[0]
        self.checker = Checker(self.workload, machine, self._stack)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()

    def check(self, module, change, compiler=cuda.compile_source, arch=None):
        self._count += 1
        path = self._folder / f"{self._count}.so"

        def compile_changed(source, own_arch):
            return compiler(change(source), arch or own_arch)

        with mock.patch.object(cuda, "compile_source", compile_changed):
            jobs._build_for_cuda(module, self.target, path, is_draft=False)
        kernel = dataclasses.replace(self.checker.original.kernel, path=path)
        return self.checker.verifier.check(kernel)

    def failure(self, module, change, **options):
        """None if it passes."""
        check = self.check(module, change, **options)
        assert check.error is not None, check.fault
        return check.failure(self.checker.verifier.tolerance)


def replacing(pattern, replacement, which=None):
    """Changes each match, or only that one. There must be one."""

    def change(source):
        found = [*re.finditer(pattern, source)]
        assert found, source
        for match in reversed(found if which is None else [found[which]]):
            source = source[: match.start()] + match.expand(replacement) + source[match.end() :]
        return source

    return change
