import warnings

import pytest
import torch

from loopcast.pytorch import backend


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(home := tmp_path_factory.mktemp("cache")))
        yield home / "loopcast" / "kernels"


@pytest.fixture(autouse=True)
def graphs(monkeypatch):
    """The dispatchers that the test makes. A fallback that it does not expect fails it."""
    made = []

    class Recorded(backend.Dispatcher):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            made.append(self)

    monkeypatch.setattr(backend, "Dispatcher", Recorded)
    torch.compiler.reset()
    torch.manual_seed(0)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("error", backend.FallbackWarning)
        yield made
