"""Aligned lines of text."""

from collections.abc import Iterable, Mapping, Sequence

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
    return [f"  {_GAP.join(cells)}".rstrip() for cells in zip(*columns, strict=True)]
