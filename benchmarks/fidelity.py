"""Whether single edits change the time as the model says. Only missing measurements are made."""

import json
import random
import statistics
from collections.abc import Iterator
from pathlib import Path

from common import UNSEEN, our_runs, publish
from pairs import Pair, agreement_table
from tvm.s_tir import Schedule

from loopcast.explaining.advice import legal_edits
from loopcast.explaining.explainer import Explainer
from loopcast.lowering.schedules import as_candidate, packed_nest
from loopcast.lowering.stock_rules import make_context
from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.machine import find_machine
from loopcast.measure.timing import CAREFUL, race
from loopcast.measure.trials import build_candidates
from loopcast.search.sketches import Breadth, Sketches, Task
from loopcast.workloads.workload import load_workload

STARTS, EDITS = 3, 6
# A program, followed by its edited versions.
Family = list[Schedule]


def by_decisions(module, explainer: Explainer, draw: random.Random) -> Iterator[Family]:
    """Random programs of the tuner's space, each with one decision drawn again."""
    context = make_context(module, explainer.target)
    sketches = Sketches(Task.of(context), context.generate_design_space(), Breadth.PRUNED)
    for _ in range(STARTS):
        start, sketch, programs = None, 0, {}
        for _ in range(300):
            sketch = sketch if start else draw.randrange(len(sketches))
            fresh = [list(pair) for pair in sketches.apply(sketch, [], draw.randrange(2**31))[0]]
            if start and fresh:
                changed = draw.choice(fresh)
                fresh = [changed if pair[0] == changed[0] else pair for pair in start]
            taken, program = sketches.apply(sketch, fresh, 0)
            is_new = program and program.fingerprint not in programs
            if is_new and (schedule := sketches.replay(sketch, taken)):
                programs[program.fingerprint], start = schedule, start or fresh
            if len(programs) > EDITS:
                break
        yield [*programs.values()]


def by_hand(module, explainer: Explainer, draw: random.Random) -> Iterator[Family]:
    """The function as it is, and after each step of the advice; each with random legal edits."""
    for _ in range(STARTS):
        edits = [*legal_edits(module, explainer)]
        weights = [1 / sum(e.edit.kind == each.edit.kind for e in edits) for each in edits]
        drawn = draw.choices(range(len(edits)), weights, k=2 * EDITS) if edits else []
        chosen = [edits[number].module for number in dict.fromkeys(drawn)][:EDITS]
        yield [Schedule(each) for each in (module, *chosen)]
        module = min(edits, key=lambda each: each.predicted_seconds).module if edits else module


def timed(family: Family, explainer: Explainer) -> list[tuple[str, float]]:
    """Each program's packed nest and time. Empty if the unedited program fails."""
    builds = build_candidates([*map(as_candidate, family)], explainer.target, 20)
    sound = [each for each in builds if not each.build.failure]
    effort = CAREFUL._replace(loser_seconds=CAREFUL.contender_seconds)
    outcomes = race([each.kernel for each in sound], 1, effort, 10)
    for each in builds:
        remove_artifact(each.build.path)
    if not sound or sound[0] is not builds[0] or not outcomes[0].seconds:
        return []
    pairs = zip(sound, outcomes, strict=True)
    return [(packed_nest(b.candidate.sch).hex(), each.seconds) for b, each in pairs if each.seconds]


def measurements(name: str, source, explainer: Explainer, folder: Path) -> list:
    path = folder / f"{source.__name__}-{name}.json"
    if not path.exists():
        families = source(load_workload(name).module, explainer, random.Random(name))
        found = [timed(family, explainer) for family in families]
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(found))
    return json.loads(path.read_text())


def results(names: list[str], folder: Path, weights: str | None = None) -> list[str]:
    explainer = Explainer(find_machine(None, None, [1], None, None), weights)
    pairs: dict[str, list[Pair]] = {}
    ratios = []
    for title, source in (("A tuner's decision", by_decisions), ("An edit by hand", by_hand)):
        for name in names:
            for family in filter(None, measurements(name, source, explainer, folder)):
                times = [(explainer.seconds(bytes.fromhex(nest)), time) for nest, time in family]
                ratios += [predicted / measured for predicted, measured in times]
                changes = [Pair(p / times[0][0], m / times[0][1]) for p, m in times[1:]]
                pairs.setdefault(title, []).extend(changes)
    return [
        agreement_table("Change", pairs),
        f"Over all {len(ratios)} programs, the predicted time is off by a median of "
        f"**{statistics.median(abs(ratio - 1) for ratio in ratios):.0%}** of the measured one. "
        f"The median of their ratios is {statistics.median(ratios):.2f}.",
    ]


if __name__ == "__main__":
    parts = results(UNSEEN, our_runs("fidelity"))
    publish("fidelity", "Single edits on this CPU", *parts, for_each_cpu=True)
