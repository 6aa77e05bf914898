"""Index lists as people type them: one `n t [x]` a line, or ranges such as `[ (0,-1:10), (1,-1:10) ]`."""

import re
from collections.abc import Iterable
from contextlib import suppress
from io import BytesIO
from math import prod

import numpy as np

from ..errors import ThconvError, located
from ..formats.limits import MAX_ROWS, MAX_TEXT_BYTES, check_limit
from ..formats.text import numbered_lines
from ..formats.tokens import Reader
from .indexes import as_indexes
from .limits import INT32_MAX, INT32_MIN

_INTEGER = re.compile(r"\s*[+-]?[0-9]{1,18}\s*", re.ASCII)
_ONLY_INTEGERS = re.compile(rb"[-+0-9][-+0-9 \t\r\n]*")
_RANGE_TOKEN = re.compile(r"\([^()]*\)|[\[\]]|[^\s,][^()\[\]]*")

Lines = list[tuple[int, str]]  # those that hold anything, each with its number


def read_index_text(reader: Reader) -> np.ndarray:
    """The rest of a file. A plain table of integers, which may be very long, is parsed in one call."""
    lines_before = b"\n" * ((reader.line_number or 1) - 1)
    text = reader.read_through(b"\0", MAX_TEXT_BYTES)
    if _ONLY_INTEGERS.fullmatch(text):
        with suppress(ValueError, ThconvError):  # Only some lines have an x, or one has a fault.
            return as_indexes(np.loadtxt(BytesIO(text), np.int64, ndmin=2))
    return parse_index_text(
        list(numbered_lines(Reader.from_bytes(lines_before + text, reader.name))), reader.name
    )


def parse_index_text(lines: Lines, name: str) -> np.ndarray:
    if lines and lines[0][1].startswith(("[", "(")):
        return _parse_ranges(lines, name)
    return _parse_rows(lines, name)


def _parse_rows(lines: Lines, name: str) -> np.ndarray:
    rows = []
    for number, line in lines:
        with located(f"{name}, line {number}"):
            words = line.split()
            if len(words) not in (2, 3):
                raise ThconvError(f"expected 'n t' or 'n t x', with spaces between, found {line[:40]!r}")
            rows.append([*map(parse_int32, words), 0][:3])
    return as_indexes(rows)


def _parse_ranges(lines: Lines, name: str) -> np.ndarray:
    """Every range is measured before any is spelt out, so that an absurd one costs nothing."""
    boxes, total, in_brackets = [], 0, False
    for number, line in lines:
        with located(f"{name}, line {number}"):
            for token in _RANGE_TOKEN.findall(line):
                if token == ("]" if in_brackets else "["):
                    in_brackets = not in_brackets
                    continue
                boxes.append(_parse_box(token))
                total += prod(map(len, boxes[-1]))
                check_limit("the length of the index list", total, MAX_ROWS)
    if in_brackets:
        raise ThconvError(f"{name}: expected the ']' that closes the index list, but the input ends")
    return as_indexes(np.concatenate([_spell_out(box) for box in boxes]) if boxes else [])


def _parse_box(token: str) -> list[range]:
    """The n, t and x that `(0:3,0:9:3)` covers."""
    if "..." in token:
        raise ThconvError(
            "the list holds '...': Kaldi's log left out its middle, so write the ranges in full"
        )
    fields = token[1:-1].split(",")
    if not (token.startswith("(") and token.endswith(")") and len(fields) in (2, 3)):
        raise ThconvError(f"expected (n,t) or (n,t,x), such as (0:3,-1:10), found {token[:40]!r}")
    return [*map(_parse_range, fields), range(1)][:3]


def _parse_range(text: str) -> range:
    values = [parse_int32(word) for word in text.split(":")]
    first = values[0]
    last = values[1] if len(values) > 1 else first
    step = values[2] if len(values) > 2 else 1
    if len(values) > 3 or last < first or step < 1:
        raise ThconvError(
            f"expected first:last or first:last:step, rising by a positive step, found {text.strip()[:40]!r}"
        )
    return range(first, last + 1, step)


def _spell_out(box: Iterable[range]) -> np.ndarray:
    axes = [np.arange(axis.start, axis.stop, axis.step).astype(np.int32) for axis in box]
    return np.stack(np.meshgrid(*axes, indexing="ij", copy=False), axis=-1).reshape(-1, 3)


def parse_int32(word: str) -> int:
    if not _INTEGER.fullmatch(word) or not INT32_MIN <= int(word) <= INT32_MAX:
        raise ThconvError(f"expected a 32-bit integer, found {word.strip()[:40]!r}")
    return int(word)
