"""One set of weights, in C memory."""

import contextlib
import os
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from tvm.target import Target

from loopcast.base.errors import InputError
from loopcast.base.native import library

if TYPE_CHECKING:
    from loopcast.model.corpus import Corpus, Group

SHIPPED_WEIGHTS = {
    kind: Path(__file__).parent.parent / "weights" / f"{kind}.safetensors"
    for kind in ("cpu", "gpu")
}


@contextlib.contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from None


def _selection(groups: Sequence["Group"], weights: Mapping[str, float]) -> list[Any]:
    return [(weights.get(group.origin, 1.0), group.numbers.tolist()) for group in groups]


class Network:
    def __init__(self, make: Callable[..., Any], *arguments: Any) -> None:
        with _refusals():
            self.handle = make(*arguments)
        weakref.finalize(self, library.destroy_model, self.handle)

    @staticmethod
    def create(is_gpu: bool, encoder: str, seed: int) -> "Network":
        return Network(library.create_model, is_gpu, encoder, seed)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Network":
        return Network(library.load_model, os.fspath(path))

    @staticmethod
    def for_target(target: Target, path: str | os.PathLike[str] | None = None) -> "Network":
        """With no path, the shipped weights."""
        return Network.load(path or SHIPPED_WEIGHTS["gpu" if "gpu" in target.keys else "cpu"])

    def save(self, path: Path) -> None:
        with _refusals():
            library.save_model(self.handle, str(path))

    def train(
        self,
        corpus: "Corpus",
        groups: Sequence["Group"],
        weights: Mapping[str, float],
        options: Mapping[str, float],
        state: bytes,
        report: Callable[[int, float, bytes], None],
    ) -> None:
        """Trains in place. `weights` gives the sampling weight of each origin's groups.

        `options` are lc_train_options' fields. `report` gets the step, the loss and the optimizer's
        state; pass such a `state` to resume, or an empty one to start.
        """
        raised: list[BaseException] = []

        def relay(*progress: Any) -> None:
            try:
                report(*progress)
            except BaseException as error:  # On its way through C it would lose its type.
                raised.append(error)
                raise

        selection = _selection(groups, weights)
        try:
            with _refusals():
                library.train(self.handle, corpus.handle, selection, options, state, relay)
        except Exception as error:
            raise (*raised, error)[0] from None

    def adapted(self, corpus: "Corpus", groups: Sequence["Group"]) -> "Network":
        copy = Network(library.copy_model, self.handle)
        with _refusals():
            library.adapt(copy.handle, corpus.handle, _selection(groups, {}))
        return copy

    def predict(self, corpus: "Corpus", group: "Group") -> np.ndarray:
        return self.predict_with_deviations(corpus, group)[0]

    def predict_with_deviations(self, corpus: "Corpus", group: "Group") -> np.ndarray:
        """Two rows: the seconds, and the standard deviations of their logarithms."""
        rows = np.zeros((2, len(group.numbers)))
        with _refusals():
            library.predict(self.handle, corpus.handle, group.numbers.tolist(), *rows)
        return rows
