"""Kaldi's matrices and vectors, in text and in binary. In memory they are writable float32 arrays."""

import re
import struct
from collections.abc import Iterable, Iterator
from math import prod
from typing import Literal, TypeAlias

import numpy as np

from .limits import MAX_ELEMENTS, MAX_TEXT_BYTES
from .source import Source, quote

Kind: TypeAlias = Literal["matrix", "vector", "matrix or vector"]

# By token: the layout of the sizes, then the bytes that follow for each column and for each value.
_FORMS = {
    b"FM": ("<xixi", 0, 4),
    b"DM": ("<xixi", 0, 8),
    b"FV": ("<xi", 0, 4),
    b"DV": ("<xi", 0, 8),
    b"CM": ("<8xii", 8, 1),
    b"CM2": ("<8xii", 0, 2),
    b"CM3": ("<8xii", 0, 1),
}
FLOAT_MATRIX_HEADER = rb"FM \x04[\s\S]{4}\x04[\s\S]{4}"  # a pattern, for short cuts to the usual form
_ROW_END = re.compile(rb"[\r;]")
_NUMBER = re.compile(rb"[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)", re.IGNORECASE)
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # the least value that rounds to infinity
_TRUSTED_BYTES = 1 << 24
_VALUES_A_WRITE = 1 << 16


def read_array(source: Source, kind: Kind) -> np.ndarray:
    """A matrix or vector. An empty matrix is 0 x 0, whatever its header says."""
    return _read_binary(source, kind) if source.binary else _read_text(source, kind)


def read_float_matrix(source: Source, header: bytes) -> np.ndarray:
    """The rest of a binary matrix whose FLOAT_MATRIX_HEADER has been read."""
    source.binary = True
    return _read_data(source, header, struct.unpack("<4xixi", header), 0, 4)


def parse_float(word: bytes) -> float | None:
    """The value of a number as C prints it; None for anything else, or if float32 cannot hold it."""
    if not _NUMBER.fullmatch(word):
        return None
    value = float(word)
    return None if abs(value) >= _FLOAT32_OVERFLOW and b"n" not in word.lower() else value


def encode_array(array: np.ndarray, binary: bool) -> Iterable[bytes | memoryview]:
    """The bytes that Kaldi writes for a matrix or vector, in pieces."""
    array = np.ascontiguousarray(array, "<f4")
    if array.size == 0:
        array = array.reshape((0,) * array.ndim)
    if not binary:
        return _encode_text(array)
    if array.ndim == 2:
        return struct.pack("<4siBi", b"FM \4", len(array), 4, array.shape[1]), array.data
    return struct.pack("<4si", b"FV \4", len(array)), array.data


def _encode_text(array: np.ndarray) -> Iterator[bytes]:
    if array.ndim == 1 or array.size == 0:
        yield b" [ " + b"%.7g " * array.size % tuple(array.ravel().tolist()) + b"]\n"
        return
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
    if token not in _FORMS:
        raise source.unexpected(f"a {kind}")
    layout, column_bytes, value_bytes = _FORMS[token]
    found = "vector" if token.endswith(b"V") else "matrix"
    if found not in kind:
        raise source.error(f"expected a {kind}, found a {found}")
    sizes = source.read_bytes(len(token) + 1 + struct.calcsize(layout), f"a {found}'s size")[len(token) + 1 :]
    shape = struct.unpack(layout, sizes)
    if not token.startswith(b"CM") and sizes[::5] != b"\4" * len(shape):
        raise source.unexpected(f"the size of a {found}", sizes)
    if token.startswith(b"CM") and 0 in shape:
        source.skip(b"\0\0\0\0")  # Kaldi writes an empty one with four bytes too many
    with np.errstate(all="ignore"):
        return _read_data(source, token + b" " + sizes, shape, column_bytes, value_bytes)


def _read_data(
    source: Source, header: bytes, shape: tuple[int, ...], column_bytes: int, value_bytes: int
) -> np.ndarray:
    count = prod(shape)
    if shape[0] < 0 or shape[-1] < 0 or count > MAX_ELEMENTS:
        rule = "sizes cannot be negative" if min(shape) < 0 else f"the limit is {MAX_ELEMENTS} values"
        raise source.error(f"the header claims {describe_shape(shape)}, but {rule}")
    if count == 0:
        return np.zeros((0,) * len(shape), np.float32)
    data = read_block(source, shape[-1] * column_bytes + count * value_bytes)
    if header.startswith(b"F"):
        return np.ndarray(shape, "<f4", data)
    from .kaldiio_codec import decode  # only here, as most commands can start without it

    return decode(header, shape, data)


def read_block(source: Source, size: int) -> np.ndarray:
    """The `size` bytes that a header has announced. A large claim is first held against the file's size."""
    found = source.bytes_left() if size > _TRUSTED_BYTES else None
    if found is None or found >= size:
        try:
            block = np.empty(size, np.uint8)
        except MemoryError:
            raise source.error(f"the header claims {size} bytes, more than there is memory for") from None
        if (found := source.read_into(block.data)) == size:
            return block
    raise source.error(f"the header claims {size} bytes of data, but the input ends after {found}")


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
