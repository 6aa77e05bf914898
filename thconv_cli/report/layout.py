"""Aligned lines of text."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from .wording import printable

_GAP = "  "


def labelled(values: Mapping[str, str]) -> list[str]:
    """A line for each value that is not empty."""
    width = max(map(len, values))
    return [f"  {label:{width}}{_GAP}{printable(value)}" for label, value in values.items() if value]


def table(rows: Sequence[Mapping[str, str]], text_columns: Iterable[str] = ()) -> list[str]:
    """A header of the rows' keys, then the rows. Columns align to the right, unless they are text.

    A column that is empty in every row is left out.
    """
    to_the_left = set(text_columns)
    columns = []
    for header in rows[0] if rows else ():
        cells = [header, *(printable(row[header]) for row in rows)]
        if any(cells[1:]):
            align, width = str.ljust if header in to_the_left else str.rjust, max(map(len, cells))
            columns.append([align(cell, width) for cell in cells])
    lines: list[str] = []
    while columns:  # what a terminal cannot hold goes on below, beside the first column again
        count = max(
            2, sum(end <= _width() for end in accumulate(len(_GAP + column[0]) for column in columns))
        )
        lines += [""] * bool(lines) + [
            f"  {_GAP.join(cells)}".rstrip() for cells in zip(*columns[:count], strict=True)
        ]
        columns = [columns[0], *columns[count:]] if columns[count:] else []
    return lines


def fitted(line: str) -> str:
    """A line that is too long for the terminal, wrapped."""
    return line if len(line) <= _width() else textwrap.fill(line, _width(), subsequent_indent=" " * 6)


def _width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout and sys.stdout.isatty() else sys.maxsize
