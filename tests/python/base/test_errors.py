"""TVM's failures and malformed data are caught, and our own bugs are not."""

import pytest
import tvm
import tvm_ffi
from tvm import tirx
from tvm.s_tir.schedule import Trace

from loopcast.base.errors import (
    DataError,
    InputError,
    ToolchainError,
    TvmError,
    data_errors,
    tvm_errors,
)
from loopcast.base.native import library
from loopcast.base.progress import Progress, duration
from loopcast.database.traces import upgraded
from loopcast.explaining import plain
from loopcast.formats.modules import identity_of
from support import module_of

GEMM = "gemm:m=8,n=8,k=8"
SPLIT_OF_A_BLOCK = [
    [["GetSBlock", [], ["root", "main"], ["b0"]], ["Split", ["b0", 2, 4], [1, 0], ["l1", "l2"]]],
    [],
]


@pytest.fixture
def schedule():
    return tvm.s_tir.Schedule(module_of(GEMM))


def visiting(schedule, callback):
    tvm_ffi.structural_walk(schedule.mod["main"], (tirx.For, callback))


@pytest.mark.parametrize(
    ("kind", "call"),
    [
        (RuntimeError, lambda sch: sch.get_sblock("absent")),
        (ValueError, lambda sch: tvm.target.Target({"kind": "llvm", "absent": 1})),
        (TypeError, lambda sch: Trace.apply_json_to_schedule(SPLIT_OF_A_BLOCK, sch)),
        (ValueError, lambda sch: tvm.ir.load_json("[3")),
        (AssertionError, lambda sch: tvm.te.compute((2,), lambda *, axis: axis)),
    ],
)
def test_what_tvm_raises_becomes_one_kind(schedule, kind, call):
    with pytest.raises(TvmError) as caught, tvm_errors():
        call(schedule)
    assert isinstance(caught.value.__cause__, kind)
    assert str(caught.value.__cause__) in str(caught.value)


@pytest.mark.parametrize(
    ("kind", "call"),
    [
        (TypeError, lambda sch: duration(None)),
        (AttributeError, lambda sch: identity_of(sch)),
        (ValueError, lambda sch: upgraded([])),
        (TypeError, lambda sch: sch.split()),
        (TypeError, lambda sch: sch.split("no loop", [2, 4])),
        (TypeError, lambda sch: tirx.For(1, 2, 3, 4, 5)),
        (IndexError, lambda sch: sch.mod["main"].params[9]),
        (AttributeError, lambda sch: library.absent()),
        (AttributeError, lambda sch: visiting(sch, identity_of)),
    ],
)
def test_our_bugs_wrong_calls_and_failing_callbacks_keep_their_kind(schedule, kind, call):
    with pytest.raises(kind), tvm_errors():
        call(schedule)


@pytest.mark.parametrize("kind", [InputError, ToolchainError])
def test_our_refusals_pass_through_tvm(schedule, kind):
    def refuse(_):
        raise kind("refused")

    with pytest.raises(kind, match="refused"), tvm_errors():
        visiting(schedule, refuse)


def test_a_bug_is_not_taken_for_a_schedule_that_cannot_be_undone(monkeypatch):
    assert plain.unscheduled(module_of(GEMM))
    monkeypatch.setattr(plain, "_in_global_memory", lambda function, blocks: function.absent)
    with pytest.raises(AttributeError, match="absent"):
        plain.unscheduled(module_of(GEMM))


@pytest.mark.parametrize("steps", [None, [], [[["Split", [], ["x"], []]], []]])
def test_malformed_data_becomes_one_kind(steps):
    with pytest.raises(DataError), data_errors():
        upgraded(steps)


def test_what_no_data_can_cause_is_not_blamed_on_it():
    for owner in (tvm, Progress(quiet=True)):
        with pytest.raises(AttributeError), data_errors():
            owner.absent()
    with pytest.raises(AssertionError), data_errors():
        raise AssertionError
