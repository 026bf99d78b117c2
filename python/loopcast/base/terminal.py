"""Lines of text for a terminal, in which a user's names stay plain text."""

import sys

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text


def escaped(text: str) -> str:
    """A name in the user's program must not start a line of its own, or steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def printable(lines: list[str]) -> str:
    return "\n".join(map(escaped, lines))


def table(rows: list[list[str]], right: set[int]) -> list[str]:
    """Indented lines, never wrapped or cut. `right` has the indices of right-aligned columns."""
    places = range(len(rows[0]) if rows else 0)
    columns = (Column(justify="right" if i in right else "left", no_wrap=True) for i in places)
    grid = Table(*columns, box=None, show_header=False, padding=(0, 0, 0, 2))
    for row in rows:
        grid.add_row(*(Text(escaped(cell)) for cell in row))
    lines = (
        Console(width=sys.maxsize, height=len(rows)).render_lines(grid, pad=False) if rows else []
    )
    return ["".join(segment.text for segment in line).rstrip() for line in lines]
