"""Kaldi's matrices and vectors, in text and in binary. In memory they are writable float32 arrays."""

import re
import struct
from collections.abc import Iterator
from math import prod
from typing import Literal, TypeAlias

import numpy as np

from . import kaldiio_codec
from .limits import MAX_ELEMENTS, MAX_TEXT_BYTES
from .source import Source, quote

Kind: TypeAlias = Literal["matrix", "vector", "matrix or vector"]

_PLAIN = {b"FM": (2, 4), b"DM": (2, 8), b"FV": (1, 4), b"DV": (1, 8)}  # axes, and bytes a value
_COMPRESSED = {b"CM": (8, 1), b"CM2": (0, 2), b"CM3": (0, 1)}  # bytes a column, and bytes a value
_ROW_END = re.compile(rb"[\r;]")
_NUMBER = re.compile(rb"[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)", re.IGNORECASE)
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # the least value that rounds to infinity
_VALUES_A_WRITE = 1 << 16


def read_array(source: Source, kind: Kind) -> np.ndarray:
    """A matrix or vector. An empty matrix is 0 x 0, whatever its header says."""
    return _read_binary(source, kind) if source.binary else _read_text(source, kind)


def parse_float(word: bytes) -> float | None:
    """The value of a number as C prints it; None for anything else, or if float32 cannot hold it."""
    if not _NUMBER.fullmatch(word):
        return None
    value = float(word)
    return None if abs(value) >= _FLOAT32_OVERFLOW and b"n" not in word.lower() else value


def encode_array(array: np.ndarray, binary: bool) -> Iterator[bytes]:
    """The bytes that Kaldi writes for a matrix or vector, in pieces."""
    array = np.asarray(array, np.float32)
    if array.size == 0:
        array = array.reshape((0,) * array.ndim)
    if binary:
        yield from kaldiio_codec.encode_plain(array)
    elif array.ndim == 1 or array.size == 0:
        yield b" [ " + b"%.7g " * array.size % tuple(array.ravel().tolist()) + b"]\n"
    else:
        row_format = b"\n  " + b"%.7g " * array.shape[1]
        step = max(1, _VALUES_A_WRITE // array.shape[1])
        yield b" ["
        for start in range(0, len(array), step):
            rows = array[start : start + step]
            yield row_format * len(rows) % tuple(rows.ravel().tolist())
        yield b"]\n"


def same_shape(one: np.ndarray, other: np.ndarray) -> bool:
    """Text does not tell a vector from a matrix of one row, so neither does this."""
    return one.size == other.size == 0 or np.atleast_2d(one).shape == np.atleast_2d(other).shape


def describe_shape(shape: tuple[int, ...]) -> str:
    return f"a {shape[0]} x {shape[1]} matrix" if len(shape) == 2 else f"a vector of {shape[0]}"


def _read_binary(source: Source, kind: Kind) -> np.ndarray:
    token = source.peek_word()
    if token not in _PLAIN and token not in _COMPRESSED:
        raise source.unexpected(f"a {kind}")
    found = "vector" if token.endswith(b"V") else "matrix"
    if found not in kind:
        raise source.error(f"expected a {kind}, found a {found}")
    source.read_bytes(len(token) + 1, f"a {kind}")
    return _read_plain(source, token) if token in _PLAIN else _read_compressed(source, token)


def _read_plain(source: Source, token: bytes) -> np.ndarray:
    num_axes, value_bytes = _PLAIN[token]
    header = source.read_bytes(5 * num_axes, "the size of a matrix or vector")
    if header[::5] != b"\4" * num_axes:
        raise source.unexpected("the size of a matrix or vector", header)
    shape = struct.unpack("<" + "xi" * num_axes, header)
    count = _checked_count(source, shape)
    if count == 0:
        return np.zeros((0,) * num_axes, np.float32)
    data = source.read_array(count * value_bytes, "u1", describe_shape(shape))
    return kaldiio_codec.decode_plain(token, shape, data)


def _read_compressed(source: Source, token: bytes) -> np.ndarray:
    column_bytes, value_bytes = _COMPRESSED[token]
    header = source.read_bytes(16, "the header of a compressed matrix")
    shape = struct.unpack("<8xii", header)
    count = _checked_count(source, shape)
    if count == 0:
        source.skip(b"\0\0\0\0")  # Kaldi writes an empty one with four bytes too many
        return np.zeros((0, 0), np.float32)
    data = source.read_array(shape[1] * column_bytes + count * value_bytes, "u1", describe_shape(shape))
    return kaldiio_codec.decode_compressed(token, header, data)


def _checked_count(source: Source, shape: tuple[int, ...]) -> int:
    count = prod(shape)
    if min(shape) < 0:
        raise source.error(f"the header claims {describe_shape(shape)}, but sizes cannot be negative")
    if count > MAX_ELEMENTS:
        raise source.error(f"the header claims {describe_shape(shape)}; the limit is {MAX_ELEMENTS} values")
    return count


def read_bracketed(source: Source, what: str) -> bytes:
    """The text between `[` and `]`."""
    source.skip_space()
    if not source.skip(b"["):
        raise source.unexpected(f"{what}, which starts with '['")
    text = source.read_through(b"]", MAX_TEXT_BYTES)
    if not text.endswith(b"]"):
        raise source.unexpected(f"the ']' that closes {what}")
    return text[:-1]


def _read_text(source: Source, kind: Kind) -> np.ndarray:
    text = read_bracketed(source, f"a {kind}")
    rows = [row for row in text.replace(b";", b"\n").splitlines() if row.strip()]
    try:
        values = np.loadtxt(rows, comments=None, ndmin=2, encoding="ascii") if rows else np.zeros((0, 0))
    except ValueError:
        raise _find_fault(source, text) from None
    if np.any(np.isfinite(values) & (abs(values) >= _FLOAT32_OVERFLOW)):
        raise _find_fault(source, text)
    matrix = values.astype(np.float32)
    if kind == "vector" and len(matrix) > 1:
        raise source.error(f"expected a vector, on one line, found {describe_shape(matrix.shape)}")
    # Kaldi starts a matrix's rows on new lines, and keeps a vector on the line of its bracket.
    on_one_line = len(matrix) <= 1 and b"\n" not in text
    return matrix.ravel() if kind == "vector" or (kind != "matrix" and on_one_line) else matrix


def _find_fault(source: Source, text: bytes) -> Exception:
    """The error for the first bad number or ragged row in a matrix that has just been read."""
    last_line, width = source.line_number, None
    lines = text.split(b"\n")
    for index, line in enumerate(lines, 1 - len(lines)):
        number = last_line and last_line + index
        for words in filter(None, map(bytes.split, _ROW_END.split(line))):
            for word in words:
                if parse_float(word) is None:
                    return source.error(f"expected a float32 number or ']', found {quote(word)}", number)
            width = width or len(words)
            if len(words) != width:
                return source.error(f"this row has {len(words)} values, but the first has {width}", number)
    return source.error("expected rows of numbers between the brackets")
