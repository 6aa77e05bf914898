"""Files that people write by hand: configs, index lists, scp files."""

import os
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator

from .source import Source


def numbered_lines(source: Source, *, comments: bool = True) -> Iterator[tuple[int, str]]:
    """The remaining lines that hold anything, trimmed, each with its number for `source.error`.

    Line ends of any system and byte-order marks are dropped, and so is what follows `#` if `comments`.
    """
    for first, block in numbered_blocks(source):
        yield from lines_of(block, first, source, comments=comments)


def numbered_blocks(source: Source) -> Iterator[tuple[int, list[bytes]]]:
    """The remaining lines as they are, as many at a time as are at hand, with the number of the first."""
    number = source.line_number or 1
    while block := source.read_lines().splitlines():
        yield number, block
        number += len(block)


def lines_of(block: list[bytes], first: int, source: Source, *, comments: bool) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(block, first):
        if b"\0" in line:
            raise source.explained(source.error("expected UTF-8 text, found a NUL byte", number), "text")
        if content := (line.partition(b"#")[0] if comments else line).removeprefix(BOM_UTF8).strip():
            yield number, os.fsdecode(content)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown `word`: "; did you mean X?", or nothing if none is close."""
    from difflib import get_close_matches

    close = get_close_matches(word.lower().replace("_", "-"), list(choices), n=1)
    return f"; did you mean {close[0]}?" if close else ""
