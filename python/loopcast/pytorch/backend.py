"""The backend that Dynamo finds by its entry point."""

import threading
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from loopcast.base.errors import InputError, ToolchainError, VerificationError
from loopcast.base.versions import require_tvm
from loopcast.measure.worker import shared_worker
from loopcast.pytorch.options import Options, read_options
from loopcast.pytorch.signature import Signature
from loopcast.pytorch.views import without_views

# Calls that would need more libraries than this run in PyTorch.
_MOST_BUILDS = 8
# Loading a checkpoint changes the weights once. Those that change again are no longer packed.
_REPACKINGS = 1
# The exporter changes global state, and tuning takes all cores.
_building = threading.RLock()


class FallbackWarning(UserWarning):
    """A graph runs in PyTorch."""


class Dispatcher:
    """Runs one graph. It builds on the first call, since Dynamo has only stand-ins before that."""

    def __init__(self, graph: torch.fx.GraphModule, options: Options) -> None:
        self._whole, self._options = graph, options
        self._graph, self._views = without_views(graph)
        self.libraries: list[Any] = []
        self.builds = 0
        self._loose: set[int] = set()
        self._repackings = 0
        self._takes_ranges = True
        self._has_given_up = False
        try:
            self._signature = Signature(self._graph)
        except InputError as error:
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        if not self._options.fallback:
            raise error
        had_given_up, self._has_given_up = self._has_given_up, True
        if not had_given_up:
            is_ours = isinstance(error, InputError | ToolchainError | VerificationError)
            reason = str(error) if is_ours else f"{type(error).__name__}: {error}"
            warnings.warn(f"loopcast leaves a graph to PyTorch. {reason}", FallbackWarning, 2)

    def _find(self, arguments: Sequence[Any]) -> Any:
        fitting = (each for each in reversed(self.libraries) if each.takes(arguments))
        return next((each for each in fitting if each.has_weights(arguments)), None)

    def _loosen_changed_weights(self, arguments: Sequence[Any]) -> None:
        snapshots = self.libraries[-1].snapshots if self.libraries else {}
        changed = {p for p, each in snapshots.items() if not each.holds_for(arguments[p])}
        self._repackings += bool(changed)
        if changed and self._repackings > _REPACKINGS:
            self._loose |= changed
            self.libraries = []

    def _build(self, arguments: Sequence[Any]) -> Any:
        if self.builds == _MOST_BUILDS:
            raise InputError(
                f"It has been compiled for {_MOST_BUILDS} sets of sizes, numbers or weights. "
                "Those go on running in their libraries."
            )
        require_tvm()
        shared_worker().start()  # It imports TVM while this process does, which takes seconds.
        from loopcast.pytorch.compiled import Compiled

        self._loosen_changed_weights(arguments)
        signature = self._signature
        common = self._graph, signature, arguments, self._loose
        sizes = signature.sizes_in(arguments).items() if self._takes_ranges else ()
        ranges = {name: signature.symbols[name].range_for(size) for name, size in sizes}
        try:
            library = Compiled(*common, ranges, self._options)
        except InputError:
            if not ranges:
                raise
            # Some axes take no range, such as an image's sides. Each size then gets a library.
            library = Compiled(*common, {}, self._options)
            self._takes_ranges = False
        self.builds += 1
        self.libraries = [*self.libraries, library]
        return library

    def _run(self, arguments: Sequence[Any]) -> Any:
        """None if there is no library for the call."""
        library = self._find(arguments)
        if not library and not self._has_given_up:
            with _building:
                library = self._find(arguments) or self._build(arguments)
        try:
            return library and library(arguments)
        except VerificationError:
            self.libraries = []
            raise

    def __call__(self, *arguments: Any) -> Any:
        try:
            results = self._run(arguments)
        except Exception as error:
            # If the call is at fault, as with an index out of range, PyTorch raises its own error.
            results = self._whole(*arguments)
            self._give_up(error)
            return results
        if results is None:
            return self._whole(*arguments)
        return self._views(*arguments, *results) if self._views else results


def compile_graph(
    graph: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Dispatcher:
    return Dispatcher(graph, read_options(options or {}, mode))
