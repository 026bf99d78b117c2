"""Elements of a page. All text goes through ElementTree, which escapes it."""

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

Part = Element | str | None


def tag(name: str, /, *parts: Part, **attributes: str | float) -> Element:
    """In an attribute's name `_` becomes a hyphen, and a trailing one, as in `class_`, goes."""
    element = Element(name)
    for key, value in attributes.items():
        text = value if isinstance(value, str) else f"{value:.5g}"
        element.set(key.rstrip("_").replace("_", "-"), text)
    for part in parts:
        if isinstance(part, Element):
            element.append(part)
        elif part and len(element):
            element[-1].tail = (element[-1].tail or "") + part
        elif part:
            element.text = (element.text or "") + part
    return element


def table(header: Sequence[str], rows: Iterable[Sequence[Part]], numbers: Iterable[int]) -> Element:
    """`numbers` has the indices of the columns that hold numbers."""
    kinds = ["number" if place in {*numbers} else "" for place in range(len(header))]

    def line(cell: str, parts: Sequence[Part]) -> Element:
        return tag("tr", *(tag(cell, p, class_=k) for p, k in zip(parts, kinds, strict=True)))

    return tag("table", line("th", header), *(line("td", row) for row in rows))


def section(title: str, *parts: Part, is_wide: bool = True) -> Element:
    return tag("section", tag("h2", title), *parts, class_="wide" if is_wide else "")


def legend(**labels: str) -> Element:
    """Each keyword is the CSS class that colours its label."""
    keys = (tag("span", tag("i", class_=kind), label) for kind, label in labels.items())
    return tag("p", *keys, class_="legend")
