import pytest

from loopcast.measure import timing


@pytest.fixture(autouse=True)
def no_waiting_for_a_calm_machine(monkeypatch):
    """Tests assert nothing about speed that needs it, and a busy machine would make them crawl."""
    race = timing.race

    def impatient(kernels, threads, effort, *rest, **more):
        return race(kernels, threads, effort._replace(patience_seconds=0), *rest, **more)

    monkeypatch.setattr(timing, "race", impatient)
    monkeypatch.setattr("loopcast.engine.finals.race", impatient)
