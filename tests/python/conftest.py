import pytest

from loopcast.measure import timing
from loopcast.targets import calibration

# In nanoseconds. With these in place of a reading, the tests choose alike in every run.
COSTS = {
    "cycle": 0.32,
    "dependent_sum": 1.28,
    "division": 0.96,
    "l2_line": 0.65,
    "l3_line": 0.9,
    "launch": 90.0,
    "load": 0.16,
    "math_call": 2.6,
    "memory_line": 3.6,
    "multiply_add": 0.16,
    "shuffle": 0.16,
    "store": 0.32,
}


@pytest.fixture(scope="session", autouse=True)
def kernel_cache_for_shared_fixtures(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        calibration.keep(COSTS)
        yield


@pytest.fixture(autouse=True)
def kernel_cache(monkeypatch, tmp_path_factory):
    """Each test starts with an empty one, and none touches the user's."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(home := tmp_path_factory.mktemp("cache")))
    calibration.keep(COSTS)
    return home / "loopcast" / "kernels"


@pytest.fixture(autouse=True)
def no_waiting_for_a_calm_machine(monkeypatch):
    """Tests assert nothing about speed that needs it, and a busy machine would make them crawl."""
    race = timing.race

    def impatient(kernels, threads, effort, *rest, **more):
        return race(kernels, threads, effort._replace(patience_seconds=0), *rest, **more)

    monkeypatch.setattr(timing, "race", impatient)
    monkeypatch.setattr("loopcast.engine.finals.race", impatient)
