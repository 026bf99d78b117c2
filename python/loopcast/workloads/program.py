"""A program as the model sees it."""

import dataclasses
import weakref
from typing import Any

import numpy as np
from tvm.target import Target

from loopcast.base.errors import InputError
from loopcast.base.native import library
from loopcast.targets.devices import Device, describe_device


@dataclasses.dataclass(frozen=True)
class Counts:
    """The work of one call, by dtype. See `lc_counts` in include/loopcast/nest.h."""

    operations: dict[str, float]
    loaded_bytes: dict[str, float]
    stored_bytes: dict[str, float]
    longest_reduction: float
    index_bound: int
    exact: bool


@dataclasses.dataclass(frozen=True)
class Graph:
    """Nodes are numbered blocks first, then loops, then buffers. See include/loopcast/graph.h."""

    schema_version: int
    features: dict[str, np.ndarray]
    feature_names: dict[str, list[str]]
    edges: np.ndarray
    edge_kinds: list[str]
    work: np.ndarray
    terms: list[str]
    nominal_seconds: np.ndarray


class Program:
    """The canonical nest of a PrimFunc, an IRModule, a Schedule or a MeasureCandidate."""

    def __init__(self, source: Any) -> None:
        try:
            self._own(library.read_nest(source))
        except ValueError as error:
            raise InputError(str(error)) from None

    def _own(self, nest: Any) -> "Program":
        self._nest = nest
        weakref.finalize(self, library.destroy_nest, nest)
        return self

    def __str__(self) -> str:
        return self.text()

    def __reduce__(self) -> str:
        raise TypeError("A Program holds C memory, so it cannot be copied or pickled.")

    def text(self, names: bool = True) -> str:
        return str(library.dump(self._nest, names))

    @property
    def fingerprint(self) -> int:
        """Equal for programs with the same canonical form."""
        return library.fingerprint(self._nest)

    @property
    def hazard(self) -> str | None:
        """Why TVM would compile this GPU program wrongly, or not at all, if that is known."""
        found = library.hazard(self._nest)
        return found and str(found)

    def counts(self) -> Counts:
        *tables, longest_reduction, index_bound, exact = library.counts(self._nest)
        operations, loaded, stored = (
            {str(dtype): count for dtype, count in table.items()} for table in tables
        )
        return Counts(operations, loaded, stored, longest_reduction, index_bound, bool(exact))

    def footprints(self) -> np.ndarray:
        """Distinct elements of each buffer: in the whole program, then in each loop's first run."""
        return library.footprints(self._nest).numpy()

    def graph(self, target: Target | None = None, device: Device = None) -> Graph:
        try:
            *arrays, device_kind = library.graph(
                self._nest, target and Target(target), describe_device(device)
            )
        except ValueError as error:
            raise InputError(str(error)) from None
        edges, work, nominal_seconds, *features = (array.numpy() for array in arrays)
        version, terms, *lists = library.vocabulary(device_kind)
        edge_kinds, *names = ([str(name) for name in each] for each in lists)
        kinds = ("block", "loop", "buffer")
        return Graph(
            schema_version=version,
            features=dict(zip(kinds, features, strict=True)),
            feature_names=dict(zip(kinds, names, strict=True)),
            edges=edges,
            edge_kinds=edge_kinds,
            work=work,
            terms=names[0][:terms],
            nominal_seconds=nominal_seconds,
        )
