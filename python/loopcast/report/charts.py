"""Charts with two axes, as SVG."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any
from xml.etree.ElementTree import Element

from loopcast.base.progress import duration
from loopcast.report.markup import tag

Point = tuple[float, float]

_WIDTH, _HEIGHT = 420, 280
_LEFT, _RIGHT, _TOP, _BOTTOM = 66, 400, 10, 238
_MOST_TICKS = 6


@dataclasses.dataclass(frozen=True)
class _Axis:
    title: str
    low: float
    high: float
    spell: Callable[[float], str]
    is_logarithmic: bool = True

    @staticmethod
    def around(title: str, values: Sequence[float], spell: Callable[[float], str]) -> "_Axis":
        return _Axis(title, min(values) / 1.6, max(values) * 1.6, spell)

    def share(self, value: float) -> float:
        scale = math.log if self.is_logarithmic else float
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))

    def ticks(self) -> list[float]:
        if not self.is_logarithmic:
            steps = (digit * 10**power for power in range(9) for digit in (1, 2, 5))
            step = next(each for each in steps if self.high / each <= _MOST_TICKS)
            return [*range(0, int(self.high) + 1, step)]
        powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
        for digits in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
            values = (digit * 10.0**power for power in powers for digit in digits)
            if len(ticks := [v for v in values if self.low <= v <= self.high]) <= _MOST_TICKS:
                break
        return ticks[:: math.ceil(len(ticks) / _MOST_TICKS) or 1]


class _Chart:
    def __init__(self, across: _Axis, up: _Axis) -> None:
        self._across, self._up = across, up
        self.svg = tag("svg", viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", class_="chart")
        for value in across.ticks():
            x = self._place((value, up.low))[0]
            self.svg.append(tag("path", d=f"M{x:.1f} {_TOP}V{_BOTTOM}", class_="grid"))
            self._text(across.spell(value), x=x, y=_BOTTOM + 15, text_anchor="middle")
        for value in up.ticks():
            y = self._place((across.low, value))[1]
            self.svg.append(tag("path", d=f"M{_LEFT} {y:.1f}H{_RIGHT}", class_="grid"))
            self._text(up.spell(value), x=_LEFT - 5, y=y + 4, text_anchor="end")
        self._text(across.title, x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 6, text_anchor="middle")
        turned = f"translate(11 {(_TOP + _BOTTOM) / 2}) rotate(-90)"
        self._text(up.title, transform=turned, text_anchor="middle")

    def _text(self, text: str, **attributes: str | float) -> None:
        self.svg.append(tag("text", text, **attributes))

    def _place(self, point: Point) -> Point:
        x = _LEFT + (_RIGHT - _LEFT) * self._across.share(point[0])
        return x, _BOTTOM - (_BOTTOM - _TOP) * self._up.share(point[1])

    def line(self, points: Sequence[Point], kind: str) -> None:
        places = " ".join(f"{x:.1f},{y:.1f}" for x, y in map(self._place, points))
        self.svg.append(tag("polyline", points=places, class_=kind))

    def dot(self, point: Point, hint: str, kind: str = "measured", label: str = "") -> None:
        x, y = self._place(point)
        self.svg.append(tag("circle", tag("title", hint), cx=x, cy=y, r=3.5, class_=kind))
        if label:
            self._text(label, x=x + 7, y=y + 4)


def tuning_curve(history: list[dict[str, Any]], is_model: bool) -> Element | None:
    """Times by trial. A model's trials are of many kernels, so only its total is drawn."""
    trials = [*enumerate(history, 1)]
    best = [(number, each["best_seconds"]) for number, each in trials if each["best_seconds"]]
    dots = [(n, each["measured_seconds"]) for n, each in trials if each["measured_seconds"]]
    dots = [] if is_model else dots
    if not best:
        return None
    across = _Axis("Trials", 0, len(history) + 0.5, "{:.0f}".format, is_logarithmic=False)
    chart = _Chart(across, _Axis.around("Time", [time for _, time in best + dots], duration))
    chart.line([(number + step, time) for number, time in best for step in (0, 0.5)], "roof")
    for number, time in dots:
        chart.dot((number, time), f"Trial {number}: {duration(time)}")
    return chart.svg


def agreement(entries: Sequence[dict[str, Any]]) -> Element | None:
    """Predicted against measured. An entry may have a `label`, and a `name` for its hint."""
    timed = [each for each in entries if each["measured_seconds"] and each["predicted_seconds"]]
    points = [(each["measured_seconds"], each["predicted_seconds"]) for each in timed]
    if not points:
        return None
    axis = _Axis.around("Measured", [time for point in points for time in point], duration)
    chart = _Chart(axis, dataclasses.replace(axis, title="Predicted"))
    chart.line([(axis.low, axis.low), (axis.high, axis.high)], "guide")
    for each, point in zip(timed, points, strict=True):
        hint = f"{duration(point[0])} measured, {duration(point[1])} predicted"
        hint = f"{each['name']}: {hint}" if "name" in each else hint
        chart.dot(point, hint, label=each.get("label", ""))
    return chart.svg


def _under_roofs(roofs: dict[str, Any], points: Sequence[Point]) -> _Chart:
    """With room for the points: operations a byte, and GFLOP/s."""
    peak, rate = roofs["operations_per_second"] / 1e9, roofs["bytes_per_second"] / 1e9
    title, ridge = f"Operations a byte, from {roofs['level']}", peak / rate
    intensities = [each * factor for each, _ in points for factor in (0.5, 2)]
    across = _Axis.around(title, [*intensities, ridge / 4, ridge * 4], "{:g}".format)
    speeds = [peak, rate * across.low, *(speed for _, speed in points)]
    chart = _Chart(across, _Axis.around("GFLOP/s", speeds, "{:,g}".format))
    chart.line([(across.low, rate * across.low), (ridge, peak), (across.high, peak)], "roof")
    return chart


def _speeds(work: dict[str, Any], entry: dict[str, Any]) -> list[tuple[Point, str]]:
    """The entry's places on the roofline, each with its kind."""
    operations, size = work["operations"], work["bytes"]
    times = [(entry[f"{kind}_seconds"], kind) for kind in ("predicted", "measured")]
    return [
        ((operations / size, operations / seconds / 1e9), kind)
        for seconds, kind in times
        if seconds and operations and size
    ]


def roofline(roofs: dict[str, Any], entries: Sequence[dict[str, Any]]) -> Element | None:
    """All entries compute one function, so they share its operation count."""
    if not (dots := [(*dot, each) for each in entries for dot in _speeds(roofs, each)]):
        return None
    chart = _under_roofs(roofs, [point for point, _, _ in dots])
    for point, kind, each in dots:
        is_last = kind == "measured" or not each["measured_seconds"]
        hint = f"{point[1]:.3g} GFLOP/s {kind}"
        chart.dot(point, hint, kind, each.get("label", "") if is_last else "")
    return chart.svg


def model_roofline(roofs: dict[str, Any], layers: Sequence[dict[str, Any]]) -> Element | None:
    """A layer that only moves data has no place on it."""
    if not (dots := [(*dot, each) for each in layers for dot in _speeds(each, each)]):
        return None
    chart = _under_roofs(roofs, [point for point, _, _ in dots])
    for point, kind, each in dots:
        chart.dot(point, f"{each['name']}: {point[1]:.3g} GFLOP/s {kind}", kind)
    return chart.svg
