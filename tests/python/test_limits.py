"""Input past the stated limits, and damaged input, is refused by name and within a memory cap."""

import gzip
import itertools
import resource

import numpy as np
import pytest
import safetensors.numpy
import tvm
from tvm import tirx

import loopcast
from loopcast.base.files import MOST_CHARACTERS
from loopcast.base.lines import read_lines
from loopcast.base.settings import read_yaml
from loopcast.model.network import SHIPPED_WEIGHTS
from loopcast.workloads.workload import load_workload
from support import ZEN3, cli

BUFFER = tirx.decl_buffer((8,), "float32")


def nested(extents, statements=1):
    stores = [tirx.BufferStore(BUFFER, BUFFER[0] + float(n), [0]) for n in range(1, statements + 1)]
    body = tirx.SeqStmt(stores) if statements > 1 else stores[0]
    # Loops of one kind would merge.
    for extent, kind in zip(extents, itertools.cycle([tirx.ForKind.SERIAL, tirx.ForKind.PARALLEL])):
        ends = (tirx.const(n, "int64") for n in (0, extent))
        body = tirx.For(tirx.Var("i", "int64"), *ends, kind, body)
    return tvm.IRModule({"main": tirx.PrimFunc([BUFFER], body)})


@pytest.mark.parametrize(
    ("within", "past", "message"),
    [
        (([2] * 64,), ([2] * 65,), "over 64 deep"),
        (([4], 4096), ([4], 4097), "more than 4096 statements"),
    ],
)
def test_programs_are_taken_up_to_a_limit(within, past, message):
    assert loopcast.explain(nested(*within), advice=0)["predicted_seconds"] > 0
    with pytest.raises(loopcast.InputError, match=message):
        loopcast.explain(nested(*past), advice=0)


@pytest.mark.parametrize("device", [ZEN3, "a100"])
def test_extents_whose_product_passes_63_bits_do_not_overflow(device):
    assert loopcast.Program(nested([2**40, 2**41])).counts().operations == {"float32": 2.0**81}
    small, huge = (
        loopcast.explain(f"gemm:m={n},n={n},k={n}", device=device, advice=0) for n in (2**12, 2**22)
    )
    assert huge["roofline"]["operations"] == 2.0**67
    assert 2**29 < huge["predicted_seconds"] / small["predicted_seconds"] < 2**36


@pytest.mark.parametrize(
    ("workload", "message"),
    [
        ("gemm:m=4e4,n=4e4,k=4e4", "a quarter of the memory"),
        ("transpose:rows=1e9,width=1e9", "2^56 elements"),
    ],
)
def test_buffers_that_are_too_large_are_refused_before_any_is_made(tmp_path, workload, message):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (6 << 30, 6 << 30))

    run = cli("tune", workload, "--out", tmp_path / "out", preexec_fn=cap)
    assert run.returncode == 2 and message in run.stderr and not [*tmp_path.rglob("*.*")]


def test_an_endless_line_is_refused(tmp_path):
    with gzip.open(tmp_path / "log.json.gz", "wb", compresslevel=1) as file:
        file.write(b"[]\n" + b"0" * (MOST_CHARACTERS + 1))
    with pytest.raises(loopcast.InputError, match=r"log\.json\.gz, line 2, is over the limit"):
        [*read_lines(tmp_path / "log.json.gz")]
    with (tmp_path / "huge.py").open("wb") as file:
        file.truncate(1 << 36)
    with pytest.raises(loopcast.InputError, match=r"huge\.py is over the limit"):
        load_workload(tmp_path / "huge.py")
    (tmp_path / "deep.yaml").write_text("data: " + "[" * 5000 + "]" * 5000)
    with pytest.raises(loopcast.InputError, match="nested too deeply"):
        read_yaml(tmp_path / "deep.yaml")


def test_damaged_weights_are_refused_by_name(tmp_path):
    whole, path = SHIPPED_WEIGHTS["cpu"].read_bytes(), tmp_path / "mine.safetensors"
    tensors = safetensors.numpy.load(whole)
    with safetensors.safe_open(SHIPPED_WEIGHTS["cpu"], "numpy") as file:
        metadata = file.metadata()
    bias = tensors["hidden.bias"]

    def with_bias(values):
        return safetensors.numpy.save(tensors | {"hidden.bias": values}, metadata)

    for content, message in [
        (b"", "is cut short"),
        (whole[: len(whole) // 2], r"is damaged: \S+ is cut short"),
        (b"\x80\x04cos\nsystem\n" * 9, "is not a safetensors file"),
        (safetensors.numpy.save(tensors), "does not hold loopcast weights"),
        (with_bias(bias * np.float32("nan")), "hidden.bias holds a NaN"),
        (with_bias(bias[1:]), "hidden.bias has the wrong type or shape"),
    ]:
        path.write_bytes(content)
        with pytest.raises(loopcast.InputError, match=rf"mine\.safetensors .*{message}"):
            loopcast.CostModel(weights=path)
