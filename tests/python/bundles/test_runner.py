"""The runner, on this CPU."""

import json
import shutil
import subprocess
import time

import pytest
from tvm.script import tirx as T

from bundled import RUNNER, Handmade, environment, measure, needs_runner, run
from loopcast.targets.devices import describe_device
from loopcast.targets.hardware import usable_cores
from loopcast.workloads.workload import load_workload
from support import module_of

pytestmark = needs_runner
SIZE = 1 << 14


def doubling(call="abs", argument=0, factor=2.0, gap=(0, 0), spoils=False):
    """It calls a function of the C library, and leaves the elements of `gap` out."""
    low, high = gap

    @T.prim_func(s_tir=True)
    def main(x: T.Buffer((SIZE,), "float32"), y: T.Buffer((SIZE,), "float32")):
        T.call_extern("int32", call, argument)
        for i in range(SIZE):
            if i < low or i >= high:
                y[i] = x[i] * T.float32(factor)
        if spoils:
            x[5] = T.float32(3)

    return module_of(main)


@T.prim_func(s_tir=True)
def in_parallel(x: T.Buffer((SIZE,), "float32"), y: T.Buffer((SIZE,), "float32")):
    copy = T.alloc_buffer((SIZE,), "float32")
    for i in T.parallel(SIZE):
        copy[i] = x[i]
    for i in T.parallel(SIZE):
        y[i] = copy[i] + x[i]


WORKLOAD = load_workload(doubling())


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    batches = [[doubling(), doubling("usleep", 300 * n)] for n in (1, 2, 3)]
    return Handmade(tmp_path_factory.mktemp("bundle") / "bundle", WORKLOAD, batches)


@pytest.fixture
def bundle(written, tmp_path):
    copy = object.__new__(Handmade)
    vars(copy).update(vars(written), path=shutil.copytree(written.path, tmp_path / "a bundle"))
    return copy


def test_each_bad_kernel_costs_only_itself(tmp_path):
    kernels = {
        "run_crash": [doubling("raise", 11), doubling("exit", 0)],
        None: [doubling(), module_of(in_parallel)],
        "run_timeout": [doubling("sleep", 100)],
        "run_error": [doubling("no_such_function")],
        # The sample has 1% of the elements, and so is unlikely to have one of the gap's.
        "wrong_result": [doubling(factor=2.001), doubling(spoils=True), doubling(gap=(900, 908))],
    }
    modules = [each for own in kernels.values() for each in own]
    settings = {"threads": min(usable_cores(), 2), "timeout": 0.4, "elements": 100}
    bundle = Handmade(tmp_path / "bundle", WORKLOAD, [modules, [doubling()]], **settings)
    measure(bundle.path)
    rows, (later,) = bundle.rows()
    assert [row.failure for row in rows] == [name for name, own in kernels.items() for _ in own]
    assert [bool(row.seconds) for row in rows] == [not row.failure for row in rows]
    assert "Segmentation" in rows[0].failure_detail and later.seconds


def test_later_batches_are_timed_beside_the_first_ones_winner(bundle):
    measure(bundle.path)
    rows = bundle.rows()
    # A sleep is at least as long as it is told, on any machine. A single sample may be less, as
    # each is divided by its round's slowdown.
    assert rows[0][1].seconds > 300e-6
    assert all(plain.seconds < sleeping.seconds for plain, sleeping in rows)
    reports = (bundle.path / "results").read_text().splitlines()
    assert ['"reference"' in each for each in reports] == [False, True, True]


def test_the_machine_is_calibrated_once_and_again_if_its_file_is_damaged(bundle):
    def measured(script=False):
        (bundle.path / "results").unlink(missing_ok=True)
        is_new = "Calibrated" in measure(bundle.path, script=script).stdout
        (hardware,) = {row.hardware for rows in bundle.rows() for row in rows}
        return is_new, json.loads(hardware)

    # As users build it: under the sanitizers, the probes would time those.
    (is_new, first), path = measured(script=True), bundle.path / "device.yaml"
    costs = first["calibration"]
    assert is_new and 0 < costs["multiply_add"] < costs["division"]
    assert describe_device(path) == {key: value for key, value in first.items() if key != "mcpu"}
    assert measured() == (False, first)
    path.write_text(path.read_text().replace('"cycle": ', '"cycle": 99'))
    is_new, again = measured()
    assert is_new and again["calibration"]["cycle"] < 99


def test_it_resumes_after_a_kill_or_its_time_limit(tmp_path):
    batches = [[doubling("usleep", 100_000 + n)] for n in range(3)]
    bundle = Handmade(tmp_path / "bundle", WORKLOAD, batches)
    limited = run(bundle.path, "--time", 0.1)
    assert limited.returncode == 3 and "Run again" in limited.stdout
    results = bundle.path / "results"
    with subprocess.Popen([RUNNER], cwd=bundle.path, env=environment()) as killed:
        while killed.poll() is None and not results.read_text().endswith("\n"):
            time.sleep(0.005)
        killed.kill()
    first = results.read_text()
    assert 0 < len(bundle.rows()) < 3
    results.write_text(first + first[:60])  # As if it had been writing.
    assert "Damaged lines in results: 1" in measure(bundle.path).stdout
    assert results.read_text().startswith(first) and results.read_text().count("\n") == 4
    assert [row.failure for (row,) in bundle.rows()] == [None] * 3


def test_a_second_runner_is_refused(tmp_path):
    bundle = Handmade(tmp_path / "bundle", WORKLOAD, [[doubling("sleep", 100)]], timeout=100)
    with subprocess.Popen([RUNNER], cwd=bundle.path, env=environment()) as first:
        while first.poll() is None and not (bundle.path / "built").exists():
            time.sleep(0.005)
        second = run(bundle.path)
        first.kill()
    assert second.returncode == 1 and "another runner" in second.stderr


def test_a_cpu_that_lacks_an_instruction_fails_no_kernel(tmp_path):
    bundle = Handmade(tmp_path / "bundle", WORKLOAD, [[doubling("raise", 4)]])
    ran = run(bundle.path)
    assert ran.returncode == 1 and "lacks instructions" in ran.stderr and not bundle.rows()


def cut(data):
    return data[: len(data) // 2]


def with_crlf(data):
    return data.replace(b"\n", b"\r\n")


@pytest.mark.parametrize(
    ("pattern", "damage", "message"),
    [
        ("manifest", cut, "manifest is cut short"),
        ("manifest", lambda data: b"", "manifest is cut short"),
        ("manifest", with_crlf, "line ends"),
        ("manifest", lambda data: data.replace(b"bundle 1", b"bundle 2"), "has format 2"),
        ("files/*.txt", with_crlf, "line ends"),
        ("files/*.txt", lambda data: data.replace(b"threads 1", b"threads 2"), "edited"),
        ("files/*.o", cut, "cut short"),
        ("files/*.bin", None, "cannot read files/"),
        ("runner/base/race.c", lambda data: data + b"\n", "edited"),
    ],
)
def test_a_damaged_bundle_is_refused_before_any_work(bundle, pattern, damage, message):
    path = next(bundle.path.glob(pattern))
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    ran = run(bundle.path)
    assert ran.returncode == 2 and message in ran.stderr
    assert not (bundle.path / "results").exists()


def test_the_script_builds_the_runner_and_names_what_is_missing(bundle):
    ran = run(bundle.path, script=True, CC="no-such-compiler")
    assert ran.returncode == 1 and "no C compiler" in ran.stderr
    ran = run(bundle.path, CC="false")
    assert ran.returncode == 1 and "cannot link" in ran.stderr and not bundle.rows()
    assert run(bundle.path, "--time").returncode == 2
    script = bundle.path / "run"
    script.write_bytes(with_crlf(script.read_bytes()))
    ran = run(bundle.path, script=True)
    assert ran.returncode == 2 and "run has had its line ends changed" in ran.stderr
