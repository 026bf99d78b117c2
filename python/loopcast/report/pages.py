"""The pages of `explain`, `tune` and `compare`. They hold no script, and load nothing."""

import collections
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, tostring

from loopcast.base.files import replacing
from loopcast.report import charts, program
from loopcast.report.layers import model_sections
from loopcast.report.markup import Part, legend, section, table, tag
from loopcast.wording import explanations as words
from loopcast.wording import layers, summaries

Result = dict[str, Any]


def _write(path: Path, title: str, lead: list[str], sections: list[Element | None]) -> None:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width"),
        tag("title", title),
        tag("style", Path(__file__).with_name("style.css").read_text()),
    )
    header = tag("header", tag("h1", title), *(tag("p", line) for line in lead))
    page = tag("html", head, tag("body", header, tag("main", *sections)), lang="en")
    with replacing(path) as partial:
        partial.write_bytes(b"<!doctype html>\n" + tostring(page, "utf-8", "html"))


def _chart(title: str, svg: Element | None, *notes: Part) -> Element | None:
    return None if svg is None else section(title, svg, *notes, is_wide=False)


def _agreement(entries: list[Result]) -> Element | None:
    note = tag("p", "The model has not been adapted to these times.")
    return _chart("Predicted against measured", charts.agreement(entries), note)


def _roofline(account: Result, entries: list[Result], *notes: Part) -> Element | None:
    keys = legend(measured="measured", predicted="predicted")
    return _chart("Roofline", charts.roofline(account["roofline"], entries), keys, *notes)


def _edits(heading: str, advice: list[Result] | None, lead: list[str]) -> Element | None:
    parts: list[Part] = [tag("p", line) for line in lead]
    for number, each in enumerate(advice or (), 1):
        title = tag("b", f"{number}. {each['block']}: {each['text']}.")
        parts += [tag("p", title, f" {words.gains(each)}."), tag("pre", "\n".join(each["lines"]))]
    return section(heading, *parts) if parts else None


def _tasks(summary: Result | None) -> Element | None:
    if not summary or "tasks" not in summary:
        return None
    header, *rows = summaries.coverage_rows(summary["tasks"])
    return section("Tasks", table(header, rows, range(1, 6)))


def write_explanation(path: Path, result: Result, summary: Result | None) -> None:
    """`summary` is that of the folder that was explained."""
    by_block = collections.defaultdict(list)
    for cause in result["causes"]:
        by_block[cause["block"]].append(cause)
    bars = program.stacked_bars([*by_block.items()], is_shared=True)
    applied = result["applied"]
    tried = applied["edits"] if applied else result["advice"] or ()
    edits = [{**each, "label": str(number)} for number, each in enumerate(tried, 1)]
    entries = [{**result, "label": "as it is" if edits else ""}, *edits]
    curve = charts.tuning_curve(result["history"], "tasks" in (summary or ()))
    lead = [f"On {words.machine(result)}: {words.times(result)}.", *words.caveats(result)]
    sections = [
        _chart("Tuning", curve, tag("p", "The line is the best so far.")),
        _agreement([*result["history"], *entries]),
        _roofline(result, entries, tag("p", words.roofline(result))),
        section("Causes", bars, program.causes_table(result)),
        _edits("Advice", result["advice"], []),
        applied and _edits("Edits, applied in turn", applied["edits"], words.outcome(applied)),
        section("Loops", program.annotated_nest(result)),
        section("Program graph", program.program_graph(result)),
        _tasks(summary),
    ]
    title = result["name"]
    if model := result["model"]:
        heaviest = section(
            f"The heaviest kernel, on its own: {title}", *(tag("p", x) for x in lead)
        )
        sections = [*model_sections(model), heaviest, *sections]
        title, lead = model["name"], layers.headline(result)
    _write(path, title, [*(summaries.headline(summary) if summary else ()), *lead], sections)


def _contrasts(result: Result) -> Element | None:
    parts: list[Part] = []
    for title, changes in words.contrasts(result):
        rows = [
            [words.signed(c["seconds"]), c["term"].replace("_", " "), c["text"]] for c in changes
        ]
        parts += [tag("h3", title), table(["Change", "Term", "Why"], rows, (0,))]
    return section("Differences", *parts) if parts else None


def write_comparison(path: Path, result: Result) -> None:
    accounts = [result["baseline"], *result["schedules"]]
    entries = [{**each, "label": str(number)} for number, each in enumerate(accounts)]
    header, *rows = words.standings(result)
    rows = [[str(number), *row] for number, row in enumerate(rows)]
    named = [(f"{each['label']}. {each['name']}", each) for each in entries]
    # On one scale with the baseline, a good schedule's bar would be too thin to see.
    bars = program.stacked_bars([(name, each["causes"]) for name, each in named], is_shared=False)
    sections = [
        section(
            "Times", table(["", *header], rows, range(2, len(header) + (header[-1] != "Check")))
        ),
        *(
            _chart(f"Tuning of {each['label']}", charts.tuning_curve(each["history"], True))
            for each in entries[1:]
        ),
        _agreement(entries),
        _roofline(result["baseline"], entries),
        section("Causes, as shares of each predicted time", bars),
        _contrasts(result),
    ]
    for name, each in named:
        views = (program.causes_table, program.annotated_nest, program.program_graph)
        sections.append(section(name, *(view(each) for view in views)))
    lead = [f"On {words.machine(result)}.", *words.caveats(result)]
    _write(path, "Schedules compared", lead, sections)
