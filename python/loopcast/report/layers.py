"""The parts of a page that show a whole model."""

from xml.etree.ElementTree import Element

from loopcast.base.progress import duration
from loopcast.base.terminal import escaped
from loopcast.report import charts, program
from loopcast.report.markup import Part, legend, section, table, tag
from loopcast.wording import layers as words
from loopcast.wording.explanations import Result

_MOST_BARS, _MOST_DETAILS = 20, 4


def _details(entry: Result, *first: Part) -> Element:
    """Its name, which opens to its causes and gains."""
    causes = (f"{duration(c['seconds'])} predicted: {c['text']}" for c in entry["causes"])
    gains = (f"{duration(g['seconds'])} to gain: {g['text']}" for g in entry["gains"])
    lines = [*[*causes][:_MOST_DETAILS], *[*gains][:_MOST_DETAILS]]
    paragraphs = (tag("p", escaped(line)) for line in lines)
    return tag("details", tag("summary", escaped(entry["name"])), *first, *paragraphs)


def _layer_cells(layer: Result) -> list[Part]:
    nodes = (f"{each['position']}. {each['operator']} {each['name']}" for each in layer["nodes"])
    listed = tag("ul", *(tag("li", escaped(each)) for each in nodes))
    kernels = tag("p", escaped(f"Kernels: {', '.join(layer['kernels'])}"))
    return [_details(layer, listed, kernels), escaped(words.operators(layer))]


def _tallies(
    model: Result, entries: list[Result], titles: list[str], cells: list[list[Part]]
) -> Element:
    (header, *rows), numbers = words.tally_rows(model, entries)
    whole: list[list[Part]] = [
        [*own, *row[:-1], tag("span", row[-1])] for own, row in zip(cells, rows, strict=True)
    ]
    return table([*titles, *header], whole, [place + len(titles) for place in numbers])


def _bars(layers: list[Result]) -> Element:
    heaviest = sorted(layers, key=lambda each: -each["predicted_seconds"])[:_MOST_BARS]
    named = [(escaped(each["name"]), each["causes"]) for each in heaviest]
    bars = [(name, [{**cause, "block": name} for cause in causes]) for name, causes in named]
    return program.stacked_bars(bars, is_shared=True)


def _plain_table(header: list[str], rows: list[list[str]]) -> Element:
    return table(header, ([*map(escaped, row)] for row in rows), (0, 1))


def _charts(model: Result) -> list[Element]:
    layers = [each | {"name": escaped(each["name"])} for each in model["layers"]]
    level, found = model["roofline"]["level"], []
    if (roofline := charts.model_roofline(model["roofline"], layers)) is not None:
        note = f"The slope is that of {level}. Values that a nearer cache holds come faster."
        keys = legend(measured="measured", predicted="predicted")
        found.append(
            section("Layers on the roofline", roofline, keys, tag("p", note), is_wide=False)
        )
    if (agreement := charts.agreement(layers)) is not None:
        note = "Each is measured in the running model, and predicted on its own."
        title = "Layers, predicted against measured"
        found.append(section(title, agreement, tag("p", note), is_wide=False))
    return found


def model_sections(model: Result) -> list[Element]:
    layers, kernels = model["layers"], sorted(model["kernels"], key=lambda each: -each["share"])
    gains = _plain_table(["Share", "Time", "Remedy", "What", "Most in"], words.gain_rows(model))
    causes = _plain_table(
        ["Share", "Time", "Group", "Term", "Its largest case"], words.cause_rows(model)
    )
    of_layers = _tallies(model, layers, ["Layer", "Nodes"], [*map(_layer_cells, layers)])
    cells: list[list[Part]] = [[_details(each), each["status"]] for each in kernels]
    return [
        *_charts(model),
        section("What could still be gained, at most", gains),
        section(
            "Causes of the predicted time, in all and in the heaviest layers", causes, _bars(layers)
        ),
        section("Layers, in the order in which they run", of_layers),
        section(
            "Kernels, with all their calls", _tallies(model, kernels, ["Kernel", "Schedule"], cells)
        ),
    ]
