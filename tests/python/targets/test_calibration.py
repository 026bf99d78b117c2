import json

import pytest

import loopcast
from loopcast.base.errors import InputError
from loopcast.formats.measurements import read_measurements
from loopcast.model.corpus import Corpus
from loopcast.targets import calibration
from loopcast.targets.devices import describe_device
from support import ROOT


@pytest.fixture
def stored(kernel_cache, monkeypatch):
    monkeypatch.setattr(calibration, "_SECONDS", 0.01)
    (path,) = kernel_cache.parent.glob("calibration-*.json")
    return path


def changed(text, **changes):
    return json.dumps(json.loads(text) | changes)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:100],
        lambda text: text.replace("90.0", "9.0"),
        lambda text: changed(text, machine={"name": "another"}),
        lambda text: "[]",
    ],
)
def test_a_damaged_or_foreign_file_is_made_again(stored, damage):
    before = calibration.calibrated_local()["calibration"]
    stored.write_text(damage(stored.read_text()))
    after = calibration.calibrated_local()["calibration"]
    assert after != before and after["launch"] != 9
    assert json.loads(stored.read_text())["nanoseconds"] == after
    assert calibration.calibrated_local()["calibration"] == after


def test_a_cache_that_cannot_be_written_costs_one_calibration(stored, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(stored))
    assert calibration.calibrated_local() == calibration.calibrated_local()


def test_a_saved_device_predicts_as_its_machine_and_follows_its_costs(tmp_path):
    def explained(**options):
        return loopcast.explain("gemm:m=48,n=48,k=48", advice=0, threads=1, **options)

    cpu = calibration.calibrated_local()
    calibration.save_device(same := tmp_path / "same.yaml", cpu)
    slow = {name: 2 * cost for name, cost in cpu["calibration"].items()}
    calibration.save_device(slower := tmp_path / "slower.yaml", cpu | {"calibration": slow})
    here = explained()
    assert explained(device=same)["predicted_seconds"] == here["predicted_seconds"]
    doubled = explained(device=slower)["predicted_seconds"]
    assert doubled == pytest.approx(2 * here["predicted_seconds"], rel=1e-4)


def test_the_interval_is_wider_for_a_device_unlike_those_trained_on(tmp_path):
    def width(description):
        calibration.save_device(path := tmp_path / "cpu.yaml", description)
        result = loopcast.explain("gemm:m=48,n=48,k=48", advice=0, threads=1, device=path)
        low, high = result["interval_seconds"]
        assert low < result["predicted_seconds"] < high
        return high / low

    cpu = calibration.calibrated_local()
    costs = cpu.pop("calibration")
    odd = costs | {"dependent_sum": 30.0, "load": 4.0}
    assert width(cpu | {"calibration": costs}) < min(width(cpu), width(cpu | {"calibration": odd}))


@pytest.mark.parametrize(
    ("costs", "words"),
    [("3", "a cost on each line"), ("{cycle: -1}", "cycle takes -1 ns"), ("{cycles: 1}", "cycle")],
)
def test_wrong_costs_in_a_device_file_are_named(tmp_path, costs, words):
    sizes = "vector_bytes: 32\nvector_registers: 16\nl1_bytes: 1\nl2_bytes: 2\nl3_bytes: 3\n"
    (path := tmp_path / "cpu.yaml").write_text(f"clock_hz: 3e9\n{sizes}calibration: {costs}\n")
    with pytest.raises(InputError, match=words):
        describe_device(path)


def test_rows_of_one_workload_are_grouped_by_their_calibration():
    rows = read_measurements([ROOT / "data" / "cpu-test.parquet"])
    rows = [r for r in rows if r.workload == "bmm:batch=8,size=96" and r.threads == 1 and r.seconds]
    calibrated = sum("calibration" in each.hardware for each in rows)
    sizes = sorted(len(each.numbers) for each in Corpus().add(rows).groups())
    assert sizes == [calibrated, len(rows) - calibrated]
