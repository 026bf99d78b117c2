"""Whether rounding explains the difference between an output and its reference."""

from typing import NamedTuple

import numpy as np

from loopcast.checking.inputs import is_float

# Right libraries of well-conditioned models stay below these, which need no further evidence.
_TIGHT = {"float64": 1e-12, "float32": 1e-5, "float16": 2e-3, "bfloat16": 1.6e-2}
# Below these, numbers are subnormal or near it, and have no relative precision.
_LEAST_SCALE = {"float64": 1e-290, "float32": 1e-30, "float16": 2.0**-14, "bfloat16": 1e-30}
# Values this far above the median, such as masked logits, do not set the scale of the others.
_OUTLIER = 16
_MEDIAN_SAMPLES = 10_007
# A library may be this much further off than any perturbed run, in this many times more elements.
_MARGIN = 2
# The same for its norm and its gain, each of which is a single number and so varies more.
_WHOLE_MARGIN = 3
# The error of one sum, such as a softmax's divisor, does scale a whole row.
_LEAST_GAIN = 1e-3
# An element this much nearer to a perturbed run than to the reference has made that run's choice.
_NEARER = 100
# However far the reference moves, a difference of this share of the output's norm is a failure.
# On int8 MiniLM, onnxruntime with and without its optimizations differ by up to 0.14.
_VISIBLE = 0.25


class Finding(NamedTuple):
    """`fault` is None if the output passes.

    `error` is its largest relative difference. If it took perturbed runs to pass, it is the
    difference's share of the output's norm.
    """

    error: float
    tolerance: float
    fault: str | None = None


def _scale(expected: np.ndarray) -> float:
    sizes = np.abs(expected[np.isfinite(expected) & (expected != 0)])
    if not sizes.size:
        return 0.0
    median = np.median(sizes[:: sizes.size // _MEDIAN_SAMPLES | 1].astype("float64"))
    return min(float(sizes.max()), _OUTLIER * float(median))


def _ranked(differences: np.ndarray, divisor: int = 1) -> np.ndarray:
    """The largest, the 2nd largest, the 4th and so on, with each rank divided by `divisor`."""
    ranks = 2 ** np.arange(differences.size.bit_length())
    return np.sort(differences)[-np.maximum(ranks // divisor, 1)]


def _number(value: np.generic) -> str:
    return f"{float(value):.7g}" if is_float(value.dtype) else str(value)


class Comparison:
    """Of one output. It starts with the tight bound, which `allow` may widen."""

    def __init__(self, actual: np.ndarray, expected: np.ndarray) -> None:
        self._actual, self._expected = actual, expected
        self.mismatch = None
        if actual.shape != expected.shape:
            self.mismatch = f"has the shape {actual.shape}, and not {expected.shape}"
        elif actual.dtype != expected.dtype and not (
            is_float(actual.dtype) and is_float(expected.dtype)
        ):
            self.mismatch = f"is {actual.dtype}, and not {expected.dtype}"
        if self.mismatch:
            return
        types = actual.dtype.name, expected.dtype.name
        self._wide = "float64" if {*types} - {"float32", "float16", "bfloat16"} else "float32"
        self._tight = max(_TIGHT.get(each, 0.0) for each in types)
        values = expected.astype(self._wide, copy=False).ravel()
        least = max(_scale(values), *(_LEAST_SCALE.get(each, 0.0) for each in types)) or 1.0
        self._scales = np.where(np.isfinite(values), np.maximum(np.abs(values), least), least)
        self._differences = self._between(actual, expected)
        self._limits: np.ndarray | None = None
        self._share_limit, self._gain_limit = self._tight, max(self._tight, _LEAST_GAIN)

    def _between(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Each element's difference, over its own size or the output's scale if that is larger."""
        left, right = left.ravel(), right.ravel()
        with np.errstate(all="ignore"):
            gaps = np.abs(
                left.astype(self._wide, copy=False) - right.astype(self._wide, copy=False)
            )
            if not is_float(left.dtype):
                gaps = np.maximum(gaps, 1)  # Large integers may differ and be equal as floats.
            gaps /= self._scales
            gaps[np.isnan(gaps)] = np.inf
            gaps[(left == right) | ((left != left) & (right != right))] = 0
        return gaps

    def allow(self, perturbed: np.ndarray, unperturbed: np.ndarray) -> None:
        """Takes in one run of a reference whose arithmetic was perturbed."""
        if self.mismatch or not perturbed.shape == unperturbed.shape == self._actual.shape:
            return
        moves = self._between(perturbed, unperturbed)
        # A near tie that went the other way.
        nearer = self._between(self._actual, perturbed)
        is_tie = (nearer < self._differences / _NEARER) & (moves > self._tight)
        self._differences[is_tie] = nearer[is_tie]
        moves[~np.isfinite(moves)] = 0
        limits = _MARGIN * _ranked(moves, _MARGIN)
        self._limits = np.maximum(limits, self._tight if self._limits is None else self._limits)
        share, gain = self._overall(moves, perturbed, unperturbed)
        self._share_limit = max(self._share_limit, _WHOLE_MARGIN * share)
        self._gain_limit = max(self._gain_limit, _WHOLE_MARGIN * abs(gain))

    def _overall(
        self, differences: np.ndarray, left: np.ndarray, right: np.ndarray
    ) -> tuple[float, float]:
        """The differences' share of the output's norm, and the gain: their share along the output.

        Rounding is as often up as down, so the gain shows a wrong scale that noise would hide.
        """
        values = np.nan_to_num(self._expected.astype("float64").ravel(), nan=0, posinf=0, neginf=0)
        gaps = np.where((left < right).ravel(), -1.0, 1.0) * differences * self._scales
        unit = max(np.abs(values).max(), np.abs(gaps).max()) or 1  # Squares must not overflow.
        values, gaps = values / unit, gaps / unit
        if not (norm := np.linalg.norm(values)):
            return (np.inf if gaps.any() else 0.0), 0.0
        return float(np.linalg.norm(gaps) / norm), float(gaps @ (values / norm) / norm)

    def _fault(self, limit: float, remark: str = "") -> str:
        count = (self._differences > limit).sum()
        worst = np.unravel_index(self._differences.argmax(), self._actual.shape)
        place = f"at {[*map(int, worst)]} it" if worst else "it"
        by = f" by more than {limit:.2g}" if limit else ""
        return (
            f"differs{by} in {count:,} of {self._actual.size:,} elements{remark}; "
            f"{place} is {_number(self._actual[worst])}, and not {_number(self._expected[worst])}"
        )

    def finding(self) -> Finding:
        if self.mismatch:
            return Finding(np.inf, 0.0, self.mismatch)
        error = float(self._differences.max(initial=0))
        if error <= self._tight:
            return Finding(error, self._tight)
        limits, errors = np.array([self._tight]), np.array([error])
        if self._limits is not None:
            limits, errors = self._limits, _ranked(self._differences)
        if (errors > limits).any():
            limit = float(limits[(errors > limits).argmax()])
            return Finding(error, limit, self._fault(limit))
        share, gain = self._overall(self._differences, self._actual, self._expected)
        tolerance = min(self._share_limit, _VISIBLE)
        if share > tolerance:
            remark = f", by {share:.2g} of its norm"
            if share <= self._share_limit:
                remark += " (on these inputs rounding moves the reference as far: try --inputs)"
            return Finding(share, tolerance, self._fault(self._tight, remark))
        if is_float(self._actual.dtype) and abs(gain) > self._gain_limit:
            remark = f", and is {1 + gain:.5g} times as large on the whole"
            return Finding(abs(gain), self._gain_limit, self._fault(self._tight, remark))
        return Finding(share, tolerance)
