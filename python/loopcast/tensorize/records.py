"""The records of src/tensorize/intrinsics.c."""

import dataclasses
import json
import re
from collections.abc import Iterator

import tvm
from tvm.target import Target

from loopcast.base.native import library


@dataclasses.dataclass(frozen=True)
class Intrinsic:
    name: str
    family: str
    needs: str
    factors: list[str]
    sum: str
    widened: str
    lanes: int
    depth: int
    callee: str
    evidence: str

    @property
    def gpu(self) -> bool:
        return self.family != "vectors"

    @property
    def is_confirmed(self) -> bool:
        """If not, its programs and the interpreter could misread the specification alike."""
        return self.family != "wgmma"

    @property
    def needs_bounded_pairs(self) -> bool:
        return "," in self.callee

    def runs_on(self, target: Target) -> bool:
        if self.gpu:
            arch = re.match(r"sm_(\d+)", str(target.attrs.get("arch", "")))
            number, least = int(arch[1] if arch else 0), int(self.needs.removesuffix("a"))
            fits = number == least if self.needs.endswith("a") else number >= least
            return target.kind.name == "cuda" and fits
        features = self.needs.split(",")
        return target.kind.name == "llvm" and tvm.target.codegen.target_has_features(
            features, target
        )

    def variants(self) -> Iterator[str]:
        """The suffixes of its registered names. A plain multiply-add needs no registration."""
        if self.family == "mma":
            yield from (*self._pipelined_variants(), *self._load_variants())
        elif self.family == "wgmma":
            for lanes in (64, 128, 192, 256):
                yield from (f"{lanes}.{each}" for each in self._pipelined_variants())
        elif self.family == "wmma":
            yield from ("fill", "store", "load.mk", "load.km", "load.kn", "load.nk")
            yield from (f"sum.{axes}.{n}" for axes in ("mkn", "mnk", "kmn") for n in "01")
        elif self.callee:
            orders = {".".join(self.factors), ".".join(self.factors[::-1])}
            yield from (f"{order}.{n}" for order in sorted(orders) for n in "01")

    @property
    def _is_on_bytes(self) -> bool:
        """Bytes are neither transposed nor swizzled."""
        return self.factors[0].endswith("int8")

    def _pipelined_variants(self) -> Iterator[str]:
        yield from ("take", "fill.1", "fill.2", "fill.3", "fill.4")
        for dtype in sorted({*self.factors}):
            for axes in ("mnk",) if self._is_on_bytes else ("mnk", "mkn", "kmn"):
                yield from (f"sum.{axes}.{dtype}.{n}" for n in "01")

    def _load_variants(self) -> Iterator[str]:
        for dtype in sorted({*self.factors}):
            for axes in ("mk", "nk") if self._is_on_bytes else ("mk", "nk", "km", "kn"):
                yield f"load.{axes}.{dtype}.padded"
                yield from () if self._is_on_bytes else [f"load.{axes}.{dtype}.swizzled"]


INTRINSICS = {each["name"]: Intrinsic(**each) for each in json.loads(str(library.intrinsics()))}
