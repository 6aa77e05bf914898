"""Kaldi's matrices and vectors, in text and in binary. In memory they are writable, and as a rule float32."""

import re
import struct
from collections.abc import Iterable, Iterator
from itertools import chain
from math import isfinite, isqrt, prod
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from . import native
from .limits import MAX_ELEMENTS, MAX_TEXT_BYTES
from .source import Source, quote

Kind: TypeAlias = Literal["matrix", "vector", "matrix or vector", "matrix or binary vector"]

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
_PACKED = {b"FP ": "<f4", b"DP ": "<f8"}
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # the least value that rounds to infinity
_TRUSTED_BYTES = 1 << 24
_VALUES_A_WRITE = 1 << 16


def read_array(source: Source, kind: Kind) -> np.ndarray:
    """A matrix or vector. An empty matrix is 0 x 0, whatever its header says."""
    return _read_binary(source, kind) if source.binary else _read_text(source, kind)


def read_stored(source: Source, kind: Kind, text_dtype: DTypeLike) -> np.ndarray:
    """The same, as float32 or float64: whichever it is stored as. Text does not show that."""
    if not source.binary:
        return _read_text(source, kind, text_dtype)
    return _read_binary(source, kind, "<f8" if source.peek(1) == b"D" else "<f4")


def read_packed(source: Source) -> np.ndarray:
    """A symmetric matrix in float64, of which the lower triangle is stored, row after row."""
    if not source.binary:
        words = read_bracketed(source, "a packed matrix").split()
        numbers = [parse_float(word, double=True) for word in words]
        if None in numbers:
            raise source.unexpected("a number or ']'", words[numbers.index(None)])
        values, size = np.array(numbers), isqrt(2 * len(words))
        if size * (size + 1) != 2 * len(words):
            raise source.error(f"{len(words)} values do not fill the triangle of a packed matrix")
    elif dtype := _PACKED.get(source.peek(3)):
        mark, size = struct.unpack("<3xBi", source.read_bytes(8, "a packed matrix's size"))
        if mark != 4 or not 0 <= size <= isqrt(MAX_ELEMENTS):
            raise source.error(f"a packed matrix claims {size} rows, but may have 0 to {isqrt(MAX_ELEMENTS)}")
        values = read_block(source, size * (size + 1) // 2 * np.dtype(dtype).itemsize).view(dtype)
    else:
        raise source.unexpected("a packed matrix")
    matrix, lower = np.empty((size, size)), np.tri(size, dtype=bool)
    matrix[lower] = matrix.T[lower] = values
    return matrix


def read_float_matrix(source: Source, header: bytes) -> np.ndarray:
    """The rest of a binary matrix whose FLOAT_MATRIX_HEADER has been read."""
    source.binary = True
    return _read_data(source, header, struct.unpack("<4xixi", header), 0, 4)


def parse_float(word: bytes, double: bool = False) -> float | None:
    """The value of a number as C prints it; None for anything else, or if its type cannot hold it."""
    if not _NUMBER.fullmatch(word):
        return None
    value = float(word)
    fits = isfinite(value) if double else abs(value) < _FLOAT32_OVERFLOW
    return value if fits or b"n" in word.lower() else None


def encode_array(
    array: np.ndarray, binary: bool, dtype: DTypeLike = "<f4", exact: bool = False
) -> Iterable[bytes | memoryview]:
    """The bytes that Kaldi writes for a matrix or vector, in pieces. For `exact` see `format_numbers`."""
    array = np.ascontiguousarray(array, dtype)
    if array.size == 0:
        array = array.reshape((0,) * array.ndim)
    if not binary:
        return _encode_text(array, exact)
    width = b"F" if array.itemsize == 4 else b"D"
    if array.ndim == 2:
        return struct.pack("<4siBi", width + b"M \4", len(array), 4, array.shape[1]), array.data
    return struct.pack("<4si", width + b"V \4", len(array)), array.data


def format_numbers(layout: bytes, values: np.ndarray, exact: bool) -> bytes:
    """`layout` with a value in each `%.7g`. Kaldi's 7 digits restore only 38% of all float32 values.

    With `exact` the others get 9, or 17 for doubles. What was read from Kaldi's text needs no more than 7.
    """
    numbers = values.ravel().tolist()
    text = layout % tuple(numbers)
    if not exact:
        return text
    restored = np.array(list(map(float, text.split())), values.dtype) == values.ravel()
    digits = np.where(restored, 7, 9 if values.itemsize == 4 else 17).tolist()
    return layout.replace(b"7", b"*") % tuple(chain.from_iterable(zip(digits, numbers, strict=True)))


def _encode_text(array: np.ndarray, exact: bool) -> Iterator[bytes]:
    if array.ndim == 1 or array.size == 0:
        yield b" [ " + format_numbers(b"%.7g " * array.size, array, exact) + b"]\n"
        return
    row_format = b"\n  " + b"%.7g " * array.shape[1]
    step = max(1, _VALUES_A_WRITE // array.shape[1])
    yield b" ["
    for start in range(0, len(array), step):
        rows = array[start : start + step]
        yield format_numbers(row_format * len(rows), rows, exact)
    yield b"]\n"


def same_shape(one: np.ndarray, other: np.ndarray) -> bool:
    """Text does not tell a vector from a matrix of one row, so neither does this."""
    return one.size == other.size == 0 or np.atleast_2d(one).shape == np.atleast_2d(other).shape


def describe_shape(shape: tuple[int, ...]) -> str:
    return f"a {shape[0]} x {shape[1]} matrix" if len(shape) == 2 else f"a vector of {shape[0]}"


def _read_binary(source: Source, kind: Kind, dtype: str = "<f4") -> np.ndarray:
    token = source.peek_word()
    if token not in _FORMS:
        raise source.unexpected(f"a {kind}")
    layout, column_bytes, value_bytes = _FORMS[token]
    found = "vector" if token.endswith(b"V") else "matrix"
    if found not in kind:
        raise source.error(f"expected a {kind}, found a {found}", kind="wrong shape")
    sizes = source.read_bytes(len(token) + 1 + struct.calcsize(layout), f"a {found}'s size")[len(token) + 1 :]
    shape = struct.unpack(layout, sizes)
    if not token.startswith(b"CM") and sizes[::5] != b"\4" * len(shape):
        raise source.unexpected(f"the size of a {found}", sizes)
    if token.startswith(b"CM") and 0 in shape:
        source.skip(b"\0\0\0\0")  # Kaldi writes an empty one with four bytes too many
    with np.errstate(all="ignore"):
        return _read_data(source, token + b" " + sizes, shape, column_bytes, value_bytes, dtype)


def _read_data(
    source: Source,
    header: bytes,
    shape: tuple[int, ...],
    column_bytes: int,
    value_bytes: int,
    dtype: str = "<f4",
) -> np.ndarray:
    count = prod(shape)
    if shape[0] < 0 or shape[-1] < 0 or count > MAX_ELEMENTS:
        rule = "sizes cannot be negative" if min(shape) < 0 else f"the limit is {MAX_ELEMENTS} values"
        raise source.error(f"the header claims {describe_shape(shape)}, but {rule}")
    if count == 0:
        return np.zeros((0,) * len(shape), dtype)
    data = read_block(source, shape[-1] * column_bytes + count * value_bytes)
    if header.startswith(b"F") or dtype == "<f8":
        return np.ndarray(shape, dtype, data)
    if header.startswith(b"CM ") and native.binary:
        return native.binary.decompress(header, data.data)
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
    problem = f"the header claims {size} bytes of data, but the input ends after {found}"
    raise source.error(problem, kind="truncated")


def read_bracketed(source: Source, what: str) -> bytes:
    """The text between `[` and `]`."""
    source.skip_space()
    if not source.skip(b"["):
        raise source.unexpected(f"{what}, which starts with '['")
    text = source.read_through(b"]", MAX_TEXT_BYTES)
    if not text.endswith(b"]"):
        raise source.unexpected(f"the ']' that closes {what}")
    return text[:-1]


def _read_text(source: Source, kind: Kind, dtype: DTypeLike = np.float32) -> np.ndarray:
    text = read_bracketed(source, f"a {kind}")
    rows = [row for row in text.replace(b";", b"\n").splitlines() if row.strip()]
    try:
        values = np.loadtxt(rows, comments=None, ndmin=2, encoding="ascii") if rows else np.zeros((0, 0))
    except ValueError:
        raise _find_fault(source, text) from None
    if values.dtype != dtype and np.any(np.isfinite(values) & (abs(values) >= _FLOAT32_OVERFLOW)):
        raise _find_fault(source, text)
    matrix = values.astype(dtype, copy=False)
    if kind == "vector" and len(matrix) > 1:
        found = describe_shape(matrix.shape)
        raise source.error(f"expected a vector, on one line, found {found}", kind="wrong shape")
    # Kaldi starts a matrix's rows on new lines, and keeps a vector on the line of its bracket.
    on_one_line = len(matrix) <= 1 and b"\n" not in text
    return matrix.ravel() if kind == "vector" or (kind == "matrix or vector" and on_one_line) else matrix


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
