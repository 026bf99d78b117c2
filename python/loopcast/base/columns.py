"""Lines of text for a terminal."""


def printable(lines: list[str]) -> str:
    """A name in the user's program must not start a line of its own, or steer the terminal."""
    return "\n".join("".join(c if c.isprintable() else repr(c)[1:-1] for c in x) for x in lines)


def columns(rows: list[list[str]], right: set[int]) -> list[str]:
    """Indented. `right` has the places of those that hold numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.rjust if place in right else str.ljust for place in range(len(widths))]
    cells = (zip(pads, row, widths, strict=True) for row in rows)
    return ["  " + "  ".join(pad(text, n) for pad, text, n in row).rstrip() for row in cells]
