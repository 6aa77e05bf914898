"""Files that people write by hand: configs, index lists, scp files."""

import sys
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator

from .source import Source


def numbered_lines(source: Source, *, comments: bool = True) -> Iterator[tuple[int, str]]:
    """The remaining lines that hold anything, trimmed, each with its number for `source.error`.

    Line ends of any system and byte-order marks are dropped, and so is what follows `#` if `comments`.
    """
    number, encoding = source.line_number or 1, sys.getfilesystemencoding()
    while text := source.read_lines():
        has_nul = b"\0" in text
        for line in text.removeprefix(BOM_UTF8).replace(b"\n" + BOM_UTF8, b"\n").splitlines():
            if has_nul and b"\0" in line:
                raise source.explained(source.error("expected UTF-8 text, found a NUL byte", number), "text")
            if content := (line.partition(b"#")[0] if comments else line).strip():
                yield number, content.decode(encoding, "surrogateescape")
            number += 1


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown `word`: "; did you mean X?", or nothing if none is close."""
    from difflib import get_close_matches

    close = get_close_matches(word.lower().replace("_", "-"), list(choices), n=1)
    return f"; did you mean {close[0]}?" if close else ""
