"""`loopcast export` for this CPU. One model has a range, an index and a sort."""

import ctypes
import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto

import loopcast
from exported import OK, WRONG_ARGUMENT, WRONG_VALUE, Export, misaligned, output_of
from loopcast.exporting import cpu
from loopcast.exporting.formulas import Formula
from loopcast.exporting.header import declaration, header
from loopcast.exporting.interface import read_interface
from loopcast.wording.exports import exported
from small_models import Graph, floats
from support import CASES, RELEASED, ROOT

FUNCTIONS = ["run", "workspace_bytes", "set_threads", "error_message"]
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]

needs_avx2 = pytest.mark.skipif(
    " avx2" not in Path("/proc/cpuinfo").read_text(), reason="the libraries are for Haswell"
)


def ranking_model(path):
    graph = Graph()
    ids = graph.input("token ids", [2, "tokens"], TensorProto.INT64)
    x = graph("MatMul", graph("Gather", graph.weight(50, 16), ids), graph.weight(16, 32))
    scores = graph("Softmax", x, axis=-1)
    graph("TopK", scores, graph.constant([3], "int64"))
    graph.nodes[-1].output.append("best")
    return graph.save(path, scores, "best")


@pytest.fixture(scope="module")
def ranked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranked")
    model, shapes = ranking_model(folder / "m.onnx"), {"token ids": [2, (1, 20)]}
    loopcast.tune(model, out=folder / "tuned", shapes=shapes, trials=0, quiet=True)
    return folder, loopcast.export(folder / "tuned", out=folder, name="ranker", quiet=True)


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    loopcast.export(RELEASED / "model", out=folder, quiet=True)
    return folder


def results_for(tokens):
    return np.empty((2, tokens, 32), "float32"), np.empty((2, tokens, 3), "int64")


def test_a_model_gives_its_results_at_every_size_and_alignment(ranked):
    folder, result = ranked
    net, session = Export(folder, "ranker"), onnxruntime.InferenceSession(str(folder / "m.onnx"))
    for tokens in range(1, 21):
        ids = np.random.default_rng(tokens).integers(-50, 50, (2, tokens))
        scores, best = map(misaligned, results_for(tokens))
        assert net(misaligned(ids), scores, best, tokens) == OK
        expected = session.run(None, {"token ids": ids})
        np.testing.assert_allclose(scores, expected[0], atol=1e-6)
        np.testing.assert_array_equal(best, expected[1])
    assert result["workspace_bytes"] == net.workspace_bytes < 100_000
    assert {"tokens": 20} in result["checked_sizes"] and result["verified_on"] == "device"
    assert "const int64_t *token_ids, float *n2, int64_t *best, int64_t tokens" in exported(result)


def test_a_wrong_call_gives_a_status_and_its_message(ranked):
    net, ids, (scores, best) = (
        Export(ranked[0], "ranker"),
        np.zeros((2, 4), "int64"),
        results_for(4),
    )
    odd = ctypes.c_void_p(scores.ctypes.data + 1)
    for arguments, status, message in [
        ((ids, scores, best, 21), WRONG_ARGUMENT, "tokens must be within 1..20, and is 21."),
        ((ids, scores, best, -1), WRONG_ARGUMENT, "and is -1"),
        ((None, scores, best, 4), WRONG_ARGUMENT, "'token ids' is a null pointer"),
        ((ids, odd, best, 4), WRONG_ARGUMENT, "not aligned"),
        ((best, scores, best, 4), WRONG_ARGUMENT, "'best' is written, and overlaps"),
        ((ids + 50, scores, best, 4), WRONG_VALUE, "Gather"),
    ]:
        assert net(*arguments) == status and message in net.message(status)
    assert net(ids, scores, best, 4) == OK
    assert net.set_threads(-1) == WRONG_ARGUMENT and "no status" in net.message(99)


def test_the_libraries_need_only_libc_and_have_only_their_own_names(ranked):
    folder = ranked[0]
    needed = re.findall(r"NEEDED.*\[(\w+)", output_of("readelf", "-d", folder / "libranker.so"))
    assert {*needed} <= {"libc", "libm", "libpthread", "ld"}
    for options in (["-D", "libranker.so"], ["-g", "libranker.a"]):
        names = re.findall(r" \w (\S+)", output_of("nm", "--defined-only", *options, cwd=folder))
        assert {*names} == {f"ranker_{each}" for each in FUNCTIONS}
    assert " RWE " not in output_of("readelf", "-lW", folder / "libranker.so")


@needs_avx2
def test_two_exports_serve_threads_and_forks_of_one_program_with_no_allocation(
    ranked, old, tmp_path
):
    folders = [option + str(each) for each in (ranked[0], old) for option in ("-I", "-L")]
    source, program = Path(__file__).with_name("two_models.c"), tmp_path / "program"
    libraries = ["-static", "-Wl,--wrap=aligned_alloc", "-lnet", "-lranker", "-lm", "-lpthread"]
    output_of("cc", *STRICT, source, "-o", program, *folders, *libraries)
    output_of(program, timeout=120)


@needs_avx2
def test_a_model_of_the_first_release_takes_any_alignment(old):
    x, y = misaligned(floats(16, 32)), misaligned(np.empty((16, 32), "float32"))
    assert Export(old)(x, y) == OK
    (expected,) = onnxruntime.InferenceSession(str(RELEASED / "model.onnx")).run(None, {"x": x})
    np.testing.assert_allclose(y, expected, atol=1e-6)


@needs_avx2
def test_the_example_builds_with_cmake(old, tmp_path):
    cmake = Path(sys.executable).with_name("cmake")
    options = [f"-DEXPORT={old}", f"-DCMAKE_C_FLAGS={' '.join(STRICT)}"]
    output_of(cmake, "-S", ROOT / "examples/export", "-B", tmp_path, *options)
    output_of(cmake, "--build", tmp_path)
    (x := floats(16, 32)).tofile(tmp_path / "x")
    (expected,) = onnxruntime.InferenceSession(str(RELEASED / "model.onnx")).run(None, {"x": x})
    assert f"at {expected.argmax()}," in output_of(tmp_path / "classify", tmp_path / "x")


@needs_avx2
def test_an_int8_kernel_of_the_first_release_is_exact(tmp_path):
    loopcast.export(RELEASED / "int8", out=tmp_path, quiet=True)
    summary = json.loads((RELEASED / "int8/summary.json").read_text())
    operands, random = read_interface(RELEASED / "int8", summary).operands, np.random.default_rng(0)
    x, w, y = (misaligned(random.integers(0, 256, e.shape).astype(e.dtype)) for e in operands)
    assert Export(tmp_path)(x, w, y) == OK
    np.testing.assert_array_equal(y, x.astype("int64") @ w.astype("int64"))


def test_a_kernel_takes_its_inputs_then_its_outputs_then_its_free_sizes(tmp_path):
    (script := tmp_path / "kernel.py").write_text(
        "from tvm.script import tirx as T\n"
        "@T.prim_func(s_tir=True)\n"
        "def main(y_: T.handle, rows: T.int32, x_: T.handle, gain: T.float32):\n"
        "    y = T.match_buffer(y_, (rows * 2,), 'float16')\n"
        "    x = T.match_buffer(x_, (rows,), 'float16')\n"
        "    for i in range(rows * 2):\n"
        "        with T.sblock('twice'):\n"
        "            v = T.axis.remap('S', [i])\n"
        "            y[v] = T.Cast('float16', T.Cast('float32', x[v // 2]) * gain)\n"
    )
    values = {"rows": 8, "gain": 0.5}
    loopcast.tune(script, out=tmp_path / "tuned", values=values, trials=0, quiet=True)
    result = loopcast.export(tmp_path / "tuned", out=tmp_path, name="vm", quiet=True)
    assert "(const void *x, float gain, void *y, int64_t rows, void" in result["declaration"]
    x, y = floats(1001).astype("float16"), np.empty(2002, "float16")
    assert Export(tmp_path, "vm")(x, ctypes.c_float(4), y, 1001) == OK
    np.testing.assert_array_equal(y, x.repeat(2) * 4)


@needs_avx2
def test_an_export_that_fails_its_check_leaves_the_earlier_one(old, tmp_path, monkeypatch):
    shutil.copytree(old, out := tmp_path / "out")
    build = cpu.build_library

    def with_other_weights(name, interface, needs, assembly, target, folder):
        data = bytearray((folder / "module.so").read_bytes())
        weights = onnx.load(RELEASED / "model.onnx").graph.initializer[0].raw_data
        for place in range(start := data.index(weights) + 3, start + 128, 4):
            data[place] ^= 0x80
        (other := folder / "other.so").write_bytes(data)
        return build(name, interface, needs, cpu.embedded(other), target, folder)

    monkeypatch.setattr(cpu, "build_library", with_other_weights)
    with pytest.raises(loopcast.VerificationError, match="'output0' is not as module"):
        loopcast.export(RELEASED / "model", out=out, quiet=True)
    assert all((out / each.name).read_bytes() == each.read_bytes() for each in old.iterdir())


def test_what_cannot_be_exported_is_refused(tmp_path):
    def refused(message, folder=RELEASED / "kernel", **options):
        with pytest.raises(loopcast.InputError, match=message):
            loopcast.export(folder, out=tmp_path, quiet=True, **options)

    refused("must be a letter", name="my-net")
    refused("itself needs", name="m")
    refused("would hide", name="time")
    refused("has no summary.json", CASES)
    refused("Unknown input 'z'", inputs={"z": np.ones(1)})
    shutil.copytree(RELEASED / "kernel", broken := tmp_path / "broken")
    (broken / "module.so").write_bytes((broken / "module.so").read_bytes()[:9000])
    refused("cut short", broken)
    summary = json.loads((broken / "summary.json").read_text())
    (broken / "summary.json").write_text(json.dumps(summary | {"arguments": [{"name": "x"}]}))
    refused("summary.json is damaged", broken)
    (tmp_path / "libnet.a").write_text("mine")
    refused("not of an earlier export")
    assert {each.name for each in tmp_path.iterdir()} == {"broken", "libnet.a"}


def test_any_names_give_a_header_for_c_and_cpp(tmp_path):
    names = ["int", "INT", "0", "a*/\n#error??/", "workspace", "size_t", "linux", "", "a\\"]
    arguments = [
        {"name": n, "dtype": "bool", "shape": ["2*a b + 1"], "use": "input"} for n in names
    ]
    summary = {"workload": names[3], "arguments": arguments, "ranges": {"a b": [0, 4]}}
    interface = read_interface(tmp_path, summary)
    text = header("net", interface, "", declaration("net", interface))
    (tmp_path / "net.h").write_text(text + "typedef char nine[NET_INPUT_8_COUNT(3 + 1) == 9];\n")
    for language in ("c", "c++"):
        output_of("cc", *STRICT, "-fsyntax-only", "-x", language, tmp_path / "net.h")


def test_a_formula_has_one_value_in_python_and_in_c():
    formula = Formula("n = T.int64()\nT.max(-n + T.int64(9), past+n // 2)", ["n", "past"])
    assert formula.at({"n": 5, "past": 1}) == 4 and formula.names == {"n", "past"}
    assert "(p + (n / 2))" in formula.in_c({"n": "n", "past": "p"})
    for text in ("n // past", "other", "n ** 2"):
        with pytest.raises(loopcast.InputError, match="does not follow"):
            Formula(text, ["n", "past"])
