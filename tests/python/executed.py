"""Draws a GPU's programs of one kind, and executes them on the PTX interpreter."""

import contextlib

import pytest
from interpreted import Checker, absent_gpu

from loopcast.explaining.explainer import Explainer
from loopcast.lowering.cuda import missing_compiler
from loopcast.model.network import Network
from loopcast.search.searcher import Settings
from loopcast.search.space import make_searcher
from loopcast.workloads.workload import load_workload
from mapped import choosing, draw, sketches_of
from support import module_of

needs_compiler = pytest.mark.skipif(bool(missing_compiler()), reason="needs NVRTC")


def drawn(source, device, kind, seed=0, **values):
    """As `draw`. The seed also picks the sketch, and the named knobs get these values."""
    sketches = sketches_of(source, absent_gpu(device).targets[0])
    own = [i for i, each in enumerate(sketches.descriptions) if each["kind"] == kind]
    sketch = own[seed % len(own)]
    wanted = choosing(sketches, sketch, **values)

    def is_unmended(decisions):
        return all(decisions[knob][1] == choice for knob, choice in wanted)

    return draw(sketches, sketch, seed, wanted, is_unmended)[1:]


def execute(source, device, schedule):
    """It must be right, and have no race and no stack."""
    with contextlib.ExitStack() as stack:
        (executed,) = Checker(load_workload(source), absent_gpu(device), stack).execute([schedule])
    assert executed.failure is None and executed.check.compared == 1
    assert executed.stack_bytes == 0
    return executed


def texts_by_term(program, device):
    causes = Explainer(absent_gpu(device)).account(program)["causes"]
    return {
        term: " ".join(each["text"] for each in causes if each["term"] == term)
        for term in {each["term"] for each in causes}
    }


def first_choice(source, device, **settings):
    machine = absent_gpu(device)
    target = machine.targets[0]
    settings = Settings(Network.for_target(target), machine.device, **settings)
    return make_searcher(module_of(source), target, 0, settings).propose(1)[0]
