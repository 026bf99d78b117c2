"""The parts of a page that show one program: its causes, its nest and its graph."""

from collections.abc import Sequence
from typing import Any
from xml.etree.ElementTree import Element

from loopcast.base.progress import duration
from loopcast.report.markup import Part, legend, table, tag
from loopcast.wording.explanations import main_causes

Account = dict[str, Any]

_GROUPS = ("compute", "memory", "overhead")
_ROW, _INDENT, _NODE_WIDTH, _LONGEST_LABEL = 24, 14, 210, 32


def _segment(cause: dict[str, Any], total: float) -> Element:
    share = cause["seconds"] / total
    hint = f"{cause['block']}, {duration(cause['seconds'])}: {cause['text']}"
    label = cause["term"].replace("_", " ") if share > 0.07 else ""
    return tag("span", label, class_=cause["group"], style=f"width:{share:.3%}", title=hint)


def stacked_bars(bars: Sequence[tuple[str, list[dict[str, Any]]]], is_shared: bool) -> Element:
    """A bar of causes for each name: on one scale, or each filling the width."""
    totals = [sum(cause["seconds"] for cause in causes) for _, causes in bars]
    rows = []
    for (name, causes), total in zip(bars, totals, strict=True):
        ordered = sorted(causes, key=lambda cause: _GROUPS.index(cause["group"]))
        segments = (_segment(cause, max(totals) if is_shared else total) for cause in ordered)
        rows += [tag("span", name), tag("div", *segments), tag("span", duration(total))]
    keys = legend(**{group: group for group in _GROUPS})
    return tag("div", tag("div", *rows, class_="bars"), keys)


def causes_table(account: Account) -> Element:
    rows: list[list[Part]] = [
        [
            f"{cause['seconds'] / account['predicted_seconds']:.1%}",
            duration(cause["seconds"]),
            tag("span", tag("i", class_=cause["group"]), cause["term"].replace("_", " ")),
            cause["block"],
            cause["text"],
        ]
        for cause in main_causes(account)
    ]
    return table(["Share", "Time", "Term", "Block", "Why"], rows, (0, 1))


def annotated_nest(account: Account) -> Element:
    rows = []
    for line in account["nest"]:
        share = line["seconds"] / account["predicted_seconds"]
        heat = tag("span", f"{share:.1%}", style=f"background-size:{share:.1%} 100%")
        code = tag("code", line["text"], style=f"padding-left:{2 * line['depth']}ch")
        rows += [heat, code]
    return tag("div", *rows, class_="nest")


def _node(label: str, x: float, y: float, kind: str) -> Element:
    shown = label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 1] + "…"
    box = tag("rect", x=x, y=y - 9, width=_NODE_WIDTH, height=18, rx=4, class_=kind)
    return tag("g", tag("title", label), box, tag("text", shown, x=x + 6, y=y + 4))


def _edge(start: tuple[float, float], end: tuple[float, float], kind: str) -> Element:
    (x0, y0), (x1, y1) = start, end
    if kind == "contains":
        path = f"M{x0 + 6} {y0 + 9}V{y1}H{x1}"
    elif kind == "produces_for":
        x0, x1 = x0 + _NODE_WIDTH, x1 + _NODE_WIDTH
        path = f"M{x0} {y0}C{x0 + 50} {y0} {x1 + 50} {y1} {x1} {y1}"
    else:
        x0, middle = x0 + _NODE_WIDTH, (x0 + _NODE_WIDTH + x1) / 2
        path = f"M{x0} {y0}C{middle} {y0} {middle} {y1:.1f} {x1} {y1:.1f}"
    return tag("path", d=path, class_=f"edge {kind}")


def program_graph(account: Account) -> Element:
    """Loops and blocks on the left, as they nest, and buffers on the right."""
    lines, buffers = account["nest"], account["buffers"]
    height = _ROW * max(len(lines), len(buffers), 1)
    right = _INDENT * max((line["depth"] for line in lines), default=0) + _NODE_WIDTH + 170
    loops = {source for source, _, kind in account["edges"] if kind == "contains"}
    places, nodes = {}, []
    for row, line in enumerate(lines):
        places[line["node"]] = place = (1 + _INDENT * line["depth"], _ROW * (row + 0.5))
        kind = "loop" if line["node"] in loops else "block"
        nodes.append(_node(line["text" if kind == "loop" else "name"], *place, kind))
    for row, name in enumerate(buffers):
        places[len(lines) + row] = place = (right, height * (row + 0.5) / len(buffers))
        nodes.append(_node(name, *place, "buffer"))
    edges = [_edge(places[a], places[b], kind) for a, b, kind in account["edges"]]
    width = right + _NODE_WIDTH + 1
    svg = tag("svg", *edges, *nodes, viewBox=f"0 0 {width} {height}", width=width, role="img")
    keys = legend(reads="reads", writes="writes", indexes="indexes", produces_for="produces for")
    return tag("div", svg, keys, class_="graph")
