"""Training's state beside its output, so that a run that was killed goes on where it was."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from time import monotonic

from loopcast.base.files import partial_of, replacing
from loopcast.base.versions import VERSION
from loopcast.model.corpus import Group
from loopcast.training.recipe import Recipe

_INTERVAL_SECONDS = 2.0


def checkpoint_path(out: Path) -> Path:
    return out.with_name(f"{out.name}.checkpoint")


class Checkpoint:
    """The file starts with a digest of the run and the state, so a stale or cut one is ignored."""

    def __init__(self, out: Path, recipe: Recipe, groups: Sequence[Group]) -> None:
        self._path = checkpoint_path(out)
        self._saved = monotonic()
        self._run = hashlib.sha256(f"{VERSION} {recipe}".encode())
        for group in groups:
            self._run.update(group.workload.encode() + group.seconds.tobytes())
        if Path(recipe.start_from).is_file():
            self._run.update(Path(recipe.start_from).read_bytes())

    def _digest(self, state: bytes) -> bytes:
        return hashlib.sha256(self._run.digest() + state).digest()

    def read(self) -> bytes:
        """The saved state, or nothing if no checkpoint belongs to this run."""
        stored = self._path.read_bytes() if self._path.exists() else b""
        digest, state = stored[: self._run.digest_size], stored[self._run.digest_size :]
        return state if digest == self._digest(state) else b""

    def offer(self, state: bytes) -> None:
        if monotonic() - self._saved >= _INTERVAL_SECONDS:
            with replacing(self._path) as partial:
                partial.write_bytes(self._digest(state) + state)
            self._saved = monotonic()

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)
        partial_of(self._path).unlink(missing_ok=True)
