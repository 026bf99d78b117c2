"""Whether a known flaw is the top cause, and whether the first advice helps."""

import math
import statistics

from common import UNSEEN, publish, table
from flawed import GPU_FLAWS, Flaw, cpu_flaws
from fresh_flaws import fresh_flaws

import loopcast
from loopcast.lowering.schedules import as_candidate
from loopcast.measure.timing import FINAL, race
from loopcast.measure.trials import build_candidates
from loopcast.targets.hardware import cpu_target, describe_local

SIZES = (384, 576)
LEAST_GAIN = 1.05
LANES = describe_local()["vector_bytes"] // 4
KNOWN_FLAWS, FRESH_FLAWS = cpu_flaws(LANES) + GPU_FLAWS, fresh_flaws(LANES)


def where(flaw: Flaw) -> dict:
    return {"threads": flaw.threads} if flaw.threads else {"device": "a100"}


def cost(flaw: Flaw, size: int) -> str:
    """The measured slowdown against the mended twin, which shows that the flaw is real."""
    if not flaw.threads:
        return "not run"
    pair = [as_candidate(make(size)) for make in (flaw.flawed, flaw.mended)]
    builds = build_candidates(pair, cpu_target(threads=flaw.threads), math.inf)
    flawed, mended = race([each.kernel for each in builds], flaw.threads, FINAL, 60)
    return f"{flawed.seconds / mended.seconds:.1f}x"


def diagnoses(flaws: list[Flaw], title: str) -> list[str]:
    rows = []
    for flaw, size in ((flaw, size) for flaw in flaws for size in SIZES):
        result, sound = (
            loopcast.explain(make(size), advice=0, **where(flaw))
            for make in (flaw.flawed, flaw.mended)
        )
        top = result["causes"][0]
        cause = f"`{top['term']}`, {top['seconds'] / result['predicted_seconds']:.0%}"
        predicted = f"{result['predicted_seconds'] / sound['predicted_seconds']:.1f}x"
        device = "CPU" if flaw.threads else "A100"
        found = "yes" if flaw.is_top_cause(result) else "**no**"
        rows.append([flaw.name, device, size, cause, found, predicted, cost(flaw, size)])
    found = sum(row[4] == "yes" for row in rows)
    return [
        f"## {title}",
        f"The flaw is the top cause in **{found} of {len(rows)}** kernels. The last columns are "
        "the time with the flaw, over that without.",
        table(["Flaw", "Device", "Size", "Top cause", "Found", "Predicted", "Measured"], rows),
    ]


def first_advice(name: str, source: object, threads: int) -> tuple[list[object], float | None]:
    advice = loopcast.explain(source, threads=threads, advice=1, measure=True)["advice"]
    if not advice:
        return [name, threads, "none", "", ""], None
    gains = [advice[0][f"{kind}_speedup"] or 0 for kind in ("predicted", "measured")]
    return [name, threads, advice[0]["text"], *(f"{gain:.2f}x" for gain in gains)], gains[1]


def main() -> None:
    fresh = diagnoses(FRESH_FLAWS, "Kernels that were written after the rules")
    known = diagnoses(KNOWN_FLAWS, "Kernels that the rules were developed on")
    cases = [(f"`{name}`", name, 1) for name in UNSEEN]
    cases += [(f"`{name}`", name, 2) for name in UNSEEN[::3]]
    on_cpu = [each for each in KNOWN_FLAWS + FRESH_FLAWS if each.threads]
    cases += [(each.name, each.flawed(SIZES[0]), each.threads) for each in on_cpu]
    rows, gains = zip(*(first_advice(*case) for case in cases), strict=True)
    given = [each for each in gains if each is not None]
    publish(
        "diagnosis",
        "Flaws and advice",
        *fresh,
        *known,
        "## Advice",
        f"Of {len(gains)} cases, {len(given)} get advice. The first gains 5% or more in "
        f"**{sum(each >= LEAST_GAIN for each in given)} of {len(given)}**; the median speed-up is "
        f"{statistics.median(given):.1f}x.",
        table(["Kernel", "Threads", "First advice", "Predicted", "Measured"], rows),
    )


if __name__ == "__main__":
    main()
